"""The upper kl inverse of a million inputs, against bisection and SciPy."""

import math

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array, lax
from scipy import optimize

import jaxbounds as jb
from benchmarks._harness import (
    OURS,
    Contender,
    HostArray,
    Report,
    can_run,
    float_types,
    require_agreement,
)


@jax.jit
def jax_bisection(p: Array, budget: Array) -> Array:
    def halve(_: Array, bracket: tuple[Array, Array]) -> tuple[Array, Array]:
        low, high = bracket
        q = (low + high) / 2
        outside = p * jnp.log(p / q) + (1 - p) * jnp.log((1 - p) / (1 - q)) > budget
        return jnp.where(outside, low, q), jnp.where(outside, q, high)

    halvings = jnp.finfo(p.dtype).nmant + 1
    return lax.fori_loop(0, halvings, halve, (p, jnp.ones_like(p)))[1]


def scipy_brentq(ps: HostArray, budgets: HostArray) -> HostArray:
    def excess(q: float, p: float, budget: float) -> float:
        return p * math.log(p / q) + (1 - p) * math.log((1 - p) / (1 - q)) - budget

    def solve(p: float, budget: float) -> float:
        top = 1 - 1e-15
        return 1 if excess(top, p, budget) < 0 else optimize.brentq(excess, p, top, (p, budget))

    return np.array(list(map(solve, ps.tolist(), budgets.tolist())))


def compare(report: Report, p: HostArray, budget: HostArray) -> None:
    wide, size = p.dtype == np.float64, len(p)
    on_device = jnp.asarray(p), jnp.asarray(budget)
    contenders = {
        OURS: Contender(lambda: jb.kl_inverse_upper(*on_device), size),
        "JAX bisection": Contender(lambda: jax_bisection(*on_device), size, 5 if wide else 4),
    }
    if wide:
        host = size // report.options.fill
        few = math.ceil(host / 50)
        if can_run("the numba bisection", "numba"):
            from benchmarks._numba_baselines import numba_bisection

            contenders["numba bisection"] = Contender(
                lambda: numba_bisection(p[:host], budget[:host]), host, 5
            )
        contenders["SciPy brentq"] = Contender(lambda: scipy_brentq(p[:few], budget[:few]), few)
    results = report.compare(f"kl inverse, {size:,} inputs, {p.dtype}", "inputs", contenders)
    ours = np.asarray(results.pop(OURS))
    for name, values in results.items():
        # The plain formula cancels, which costs the baselines digits at small budgets.
        difference = abs(ours[: len(values)] - np.asarray(values)).max()
        require_agreement(name, difference, 1e-10 if wide else 1e-4)


def main() -> None:
    report, rng = Report(__doc__), np.random.default_rng(0)
    size = report.filled(10**6)
    p, budget = rng.uniform(0.001, 0.999, size), 10 ** rng.uniform(-5, 0, size)
    for dtype in float_types():
        with jax.enable_x64(dtype == "float64"):
            compare(report, p.astype(dtype), budget.astype(dtype))
    report.save()


if __name__ == "__main__":
    main()
