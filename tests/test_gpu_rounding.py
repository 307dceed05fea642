"""Every float32 formula stays sound when its functions err as far as CUDA's may.

The inputs are too many for mpmath, so the formula in float64 picks those with the least slack.
Set JAXBOUNDS_SKEW_EFFORT to multiply the inputs and the seeds, as after a change of margins.
"""

import importlib
import os
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxbounds._numerics import kl_solver
from jaxbounds._numerics.floats import Toward, nudge
from jaxbounds.concentration import binomial_lower
from tests import catalogue, skew
from tests.cases import SIZE, Case, each, single
from tests.interpreter import APPROXIMATE, traced
from tests.oracles import mp
from tests.test_divergences import INVERSES, assert_sound_and_tight, hard_inputs

EFFORT = int(os.environ.get("JAXBOUNDS_SKEW_EFFORT", 1))
CASES = [case for cases in catalogue.CASES.values() for case in cases]
ENDINGS = "_upper", "_lower", "_interval", "_sequence", "_tail", "_radius", "_size", "_oracle"
# These loop, which is slow to interpret, so they get fewer inputs and seeds.
ITERATIVE = re.compile(
    "betting|^binomial|gaffke|kl_|linear|logits|monte_carlo|occam_soft|^sample_size"
)


def on_host(case, arguments):
    """Returns the arguments and the program of an eager call, which rounds them outward."""
    return arguments, traced(lambda: case(arguments))


def on_device(case, arguments):
    """Returns the same for float32 tracers, which gain no slack and take ln δ on the device."""
    held = {name: single(np.clip(x, -1e38, 1e38)) for name, x in arguments.items()}
    return held, traced(case, held)


def unsound_results(case, rng, call, seeds, num_batches):
    """Returns what the oracle rejects, of the skewed results that are near or inside float64's."""
    arguments, run = call(case, case.batches(rng, num_batches))
    with jax.enable_x64(True):
        reference = call(case, arguments)[1]()
    results = np.stack([run(skew.skewed(seed)) for seed in seeds])
    assert results.dtype == np.float32
    worst = case.side * (case.side * results).min(0)
    valid = ~np.isnan(reference)  # rounding may take an argument out of its domain
    assert valid.mean() > 0.5
    assert not np.isnan(worst[valid]).any()
    valid &= ~case.is_vacuous(arguments, worst)
    with np.errstate(all="ignore"):
        ulps = case.side * (worst - reference) / np.spacing(abs(worst))
    ulps = np.where(valid & (worst != reference), np.nan_to_num(ulps, nan=np.inf), np.inf)
    # Where float64 has slack of its own, many sound results lie inside it, and could hide others.
    suspects = ulps.argsort(None)[: max(EFFORT, (ulps < 0).sum())]
    judged = suspects[:: 1 + len(suspects) // num_batches]
    rows = zip(*np.unravel_index(judged, ulps.shape), strict=True)
    return [
        (worst[row], reference[row], {name: x[row].tolist() for name, x in arguments.items()})
        for row in rows
        if valid[row] and not case.holds(arguments, row, worst[row])
    ]


@each(CASES)
@pytest.mark.exhaustive
def test_a_formula_stays_sound(case, rng):
    seeds = range(4 * EFFORT + 2)
    if EFFORT > 1 or not ITERATIVE.search(str(case)):
        assert unsound_results(case, rng, on_host, seeds, 32 * EFFORT) == []
        assert unsound_results(case, rng, on_device, seeds, 32 * EFFORT) == []
    else:
        assert unsound_results(case, rng, on_device, seeds[:3], 4) == []


@pytest.mark.exhaustive
def test_a_binomial_bound_stays_sound_where_stirlings_series_gives_way(rng):
    draws = {"n": lambda draw: np.full(SIZE, 10), "count": lambda draw: np.arange(SIZE) % 11}
    draws["delta"] = lambda draw: draw.rng.uniform(0.2, 0.8, SIZE)
    case = catalogue.Binomial(binomial_lower, None, -1, draws)
    assert unsound_results(case, rng, on_device, range(2), 8) == []


@pytest.mark.parametrize("side", INVERSES)
@pytest.mark.exhaustive
def test_a_kl_inverse_stays_tight_without_its_bisection(side, rng):
    p, budget = hard_inputs(rng, np.dtype(np.float32), size=2000)
    run = traced(INVERSES[side], p, budget)
    results = np.stack([run(skew.skewed(seed)) for seed in range(12)])
    loosest = side * (side * results).max(0)
    suspects = np.argsort(-np.ptp(results.view(np.int32), axis=0))[:200]
    assert_sound_and_tight(p[suspects], budget[suspects], loosest[suspects], side)


@pytest.mark.parametrize("side", INVERSES)
def test_a_kl_inverse_stays_sound_from_a_bad_guess(side, rng):
    p, budget = np.float32(rng.uniform(0.2, 0.8, (2, 64)) * [[1], [0.1]])
    with jax.enable_x64(True):
        exact = np.asarray(INVERSES[side](p.astype(float), budget.astype(float)))
    guess = (np.float32(exact).view(np.int32) - side * np.arange(64, dtype=np.int32)).view("f4")
    q = traced(lambda *x: kl_solver.enclose(*x, Toward(side)), p, budget, guess)()
    assert (side * (q - exact) > 0).all()
    np.testing.assert_allclose(q[:10], exact[:10], rtol=4e-6)
    assert (q[30:] == (side > 0)).all()


def test_every_bound_has_a_case():
    for name, cases in catalogue.CASES.items():
        module = importlib.import_module(f"jaxbounds.{name}")
        bounds = {x for x in module.__all__ if x.endswith(ENDINGS)}
        covered = {case.function.__name__ for case in cases}
        assert {x for x in bounds - covered if x.replace("_bernstein", "") not in covered} == set()


@pytest.mark.parametrize(("epsilons", "is_sound"), [(2, False), (8, True)])
def test_a_margin_that_suits_only_a_cpu_is_caught(epsilons, is_sound, rng):
    def ratio(n, kl):
        return nudge(jnp.sqrt(kl) / n, Toward.UP, epsilons)

    case = Case(ratio, lambda n, kl: mp.sqrt(kl) / n, 1)
    arguments, run = on_device(case, case.batches(rng, 4))
    assert all(case.holds(arguments, row, x) for row, x in np.ndenumerate(run()))
    assert (unsound_results(case, rng, on_device, range(3), 32) == []) == is_sound


def test_the_skew_reaches_into_loops_and_spares_what_is_exact():
    def nested(x):
        def step(x, _):
            return lax.cond(x[0] > 0, jax.jit(jnp.log), jnp.negative, x), None

        return lax.while_loop(
            lambda s: s[0], lambda s: (False, lax.scan(step, x, length=1)[0]), (True, x)
        )[1]

    x = np.float32([*range(2, 200), 2, 1, 0])
    run = traced(nested, x)
    steps = [run(skew.skewed(seed)).view(np.int32) - run().view(np.int32) for seed in range(3)]
    assert [set(row[:-2]) for row in steps] == [{1}, {-1}, {1, -1}]
    assert all(row[0] == row[-3] and not row[-2:].any() for row in steps)


def test_an_operation_with_no_known_error_is_refused():
    assert skew.ULPS.keys() == APPROXIMATE.keys()
    with pytest.raises(NotImplementedError, match="tanh"):
        traced(jnp.tanh, np.float32(1))()
