"""What the kernel, the kl inverse and a descent compile to for an H100. It needs no GPU."""

import functools
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax

import jaxbounds as jb
from benchmarks import _h100
from benchmarks._harness import Report, can_run
from benchmarks._problems import make_risks
from benchmarks.bandits import KEY, POLICIES, means_of
from jaxbounds.optimize import _scan

KERNELS = [
    *("UCB1", "MOSS", "kl-UCB", "Thompson", "ε-greedy", "Hedge"),
    *("EXP3", "EXP3-IX", "EXP3, rewards", "Tsallis-INF"),
]


def build_simulation(policy: Any, env: Any) -> _h100.Build:
    play = functools.partial(jb.online.simulate, horizon=10_000, num_runs=4096, backend="kernel")
    return _h100.build(play, KEY, policy, env)


def build_kl_inverse(dtype: Any) -> _h100.Build:
    return _h100.build(jb.kl_inverse_upper, *[jax.ShapeDtypeStruct((2**20,), dtype)] * 2)


def build_descent() -> _h100.Build:
    """Compiles the loop that `minimize` would run on a GPU, which it catches in a call here."""
    calls, runner = [], _scan._chunk_runner

    def catch(step: Any, on_cpu: bool, shardings: Any) -> Any:
        def advance(*arguments: Any) -> Any:
            calls.append((runner(step, False, None), *jax.eval_shape(lambda *x: x, *arguments)))
            return runner(step, on_cpu, shardings)(*arguments)

        return advance

    with mock.patch.object(_scan, "_chunk_runner", catch):
        options = {"optimizer": optax.adam(0.1), "num_steps": 3}
        jb.pacbayes.minimize(make_risks(2**19), n=1000, delta=0.05, **options)
    return _h100.build(*calls[0])


def kernels(report: Report, num_arms: int) -> None:
    rows, env = [], jb.online.Bernoulli(rewards=means_of(num_arms))
    for name in report.options.policies or report.pick(KERNELS, KERNELS[:1]):
        build = build_simulation(POLICIES[name].policy, env)
        code = _h100.assemble(build.pallas[0])
        row = {"policy": name, "registers": code.registers, "spilled bytes": code.spilled_bytes}
        row |= {"instructions a round": code.instructions_per_round, "compile s": build.seconds}
        rows.append(row)
    report.table(f"The kernel on {num_arms} arms, in sm_90 machine code", rows)


def main() -> None:
    report = Report(
        __doc__,
        policies={"nargs": "+", "choices": POLICIES, "metavar": "NAME"},
        arms={"nargs": "+", "type": int},
    )
    if can_run("compiling for an H100", *_h100.PACKAGES):
        for num_arms in report.options.arms or report.pick([10, 32], [10]):
            kernels(report, num_arms)
        stretches = {
            "kl inverse": build_kl_inverse(np.float32).main(),
            "a step of Adam in minimize": build_descent().counted_loops()[0],
        }
        rows = [{"job": name} | vars(stretch) for name, stretch in stretches.items()]
        report.table("Launches, and waits for the host", rows)
    report.save()


if __name__ == "__main__":
    main()
