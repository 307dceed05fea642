"""Picks and certifies one of many digit classifiers, then simulates three bandit policies."""

import time
from argparse import Namespace
from typing import Any

import jax
import numpy as np

import jaxbounds as jb
from jaxbounds._inputs.text import grid
from jaxbounds._numerics.floats import HostArray
from jaxbounds._runtime import extras
from jaxbounds.certificate import rounded_outward
from jaxbounds.cli._commands.simulate import HEADER, regret_cells, regret_row
from jaxbounds.cli._report import Report, prose

_NUM_CLASSIFIERS, _NUM_TO_FIT, _NUM_TO_CERTIFY = 5000, 300, 1000
_NUM_BEST = 50
_MEAN_REWARDS, _HORIZON = [0.5] + [0.4] * 9, 10_000


def run(options: Namespace) -> Report:
    """Joins the two parts."""
    extras.require("sklearn", "all", "the demo")
    first, second = _digits(options.seed, options.delta), _bandits(options.seed, options.runs)
    saved = prose(f"Saved the plot to {options.plot}") if options.plot else ""
    text = [*first.text, *second.text, saved]
    return Report(text, first.record | second.record, [], first.panels + second.panels)


def _classifier_errors(seed: int) -> list[HostArray]:
    """Returns whether each classifier errs on each certification digit, and each held-out one.

    Each picks the nearest class mean, over its own random subset of the pixels. The means come
    from the fitting digits alone.
    """
    from sklearn.datasets import load_digits

    rng, digits = np.random.default_rng(seed), load_digits()
    order = rng.permutation(len(digits.data))
    x_fit, x = np.split(digits.data[order], [_NUM_TO_FIT])
    y_fit, y = np.split(digits.target[order], [_NUM_TO_FIT])
    means = np.stack([x_fit[y_fit == digit].mean(0) for digit in range(10)])
    distances = (x[:, None] - means) ** 2
    subsets = rng.random((_NUM_CLASSIFIERS, 64)) < rng.uniform(0.1, 1, (_NUM_CLASSIFIERS, 1))
    errors = np.stack([(distances @ pixels).argmin(1) != y for pixels in subsets])
    return np.split(errors, [_NUM_TO_CERTIFY], axis=1)


def _digits(seed: int, delta: float) -> Report:
    errors, held_out_errors = _classifier_errors(seed)
    key, share, held_out = jax.random.key(seed), delta / 3, held_out_errors.mean(1)
    union = jb.selection.certify(errors, delta=share)
    tested = jb.selection.select_then_test(key, errors, delta=share)
    drawn = jb.selection.draw_from_best(key, errors, k=_NUM_BEST, delta=share)
    picks: dict[str, jb.selection.Selection | jb.selection.Pick] = {
        "by hand: the best, by a union bound": union,
        "select, then test": tested,
        f"one draw among the best {_NUM_BEST}": drawn,
    }
    certificates = {name: pick.certificate for name, pick in picks.items()}
    measured = {name: float(held_out[pick.best]) for name, pick in picks.items()}
    rows = [
        (name, pick.best, f"{measured[name]:.4f}", rounded_outward(pick.certificate))
        for name, pick in picks.items()
    ]
    text = [
        prose(
            f"{_NUM_CLASSIFIERS:,} classifiers of handwritten digits: fitted on {_NUM_TO_FIT}, "
            f"certified on {_NUM_TO_CERTIFY:,} others, {held_out_errors.shape[1]} held out."
        ),
        grid(("how one is picked", "classifier", "held-out error", "bound"), rows),
        prose(min(certificates.values(), key=lambda certificate: certificate.value)),
        prose(
            f"Each bound takes a third of delta = {delta:g}. By hand, the exact binomial bound "
            f"pays for all {_NUM_CLASSIFIERS:,} classifiers. The draw pays for only "
            f"{_NUM_CLASSIFIERS // _NUM_BEST}, and the test for one, on the "
            f"{tested.certificate.n} digits that had no part in the choice."
        ),
    ]

    def draw(ax: Any) -> None:
        jb.plot.certificates(certificates, measured=measured, ax=ax)
        ax.set(title=f"One of {_NUM_CLASSIFIERS:,} classifiers", xlabel="error rate")

    record = {
        field: {"held_out_error": held_out[pick.best], "certificate": pick.certificate}
        for field, pick in zip(("best", "tested", "posterior"), picks.values(), strict=True)
    }
    return Report(text, record, [], [draw])


def _bandits(seed: int, num_runs: int) -> Report:
    key, env = jax.random.key(seed), jb.online.Bernoulli(rewards=_MEAN_REWARDS)
    policies: dict[str, Any] = {
        "UCB1": jb.online.UCB1(),
        "EXP3": jb.online.Exp3(),
        "kl-UCB": jb.online.KLUCB(),
    }
    steps, results, rows = num_runs * _HORIZON, {}, []
    for name, policy in policies.items():
        jb.online.simulate(key, policy, env, horizon=100, num_runs=num_runs)  # compiles
        start = time.perf_counter()
        results[name] = jb.online.simulate(key, policy, env, horizon=_HORIZON, num_runs=num_runs)
        speed = steps / (time.perf_counter() - start)
        rows.append(regret_row(name, results[name].pseudo_regret) | {"steps_a_second": speed})
    cells = [[*regret_cells(row)[:3], f"{row['steps_a_second'] / 1e6:.0f}"] for row in rows]
    text = [
        prose(f"{env.num_arms} arms, {num_runs:,} runs of {_HORIZON:,} rounds: {steps:,} steps."),
        grid((*HEADER[:3], "million steps/s"), cells),
    ]

    def draw(ax: Any) -> None:
        jb.plot.regret(results, ax=ax).set(title="Regret: mean and middle 80% of runs")

    return Report(text, {"policies": rows}, [], [draw])
