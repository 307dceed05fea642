import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds._numerics import kl_solver
from jaxbounds._numerics.floats import Toward
from jaxbounds._runtime.backend import host_float64
from tests import oracles
from tests.oracles import exact, mp

INVERSES = {1: jb.kl_inverse_upper, -1: jb.kl_inverse_lower}
both_sides = pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])

EDGE_P = [0, 1e-37, 1e-30, 1e-20, 1e-9, 1e-4, 0.1, 1 / 3, 0.5, 0.9, 1 - 1e-4, 1 - 1e-7, 1]
EDGE_BUDGETS = [0, 1e-20, 1e-15, 1e-9, 1e-5, 0.01, 0.2, 1, 10, 17, 37, 87, 700, 1e30, np.inf]


def edge_grid(dtype):
    return np.array(list(itertools.product(EDGE_P, EDGE_BUDGETS)), dtype).T


def hard_inputs(rng, dtype, size=400):
    small = 10 ** rng.uniform(np.log10(np.finfo(dtype).tiny), 0, size)
    moderate = 10 ** rng.uniform(-8, 0, size)
    p = np.concatenate([rng.random(size), small, moderate, 1 - moderate])
    scaled = moderate * 10 ** rng.uniform(-3, 3, (2, size))
    budget = np.concatenate([10 ** rng.uniform(-20, 3, 2 * size), *scaled])
    return np.concatenate([np.array([p, budget], dtype), edge_grid(dtype)], axis=1)


def assert_sound_and_tight(ps, budgets, qs, side):
    """kl is monotone on each side of p, so its exact values place q relative to the root."""
    info = np.finfo(qs.dtype)
    slack = 1 + 32 * exact(info.eps)
    for case in zip(ps, budgets, np.asarray(qs), strict=True):
        p, budget, q = map(exact, case)
        assert 0 <= q <= 1, case
        assert side * (q - p) >= 0, case
        assert q == (side > 0) or oracles.kl(p, q) >= budget, f"unsound: {case}"
        inner = q / slack if side > 0 else max(q / (2 - slack), exact(info.tiny))
        assert side * (inner - p) <= 0 or oracles.kl(p, inner) <= budget * slack, f"loose: {case}"


@both_sides
@pytest.mark.gpu
def test_inverse_is_sound_and_tight(side, dtype, rng):
    p, budget = hard_inputs(rng, dtype)
    q = INVERSES[side](p, budget)
    assert q.dtype == dtype
    assert_sound_and_tight(p, budget, q, side)


@both_sides
@pytest.mark.gpu
@pytest.mark.exhaustive
def test_inverse_of_large_device_arrays_is_sound_and_stays_on_device(
    side, dtype, rng, host_transfers
):
    p, budget = hard_inputs(rng, dtype, size=100)
    inputs = [jnp.asarray(np.resize(x, 2**18)) for x in (p, budget)]
    with host_transfers() as transfers:
        q = INVERSES[side](*inputs)
    assert transfers.byte_count <= 8
    assert_sound_and_tight(p, budget, np.asarray(q)[: len(p)], side)


@both_sides
def test_inverse_is_sound_and_tight_on_numpy(side, rng):
    p, budget = hard_inputs(rng, np.float64, size=200)
    with host_float64(numpy=True):
        assert_sound_and_tight(p, budget, INVERSES[side](p, budget), side)
        one_by_one = np.array(list(map(INVERSES[side], p[::5], budget[::5])))
    assert_sound_and_tight(p[::5], budget[::5], one_by_one, side)


@both_sides
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_inverse_is_sound_and_tight_when_traced(side, dtype, rng):
    p, budget = hard_inputs(rng, dtype, size=50)
    assert_sound_and_tight(p, budget, jax.jit(jax.vmap(INVERSES[side]))(p, budget), side)


