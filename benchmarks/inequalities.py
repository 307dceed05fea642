"""Audits, the binomial and Gaffke bounds, the betting sequence and selection, against NumPy."""

import itertools
import math
from collections.abc import Callable
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
from scipy import special

import jaxbounds as jb
from benchmarks._harness import (
    OURS,
    Contender,
    HostArray,
    Report,
    float_types,
    require_agreement,
    timed,
)
from benchmarks._memory import peak_memory

DELTA, N = 0.05, 100


def numpy_kl_upper(samples: HostArray, delta: float = DELTA) -> HostArray:
    p, budget = samples.mean(-1), math.log(1 / delta) / samples.shape[-1]
    least = special.xlogy(p, p) + special.xlogy(1 - p, 1 - p) - budget
    low, high = p, np.ones_like(p)
    for _ in range(24):
        q = (low + high) / 2
        outside = p * np.log(q) + (1 - p) * np.log(1 - q) < least
        low, high = np.where(outside, low, q), np.where(outside, q, high)
    return high


def numpy_empirical_bernstein_upper(samples: HostArray) -> HostArray:
    level = math.log(2 / DELTA)
    spread = np.sqrt(2 * samples.var(-1, ddof=1) * level / N)
    return samples.mean(-1) + spread + 7 * level / (3 * (N - 1))


AUDITED = [
    (jb.concentration.kl_upper, numpy_kl_upper),
    (jb.concentration.empirical_bernstein_upper, numpy_empirical_bernstein_upper),
]


def numpy_audit(bound: Callable[[HostArray], HostArray], num_trials: int) -> tuple[int, float]:
    rng, failures, total = np.random.default_rng(0), 0, 0.0
    for start in range(0, num_trials, 4096):
        bounds = bound(rng.random((min(4096, num_trials - start), N), np.float32))
        failures, total = failures + (bounds < 0.5).sum(), total + float(bounds.sum())
    return failures, total / num_trials - 0.5


def audit(bound: Callable[..., jax.Array], num_trials: int) -> tuple[int, float]:
    setting = {"truth": 0.5, "n": N, "delta": DELTA, "num_trials": num_trials, "progress": False}
    result = jb.audit.simulate(jax.random.key(0), bound, jax.random.uniform, **setting)
    return result.num_failures, result.slack


def compare_audits(report: Report) -> None:
    """Runs first, since the peak memory of a process never falls."""
    rows = []
    sizes, fill = map(report.scaled, report.pick([10**6, 10**7], [10**6])), report.options.fill
    for size, (bound, baseline) in itertools.product(sizes, report.pick(AUDITED, AUDITED[:1])):
        runs = partial(audit, bound, size * fill), partial(numpy_audit, baseline, size)
        first, _ = timed(runs[0])
        rounds = [list(map(timed, runs)) for _ in range(min(3, report.options.repeats))]
        ours, theirs = np.median([[seconds for seconds, _ in row] for row in rounds], axis=0)
        (_, (_, slack)), (_, (_, expected)) = rounds[0]
        require_agreement("NumPy", abs(slack - expected), 0.25 / size**0.5)
        row = {"bound": bound.__name__, "samples": size * fill, "first s": first, "later s": ours}
        row |= {"NumPy s": theirs * fill, "speed-up": theirs * fill / ours, "target": 3}
        rows.append(row | peak_memory())
    report.table(f"audits, samples of size {N}", rows)


def compare_binomials(report: Report, rng: np.random.Generator) -> None:
    size, few = report.filled(10**5), report.scaled(10**5)
    n = np.round(10 ** rng.uniform(1, 9, size))
    count = np.floor(n * rng.random(size))
    contenders = {
        OURS: Contender(lambda: jb.concentration.binomial_upper(count, n=n, delta=DELTA), size),
        "SciPy": Contender(
            lambda: special.betainccinv(count[:few] + 1, (n - count)[:few], DELTA), few
        ),
    }
    for dtype, tolerance in zip(float_types(), (1e-5, 1e-8), strict=False):
        with jax.enable_x64(dtype == "float64"):
            results = report.compare(
                f"binomial bound, {size:,} inputs, {dtype}", "inputs", contenders
            )
        error = abs(np.asarray(results[OURS])[:few] / results["SciPy"] - 1).max()
        require_agreement("SciPy", error, tolerance)


