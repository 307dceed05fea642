import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

from jaxbounds import pacbayes as pb
from tests import oracles
from tests.oracles import assert_outward, exact, mp

pytestmark = pytest.mark.exhaustive

SETTING = {"kl": 5, "n": 1000, "delta": 0.05}
PLAIN = [pb.kl_upper, pb.kl_lower, pb.lambda_upper, pb.lambda_lower]
both_sides = pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])


def settings(rng, size):
    return {
        "kl": np.append(0, 10 ** rng.uniform(-3, 4, size - 1)),
        "n": np.round(10 ** rng.uniform(0, 12, size)),
        "delta": 10 ** rng.uniform(-50, -0.1, size),
    }


def budgets(setting, shares=1):
    rows = zip(*setting.values(), strict=True)
    return [oracles.pac_bayes_budget(kl, n, exact(delta) / shares) for kl, n, delta in rows]


@pytest.mark.parametrize(
    ("bound", "risk", "arguments", "expected"),
    [
        (pb.kl_upper, 0.1, SETTING, 0.15310962819518742),
        (pb.kl_lower, 0.1, SETTING, 0.059724068685232785),
        (pb.kl_upper, 0, {"kl": 0, "n": 100, "delta": 0.05}, 0.05815507911697227),
        (pb.kl_upper, 0.02, {"kl": 3000, "n": 60000, "delta": 0.025}, 0.09875838001219378),
        (pb.lambda_upper, 0.1, SETTING | {"lam": 0.5}, 0.16571401891628001),
        (pb.lambda_lower, 0.1, SETTING | {"gamma": 0.5}, 0.05071448581278999),
        (pb.lambda_upper, 0.1, SETTING, 0.16289704724286524),
        (pb.lambda_lower, 0.1, SETTING, 0.05071966498976492),
        (pb.lambda_lower, 0.02, {"kl": 3000, "n": 60000, "delta": 0.025}, -0.02479496308407361),
        (pb.split_kl_upper, [0.9, 0.1], SETTING | {"knots": [0, 0.5, 1]}, 0.548003585242863),
        (
            pb.split_kl_upper,
            [0.97, 0.07, 0.02],
            {"knots": [-0.5, 0, 0.5, 1], "kl": 20, "n": 30000, "delta": 0.025},
            0.04309483848778677,
        ),
    ],
)
def test_reference_values(bound, risk, arguments, expected, dtype):
    value = bound(risk, **arguments)
    assert value.dtype == dtype
    assert float(value) == pytest.approx(expected, abs=16 * float(np.finfo(dtype).eps))


@both_sides
def test_kl_rounds_outward(side, dtype, rng):
    risks, setting = np.append([0, 1, 1e-9], rng.random(9)), settings(rng, 12)
    values = np.asarray({1: pb.kl_upper, -1: pb.kl_lower}[side](risks, **setting))
    for value, risk, budget in zip(values, risks, budgets(setting), strict=True):
        assert_outward(value, oracles.kl_inverse(risk, budget, side), side, 64, scale=1)


@pytest.mark.parametrize("limits", [(0, 1), (-0.3, 0.7), (100.1, 100.9)])
def test_lambda_rounds_outward(limits, dtype, rng):
    risks, setting = np.append(limits, rng.uniform(*limits, 198)), settings(rng, 200)
    lams, (low, high) = rng.uniform(0.01, 1.9, 200), map(exact, limits)
    values = [
        np.asarray(bound(risks, **setting, range=limits, **options))
        for bound, options in [
            (pb.lambda_upper, {}),
            (pb.lambda_upper, {"lam": lams}),
            (pb.lambda_lower, {}),
            (pb.lambda_lower, {"gamma": lams}),
        ]
    ]
    for i, budget in enumerate(budgets(setting)):
        risk, lam = (exact(risks[i]) - low) / (high - low), exact(lams[i])
        truths = [
            risk + budget + mp.sqrt(2 * risk * budget + budget**2),
            (risk + budget / lam) / (1 - lam / 2),
            risk - mp.sqrt(2 * risk * budget),
            (1 - lam / 2) * risk - budget / lam,
        ]
        for value, truth, side in zip(values, truths, (1, 1, -1, -1), strict=True):
            scale = (1 + abs(truth)) * high
            assert_outward(value[i], low + (high - low) * truth, side, 200, scale)


