"""PAC-Bayes posteriors over millions of hypotheses: speed, memory and what descent reaches."""

import functools
import math
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from scipy import optimize, special

import jaxbounds as jb
from benchmarks._harness import OURS, Contender, HostArray, Report, Row, require_agreement, timed
from benchmarks._memory import in_new_process, peak_memory
from benchmarks._problems import make_risks

DELTA = 0.05
ALTERNATION = "NumPy alternation"
OPTIMIZERS = {"Adam": (optax.adam(0.1), 500), "L-BFGS": (optax.lbfgs(), 40)}


def numpy_alternation(risks: HostArray, n: int, prior: HostArray | None) -> float:
    """Alternates the posterior and λ until the bound settles, and returns PAC-Bayes-kl there."""
    excess, weights = risks - (least := risks.min()), np.empty_like(risks)
    lam, previous, bound = 1.0, math.inf, 1e9
    while previous - bound > 1e-9:
        np.exp(np.multiply(excess, -lam * n, out=weights), out=weights)
        if prior is not None:
            weights *= prior
        total = weights.sum()
        mean_excess = weights @ excess / total
        kl = -lam * n * mean_excess - math.log(total if prior is not None else total / len(risks))
        risk, budget = least + mean_excess, (kl + math.log(2 * math.sqrt(n) / DELTA)) / n
        lam = 2 / (math.sqrt(2 * risk / budget + 1) + 1)
        previous, bound = bound, (risk + budget / lam) / (1 - lam / 2)
    return kl_inverse(risk, budget)


def kl_inverse(risk: float, budget: float) -> float:
    def gap(q: float) -> float:
        return special.rel_entr([risk, 1 - risk], [q, 1 - q]).sum() - budget

    return optimize.brentq(gap, risk, 1 - 1e-15, xtol=1e-15)


def certified(risks: HostArray, n: int, **options: Any) -> float:
    return jb.pacbayes.minimize(risks, n=n, delta=DELTA, **options).certificate.value


def compare(report: Report, size: int, n: int, prior: HostArray | None) -> None:
    risks, target = make_risks(size), 1 if prior is None else 2
    contenders = {
        OURS: Contender(lambda: certified(risks, n, prior=prior), size),
        ALTERNATION: Contender(lambda: numpy_alternation(risks, n, prior), size, target),
    }
    title = f"minimize, M = {size:,}, n = {n:,}, {'uniform' if prior is None else 'random'} prior"
    values = report.compare(title, "hypotheses", contenders)
    print("  bounds:", ", ".join(f"{name} {value:.8f}" for name, value in values.items()))
    if not values[OURS] <= values[ALTERNATION]:
        raise SystemExit("jaxbounds is looser than alternation")
    require_agreement(ALTERNATION, values[ALTERNATION] - values[OURS], 1e-3)


def descent(size: int, n: int, method: str) -> Row:
    risks, (optimizer, num_steps) = make_risks(size), OPTIMIZERS[method]
    optimum = certified(risks, n)
    seconds, value = timed(lambda: certified(risks, n, optimizer=optimizer, num_steps=num_steps))
    row = {"method": method, "M": size, "n": n, "steps": num_steps, "s with compile": seconds}
    return row | {"above optimum": value - optimum} | peak_memory()


def adam_floor(size: int) -> Row:
    """Returns how long Adam's steps would take at the speed of updating arrays in place.

    A step reads the risks and the offsets to normalise them. It reads both again with the two
    moments, and writes the offsets, the moments and the best iterate: ten vectors in all.
    """
    update = jax.jit(lambda arrays: [x + 1 for x in arrays], donate_argnums=0)
    arrays, times = [jnp.zeros(size) for _ in range(3)], []
    for _ in range(10):
        seconds, arrays = timed(functools.partial(update, arrays), 0)
        times.append(seconds)
    per_vector = min(times) / 6
    steps = OPTIMIZERS["Adam"][1]
    return {
        "method": "Adam",
        "GB/s": arrays[0].nbytes / per_vector / 1e9,
        "s": 10 * steps * per_vector,
    }


def main() -> None:
    report = Report(__doc__)
    size = report.scaled(10**6) * min(report.options.fill, 16)  # NumPy solves the same problem
    priors = [None, np.random.default_rng(1).dirichlet(np.ones(size))]
    for prior in report.pick(priors, priors[:1]):
        for n in (1000, 10**6):
            compare(report, size, n, prior)

    size = report.scaled(report.pick(10**7, 10**6)) * min(report.options.fill, 16)
    large = size >= 10**5 and not report.options.brief
    descents = [
        in_new_process(descent, size, n, name, large=large)
        for name in report.pick(list(OPTIMIZERS), ["Adam"])
        for n in report.pick([1000, 10**9], [1000])
    ]
    report.table("Descent against the Gibbs optimum", descents)
    report.table("The floor that memory bandwidth sets", [adam_floor(size)])
    require_agreement("descent", max(abs(row["above optimum"]) for row in descents), 1e-5)
    report.save()


if __name__ == "__main__":
    main()