def numpy_gaffke(samples: HostArray, num_draws: int) -> HostArray:
    """Estimates the quantile from draws, as the papers do, so it may err to either side."""
    rng, x = np.random.default_rng(0), np.pad(samples, ((0, 0), (0, 1)), constant_values=1)
    draws = (rng.standard_exponential(x.shape[1]) for _ in range(num_draws))
    return np.quantile([x @ weights / weights.sum() for weights in draws], 1 - DELTA, axis=0)


def compare_gaffke(report: Report, rng: np.random.Generator) -> None:
    shapes = [(1, report.scaled(10**6)), (report.scaled(10**4), 1000)]
    for shape in report.pick(shapes, shapes[:1]):
        x = rng.beta(2, 8, shape)
        ours = partial(jb.concentration.gaffke_upper, x, delta=DELTA)
        contenders = {
            OURS: Contender(ours, x.size),
            "NumPy, 300 draws": Contender(partial(numpy_gaffke, x, 300), x.size),
        }
        found, drawn = report.compare(f"Gaffke, samples {shape}", "samples", contenders).values()
        require_agreement("NumPy", np.median(abs(found - drawn) / (drawn - x.mean(1))), 0.3)


def numpy_betting(x: HostArray) -> HostArray:
    """Tests a grid of 1,000 candidates at every time."""
    t, level = np.arange(1, len(x) + 1), math.log(2 / DELTA)
    variances = (0.25 + ((x - (0.5 + x.cumsum()) / (t + 1)) ** 2).cumsum()) / (t + 1)
    stakes = np.sqrt(2 * level / (np.append(0.25, variances[:-1]) * t * np.log1p(t)))
    lower, upper = np.zeros_like(x), np.ones_like(x)
    for u in np.arange(1, 1000) / 1000:
        lower[np.log1p(np.minimum(stakes, 0.5 / u) * (x - u)).cumsum() >= level] = u
        upper[np.log1p(np.minimum(stakes, 0.5 / u) * (1 - x - u)).cumsum() >= level] = 1 - u
    return np.array([lower, upper])


def compare_betting(report: Report, rng: np.random.Generator) -> None:
    x = rng.beta(2, 5, report.scaled(report.pick(10**5, 20_000)))
    on_device = jnp.asarray(x)
    contenders = {
        OURS: Contender(lambda: jb.concentration.betting_sequence(on_device, delta=DELTA), len(x)),
        "NumPy grid": Contender(lambda: numpy_betting(x), len(x)),
    }
    results = report.compare(f"betting sequence, {len(x):,} samples", "samples", contenders)
    require_agreement(
        "NumPy grid", abs(np.array(results[OURS]) - results["NumPy grid"]).max(), 1e-3
    )


def compare_selection(report: Report, rng: np.random.Generator) -> None:
    losses = rng.random((20, report.scaled(10**6)))
    baseline = Contender(lambda: numpy_kl_upper(losses, DELTA / 40), losses.size, 1)
    # differences=True keeps a copy of a NumPy array, and gives the models half of δ.
    for differences, delta in (True, DELTA), (False, DELTA / 2):
        certify = partial(
            jb.selection.certify, losses, delta=delta, method="kl", differences=differences
        )
        contenders = {
            OURS: Contender(lambda certify=certify: certify().bounds, losses.size),
            "NumPy, unchecked": baseline,
        }
        title = f"selection, losses {losses.shape}" + ("" if differences else ", no differences")
        ours, theirs = report.compare(title, "losses", contenders).values()
        require_agreement("NumPy, unchecked", abs(ours - theirs).max(), 1e-6)


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(0)
    compare_audits(report)
    compare_binomials(report, rng)
    compare_gaffke(report, rng)
    compare_betting(report, rng)
    compare_selection(report, rng)
    report.save()


if __name__ == "__main__":
    main()