@both_sides
def test_split_kl_rounds_outward(side, dtype, rng):
    knots, risks, setting = [-0.5, 0.1, 0.3, 1], rng.random((4, 3)), settings(rng, 4)
    bound = {1: pb.split_kl_upper, -1: pb.split_kl_lower}[side]
    values = np.asarray(bound(risks, knots=knots, **setting))
    widths = np.diff(list(map(exact, knots)))
    for value, row, budget in zip(values, risks, budgets(setting, shares=3), strict=True):
        truth = knots[0] + sum(widths * [oracles.kl_inverse(x, budget, side) for x in row])
        assert_outward(value, truth, side, 64, scale=1)


@pytest.mark.parametrize("n", [1, 5, 40])
@pytest.mark.parametrize("truths", [(0.5, 0.5), (0.1, 0.2), (0.03, 0.9)])
@pytest.mark.unoptimised
def test_the_best_looking_hypothesis_is_covered(n, truths):
    """Enumerates all samples for two independent hypotheses, and puts all mass on the leader."""
    counts = np.indices((n + 1, n + 1))
    chance = np.prod([stats.binom.pmf(k, n, p) for k, p in zip(counts, truths, strict=True)], 0)
    risk, truth = counts.min(0) / n, np.array(truths)[counts.argmin(0)]
    upper, lower, loose_upper, loose_lower = (f(risk, kl=np.log(2), n=n, delta=0.3) for f in PLAIN)
    assert chance[(truth > upper) | (truth < lower)].sum() <= 0.3
    assert (loose_upper >= upper).all()
    assert (loose_lower <= lower).all()


@pytest.mark.parametrize(
    "bound",
    [*PLAIN, lambda risk, **rest: pb.split_kl_upper([risk, risk / 2], knots=[0, 0.3, 1], **rest)],
)
def test_gradients_match_differences_under_jit_and_vmap(bound, x64):
    def at(x):
        return bound(x[0], kl=x[1], n=x[2], delta=x[3])

    points = jnp.array([[0.1, 5, 1000, 0.05], [0.7, 0.01, 30, 1e-6]])
    for point, gradient in zip(points, jax.jit(jax.vmap(jax.grad(at)))(points), strict=True):
        steps = jnp.diag(point * 1e-5)
        differences = [(at(point + step) - at(point - step)) / (2 * step.sum()) for step in steps]
        np.testing.assert_allclose(gradient, differences, rtol=1e-5)


@pytest.mark.parametrize("bound", PLAIN)
def test_gradients_at_the_edges_are_numbers(bound, dtype):
    gradient = jax.grad(lambda risk, kl: bound(risk, kl=kl, n=100, delta=0.05), (0, 1))
    risks, kls = jnp.array([0.0, 1, 0, 0.5]), jnp.array([0.0, 0, 1e6, 1e6])
    assert np.isfinite(jax.vmap(gradient)(risks, kls)).all()


def test_infinite_kl_is_vacuous():
    values = [float(bound(0.3, kl=np.inf, n=100, delta=0.05)) for bound in PLAIN]
    assert values == [1, 0, np.inf, -np.inf]


@pytest.mark.parametrize(
    ("bound", "name", "value"),
    [
        (pb.kl_upper, "risk", 1.5),
        (pb.kl_upper, "kl", -1.0),
        (pb.kl_lower, "n", 0.0),
        (pb.kl_lower, "delta", 1.0),
        (pb.lambda_upper, "lam", 2.0),
        (pb.lambda_lower, "gamma", 0.0),
        (pb.lambda_lower, "kl", np.nan),
    ],
)
def test_bad_input_raises_or_gives_nan(bound, name, value):
    def at(x):
        return functools.partial(bound, risk=0.1, **SETTING)(**{name: x})

    with pytest.raises(ValueError, match=f"{name} must be"):
        at(value)
    assert np.isnan(jax.jit(jax.value_and_grad(at))(value)).all()