@both_sides
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_inverse_is_sound_for_values_that_float32_cannot_hold(side, rng):
    p, budget = hard_inputs(rng, np.float64, size=100)
    q = INVERSES[side](p, budget)
    assert q.dtype == np.float32
    for case in zip(p, budget, np.asarray(q), strict=True):
        assert side * (exact(case[2]) - exact(case[0])) >= 0, case
        assert case[2] == (side > 0) or oracles.kl(case[0], case[2]) >= case[1], case


@both_sides
@pytest.mark.gpu
def test_a_traced_python_float_is_rounded_outward_to_float32(side, x64):
    for p in (0.1, 0.7):  # float32 rounds one up and the other down
        q = jax.jit(INVERSES[side])(p, np.float32(0))
        assert q.dtype == np.float32
        assert 0 < side * (float(q) - p) < 1e-7


@both_sides
@pytest.mark.parametrize("guess", [0.0, 0.37, 1.0, np.nan])
@pytest.mark.exhaustive
def test_bisection_recovers_from_any_guess(side, guess, dtype, rng):
    p, budget = hard_inputs(rng, dtype, size=25)
    p, budget = p[budget > 0], budget[budget > 0]
    clamped = kl_solver.clamp_budget(jnp.array(budget))
    q = jax.jit(kl_solver.enclose, static_argnums=3)(
        p, clamped, np.full_like(p, guess), Toward(side)
    )
    assert_sound_and_tight(p, budget, q, side)


@both_sides
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_newton_leaves_no_work_for_the_bisection(side, dtype, rng):
    p, budget = hard_inputs(rng, dtype, size=20_000)
    p, budget = p[budget > 0], kl_solver.clamp_budget(jnp.array(budget[budget > 0]))
    aim = budget * (1 + 18 * np.finfo(dtype).eps)
    guess = jax.jit(kl_solver.estimate, static_argnums=2)(p, aim, Toward(side))
    info = np.finfo(dtype)
    np.testing.assert_allclose(guess, INVERSES[side](p, budget), rtol=12 * info.eps, atol=info.tiny)


@pytest.mark.gpu
def test_denormal_inputs_do_not_count_as_zero(dtype):
    denormal = np.finfo(dtype).smallest_subnormal
    assert jb.kl_inverse_upper(dtype.type(0.5), denormal) > 0.5
    assert jb.kl_inverse_lower(dtype.type(0.5), denormal) < 0.5
    assert np.asarray(jb.kl_inverse_upper(denormal, 0)) >= denormal


@pytest.mark.gpu
def test_negative_zero_is_zero():
    assert jb.kl_inverse_upper(-0.0, 0.3) == jb.kl_inverse_upper(0.0, 0.3)
    assert jb.kl_inverse_lower(0.25, -0.0) == 0.25
    assert jb.binary_kl(-0.0, 0.5) == jb.binary_kl(0.0, 0.5)


@pytest.mark.parametrize(
    ("p", "budget", "upper", "lower"),
    [
        (0, 0.05, 0.04877057549928599, 0),
        (1, 0.05, 1, 0.951229424500714),
        (0.1, 0.05, 0.22007860110692462, 0.031278396272279366),
        (0.3, 1e-10, 0.3000064807673648, 0.29999351928596857),
        (1e-6, 1e-5, 1.3610782816050961e-05, 1.6701988094898747e-11),
        (0.01, 0.5, 0.4247605714215547, 7.131159824046649e-25),
    ],
)
def test_inverse_reference_values(p, budget, upper, lower, dtype):
    eps = np.finfo(dtype).eps
    np.testing.assert_allclose(jb.kl_inverse_upper(p, budget), upper, rtol=40 * eps)
    np.testing.assert_allclose(jb.kl_inverse_lower(p, budget), lower, rtol=40 * eps * 50)


