"""Solves kl(p‖q) = budget for q, on the safe side of rounding.

Both inverses move probability from one outcome to the other: the upper inverse from the
failures (1 − p) to the successes (p), the lower one back. Call these the `source` and the
`sink`. The unknown is the `odds` of moved to remaining mass, from which both follow with full
relative accuracy, however close q is to p, to 0 or to 1.
"""

from jax import Array

from jaxbounds._numerics.arrays import lax, xp
from jaxbounds._numerics.floats import Toward, from_bits, quotient, to_bits
from jaxbounds._numerics.kl_values import kl, poisson_kl

# In epsilons above the budget. A point is outside once its computed kl reaches the first, and
# inside up to the last; Newton aims between them. `kl` itself errs by at most about 5.
_OUTSIDE, _AIM, _INSIDE = 12, 18, 24
_HALF_BRACKET_ULPS, _WIDER_ULPS = 6, 24
_MIN_STORED_SIZE = 2**12


def solve(p: Array, budget: Array, side: Toward) -> Array:
    """Returns the outer end of a verified bracket around the inverse."""
    p = _end_cpu_fusion(xp.abs(p))  # −0.0 has a negative bit pattern
    clamped = clamp_budget(budget)
    q = enclose(p, clamped, estimate(p, _raised(clamped, _AIM), side), side)
    return xp.where(is_zero(budget), p, q)


def enclose(p: Array, budget: Array, guess: Array, side: Toward) -> Array:
    """Returns a sound inverse whatever the guess. It is tight too, on a GPU only for a good one."""
    end = float(side == Toward.UP)
    tiny = xp.finfo(p.dtype).tiny

    def is_outside(q: Array) -> Array:
        return kl(p, q) >= _raised(budget, _OUTSIDE)

    def move_outward(q: Array, ulps: Array | int) -> Array:
        limits = (to_bits(p), to_bits(xp.array(end, p.dtype)))[:: int(side)]
        return from_bits(xp.clip(to_bits(q) + int(side) * ulps, *limits))

    centre = _end_cpu_fusion(xp.maximum(guess, tiny))
    inner, outer = (move_outward(centre, x) for x in (-_HALF_BRACKET_ULPS, _HALF_BRACKET_ULPS))
    inner_holds = kl(p, inner) <= _raised(budget, _INSIDE)
    outer_holds = is_outside(outer) | (outer == end)
    # One array holds the verdict and the result, since XLA would compile the test for each.
    verified = xp.where(inner_holds & outer_holds, outer, -1)

    def bisect() -> Array:
        failed = verified < 0

        def move_in(state: tuple[Array, Array]) -> tuple[Array, Array]:
            q, step = state
            nearer = move_outward(q, -step)
            return xp.where(failed & is_outside(nearer), nearer, q), step >> 1

        first_step = failed.any().astype(to_bits(p).dtype) << (8 * p.dtype.itemsize - 3)
        start = xp.where(failed, end, verified), first_step
        return lax.while_loop(lambda state: state[1] > 0, move_in, start)[0]

    def widen() -> Array:
        wider = move_outward(centre, _WIDER_ULPS)
        return xp.where(outer_holds, outer, xp.where(is_outside(wider), wider, end))

    # Skipping the loop also skips what XLA hoists out of it. A GPU would wait for the host to
    # decide that, so it gives up after one wider try.
    q = lax.platform_dependent(
        cuda=widen, default=lambda: lax.cond(verified.min(initial=0) < 0, bisect, lambda: verified)
    )
    # `kl` reads a denormal as 0, so that is the point that was verified. No −1 may pass for it.
    return xp.where(q < tiny, xp.where(q < 0, end, 0), q)


def estimate(p: Array, budget: Array, side: Toward) -> Array:
    """Returns the inverse to a few ulps, on either side. The budget must be clamped."""
    source, sink = source_and_sink(p, side)
    odds = solve_odds(source, sink, budget)
    return p + source * quotient(odds, 1 + odds) if side == Toward.UP else quotient(p, 1 + odds)


def source_and_sink(p: Array, side: Toward) -> tuple[Array, Array]:
    """Returns the probability that the inverse lowers, and the one that it raises."""
    return (1 - p, p) if side == Toward.UP else (p, 1 - p)


def solve_odds(source: Array, sink: Array, budget: Array) -> Array:
    """Returns moved/remaining mass at the root, or 1/tiny if it is larger than that."""
    largest = 1 / float(xp.finfo(source.dtype).tiny)
    budget = _end_cpu_fusion(budget)

    def improve(odds: Array) -> Array:
        # A Newton step on the remaining mass, with Halley's correction for cubic convergence.
        share = quotient(odds, 1 + odds)
        remaining = quotient(share, odds)
        moved = source * share
        filled = sink + moved
        divergence = source * poisson_kl(xp.ones_like(odds), remaining, -share)
        excess = divergence + poisson_kl(sink, filled, moved) - budget
        growth = xp.clip(filled / (moved / excess - (sink / odds + filled) / 2), -0.5, 1)
        return xp.minimum((odds - growth) / (1 + growth), largest)

    odds = xp.minimum(_odds_upper_bound(source, sink, budget), largest)
    for _ in range(2 if source.dtype == xp.float32 else 3):
        odds = improve(_end_cpu_fusion(odds))
    return odds


def clamp_budget(budget: Array) -> Array:
    """Raises budgets at which kl would underflow, and lowers those at which every q saturates."""
    info = xp.finfo(budget.dtype)
    return xp.clip(budget, float(info.tiny) / float(info.eps) ** 2, 1e4)


def is_zero(budget: Array) -> Array:
    """Tests for zero by bit pattern, since a comparison takes denormals for zero."""
    return (budget == 0) & (to_bits(budget) <= 0)


def _end_cpu_fusion(x: Array) -> Array:
    """Returns `x`. A CPU stores a large one, since it overlaps iterations only of a short loop."""
    if x.size < _MIN_STORED_SIZE:
        return x
    return lax.platform_dependent(cpu=lambda: lax.optimization_barrier(x), default=lambda: x)


def _raised(budget: Array, epsilons: int) -> Array:
    return budget * (1 + epsilons * float(xp.finfo(budget.dtype).eps))


def _odds_upper_bound(source: Array, sink: Array, budget: Array) -> Array:
    # Small budgets: kl ≥ moved²/(2v), with v the Bernoulli variance two thirds of the way to q.
    # The quadratic is solved for moved/budget, whose square does not underflow.
    a, b, c = 1 + 8 / 9 * budget, 2 / 3 * (source - sink), 2 * source * sink / budget
    scaled_move = budget * (b + xp.sqrt(b * b + a * c))
    near = scaled_move / (a * source - scaled_move)
    # Large budgets: the sink's term of kl is at least −source·√sink.
    far = xp.exp(xp.sqrt(sink) + budget / source) - 1
    return xp.where(2 * budget < source, near, far)