@pytest.mark.exhaustive
@pytest.mark.gpu
def test_values_that_break_naive_code(dtype):
    assert jb.binary_kl(0, 0.001) == pytest.approx(0.00100050033358353, rel=1e-6)
    assert jb.binary_kl(0.3, 0.3001) == pytest.approx(2.38e-8, rel=1e-3)
    assert jax.grad(jb.binary_kl, 1)(0.0, 0.3) == pytest.approx(1 / 0.7, rel=1e-6)
    assert jb.kl_inverse_upper(1e-4, 1e-5) == pytest.approx(1.516e-4, rel=1e-3)
    value, slopes = jax.value_and_grad(jb.kl_inverse_upper, (0, 1))(0.1, 0.2)
    assert value == pytest.approx(0.378391548847894, rel=4e-6)
    assert slopes == pytest.approx((1.4370328408, 0.8448941269), rel=2e-6)


@pytest.mark.gpu
def test_binary_kl_has_full_relative_accuracy(dtype, rng):
    p = hard_inputs(rng, dtype, size=150)[0]
    p = p[(p > 1e-15) | (p == 0)]
    nearby = np.clip(p * (1 + rng.normal(size=p.size) * 10 ** rng.uniform(-7, 0, p.size)), 0, 1)
    for q in (nearby.astype(dtype), rng.permutation(p)):
        expected = [float(oracles.kl(*pair)) for pair in zip(p, q, strict=True)]
        np.testing.assert_allclose(jb.binary_kl(p, q), expected, rtol=8 * np.finfo(dtype).eps)


@pytest.mark.exhaustive
def test_binary_kl_derivatives(dtype):
    for point in [(0.1, 0.3), (0.5, 0.5), (0.25, 0.25 + 2**-16), (1e-6, 0.9)]:
        first = [float(mp.diff(oracles.kl, point, order)) for order in ((1, 0), (0, 1))]
        assert jax.grad(jb.binary_kl, (0, 1))(*point) == pytest.approx(first, rel=1e-5)
        p, q = point
        mixed = -1 / (q * (1 - q))
        second = [[1 / (p * (1 - p)), mixed], [mixed, p / q**2 + (1 - p) / (1 - q) ** 2]]
        np.testing.assert_allclose(jax.hessian(jb.binary_kl, (0, 1))(*point), second, rtol=1e-5)


@pytest.mark.exhaustive
def test_binary_kl_derivatives_at_the_edges(dtype):
    p, q = np.array(list(itertools.product([0, 0.3, 1], repeat=2)), dtype).T
    assert np.isfinite(jax.vmap(jax.grad(jb.binary_kl, (0, 1)))(p, q)).all()
    assert np.isfinite(jax.vmap(jax.hessian(jb.binary_kl, (0, 1)))(p, q)).all()
    assert jax.grad(jb.binary_kl, 1)(0.0, 0.0) == 1
    assert jax.grad(jb.binary_kl, 1)(1.0, 1.0) == -1


def exact_derivatives(p, budget, side):
    """Differentiates kl(p‖q) = budget twice by the chain rule, in exact arithmetic."""
    p, q = exact(p), oracles.kl_inverse(p, budget, side)
    k_p, k_q = mp.log(p * (1 - q) / (q * (1 - p))), (q - p) / (q * (1 - q))
    k_pp, k_pq, k_qq = 1 / (p * (1 - p)), -1 / (q * (1 - q)), p / q**2 + (1 - p) / (1 - q) ** 2
    q_p, q_b = -k_p / k_q, 1 / k_q
    q_pp, q_pb = -(k_pp + 2 * k_pq * q_p + k_qq * q_p**2) * q_b, -(k_pq + k_qq * q_p) * q_b**2
    return np.array([q_p, q_b], float), np.array([[q_pp, q_pb], [q_pb, -k_qq * q_b**3]], float)


@both_sides
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_inverse_derivatives_in_both_modes(side, dtype):
    points = [(0.1, 0.05), (0.9, 0.3), (1e-3, 2e-3), (0.3, 1e-6), (0.5, 8), (1e-18, 1e-17)]
    points += [(1e-30, 1e-20)] if side > 0 else [(1 - 1e-7, 1e-9)]
    points = np.array(points, dtype)
    first, second = zip(*(exact_derivatives(*point, side) for point in points), strict=True)
    eps = np.finfo(dtype).eps

    def inverse(x):
        return INVERSES[side](x[0], x[1])

    for mode in (jax.jacfwd, jax.jacrev):
        np.testing.assert_allclose(jax.jit(jax.vmap(mode(inverse)))(points), first, rtol=50 * eps)
    for outer, inner in itertools.product((jax.jacfwd, jax.jacrev), repeat=2):
        hessians = jax.jit(jax.vmap(outer(inner(inverse))))(points)
        np.testing.assert_allclose(hessians, second, rtol=5000 * eps)


@both_sides
@pytest.mark.exhaustive
def test_slopes_stay_accurate_when_q_rounds_to_p(side, dtype):
    slopes = jax.grad(INVERSES[side], (0, 1))(0.25, 1e-20)
    np.testing.assert_allclose(slopes, exact_derivatives(0.25, 1e-20, side)[0], rtol=1e-5)


@both_sides
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_third_derivatives(side, x64):
    def hessian(x):
        return jax.hessian(lambda x: INVERSES[side](x[0], x[1]))(x)

    third = jax.jit(jax.jacfwd(hessian))(jnp.array([0.2, 0.1]))
    for axis, step in enumerate(1e-6 * np.eye(2)):
        above, below = (exact_derivatives(*np.add([0.2, 0.1], s), side)[1] for s in (step, -step))
        np.testing.assert_allclose(third[..., axis], (above - below) / 2e-6, rtol=1e-6)


@both_sides
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_derivatives_survive_a_scan(side, x64):
    def looped(p, budget):
        def step(_, scale):
            q = INVERSES[side](p, scale * budget)
            return None, q + (q - jax.lax.stop_gradient(q)) ** 2

        return jax.lax.scan(step, None, jnp.ones(2))[1].mean()

    hessian = jax.jacrev(jax.grad(looped, (0, 1)), (0, 1))(0.2, 0.1)
    first, second = exact_derivatives(0.2, 0.1, side)
    np.testing.assert_allclose(hessian, second + np.outer(first, first) * 2, rtol=1e-10)


@both_sides
@pytest.mark.exhaustive
@pytest.mark.gpu
def test_derivatives_are_finite_everywhere(side, dtype, rng):
    p, budget = hard_inputs(rng, dtype)
    slope_p, slope_budget = jax.jit(jax.vmap(jax.grad(INVERSES[side], (0, 1))))(p, budget)
    assert np.isfinite([slope_p, slope_budget]).all()
    assert (slope_p >= 0).all()
    assert (side * slope_budget >= 0).all()
    assert np.isfinite(jax.jit(jax.vmap(jax.hessian(INVERSES[side], (0, 1))))(p, budget)).all()


@pytest.mark.exhaustive
def test_stated_derivatives_at_the_edges(dtype):
    info = np.finfo(dtype)
    upper, lower = (jax.jit(jax.grad(INVERSES[side], (0, 1))) for side in (1, -1))
    assert upper(0.0, 0.5) == pytest.approx((float(upper(float(info.tiny), 0.5)[0]), np.exp(-0.5)))
    assert lower(1.0, 0.5)[1] == pytest.approx(-np.exp(-0.5))
    assert upper(0.3, 0.0) == (1, upper(0.3, float(info.tiny / info.eps**2))[1])
    assert upper(1.0, 0.0) == lower(0.0, 0.0) == (1, 0)
    assert upper(1.0, 0.5) == upper(0.3, np.inf) == lower(0.0, 0.5) == lower(0.3, 1e3) == (0, 0)
    hessian = jax.jit(jax.hessian(jb.kl_inverse_upper, (0, 1)))
    np.testing.assert_allclose(hessian(0.0, 0.5), [[0, 0], [0, -np.exp(-0.5)]], rtol=1e-6)
    assert not np.any([hessian(0.3, 0.0), hessian(1.0, 0.5), hessian(0.3, np.inf)])
