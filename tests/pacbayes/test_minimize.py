import functools

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from scipy import optimize, special

from jaxbounds import Categorical
from jaxbounds import pacbayes as pb
from tests import oracles

SETTING = {"n": 1000, "delta": 0.05}
OPTIMIZERS = {"search": None, "adam": optax.adam(0.1), "lbfgs": optax.lbfgs()}
every_method = pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)


def least_kl_bound(risks, prior, n, delta=0.05):
    bound = functools.partial(oracles.scipy_pac_bayes_kl, n=n, delta=delta)
    return oracles.gibbs_minimum(risks, np.asarray(prior, float), bound)


def mcallester(risk, *, kl, n, delta):
    return risk + jnp.sqrt((kl + np.log(2 * np.sqrt(n) / delta)) / (2 * n))


@pytest.mark.exhaustive
def test_gibbs_weights_neither_overflow_nor_vanish(dtype):
    weights = pb.gibbs_posterior([800, 801], beta=1).probs
    assert np.asarray(weights) == pytest.approx([0.73105858, 0.26894142])
    risks = np.array([0.3, 0.30001, 0.31], dtype)
    expected = special.softmax(-100_000 * risks.astype(float))
    assert np.asarray(pb.gibbs_posterior(risks, beta=100_000).probs) == pytest.approx(expected)


@pytest.mark.parametrize("seed", range(12))
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_the_search_finds_the_global_minimum(seed, dtype):
    """Clusters of hypotheses, the better ones far less likely, give several local minima."""
    rng = np.random.default_rng(seed)
    n, ranks = int(10 ** rng.uniform(1.5, 9)), np.repeat(np.linspace(0, 1, 5), 8)
    log_prior = -rng.uniform(10, min(600, n)) * (1 - ranks) ** 2 + rng.normal(size=40)
    risks = 0.1 + np.sqrt(-log_prior.min() / n) * (ranks + 0.02 * rng.random(40)) * 0.4
    fit = pb.minimize(risks, n=n, delta=0.05, prior=Categorical(log_prior))
    least = least_kl_bound(risks, np.exp(log_prior), n)
    assert fit.certificate.value == pytest.approx(least, rel=1e-6)
    assert (np.diff(fit.history) <= 0).all()
    assert fit.history[-1] == pytest.approx(least, rel=1e-5)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_the_search_escapes_the_local_minimum_where_alternation_stalls(dtype):
    risks, log_prior = [0.1, 0.145], np.array([-200.0, 0])
    problem = {"n": 10_000, "delta": 0.05, "prior": Categorical(log_prior)}
    stalled, best = pb.alternate(risks, **problem), pb.minimize(risks, **problem)
    assert stalled.posterior.probs[0] > 0.999
    assert stalled.certificate.value == pytest.approx(
        oracles.scipy_pac_bayes_kl(0.1, 200, 1e4, 0.05)
    )
    assert best.certificate.value == pytest.approx(least_kl_bound(risks, np.exp(log_prior), 1e4))
    assert best.certificate.value < stalled.certificate.value - 0.01
    relaxed = pb.minimize(risks, bound=pb.lambda_upper, **problem)
    assert relaxed.certificate.value < stalled.history[-1] - 0.01


@pytest.mark.parametrize(
    ("risks", "n", "delta", "first_weight", "relaxed", "value"),
    [
        ([0.1, 0.12, 0.15, 0.3], 165, 0.05, 0.8693905065, 0.2509485786, 0.2145832289),
        ([0.2, 0.2, 0.21], 4000, 0.01, 0.4992449801, 0.2339423634, 0.2290303192),
    ],
)
@pytest.mark.unoptimised
@pytest.mark.usefixtures("engine")
def test_alternation_matches_reference_values(risks, n, delta, first_weight, relaxed, value, dtype):
    fit = pb.alternate(risks, n=n, delta=delta)
    found = fit.posterior.probs[0], fit.history[-1], fit.certificate.value
    tolerance = {"float32": 1e-5, "float64": 1e-8}[dtype.name]
    assert found == pytest.approx((first_weight, relaxed, value), abs=tolerance)
    assert (np.diff(fit.history) <= tolerance).all()


@every_method
@pytest.mark.parametrize(
    ("risks", "prior", "n"),
    [
        pytest.param([0.3], [1], 100, id="one hypothesis"),
        pytest.param([0.2] * 4, [0.1, 0.2, 0.3, 0.4], 100, id="all tied"),
        pytest.param([0, 0, 0.5, 1], [0.1, 0.2, 0.3, 0.4], 100, id="tied at zero"),
        pytest.param([0, 0.2, 0.21, 0.9], [0, 0.5, 0.5, 0], 1000, id="prior with zeros"),
        pytest.param([0.3, 0.30001, 0.3001, 0.9], [0.01, 0.09, 0.4, 0.5], 10**9, id="huge n"),
        pytest.param([0.1, 1, 1, 1], [1e-9, 0.2, 0.3, 0.5], 200, id="vacuous prior"),
    ],
)
@pytest.mark.unoptimised
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_awkward_problems_reach_the_gibbs_optimum(risks, prior, n, optimizer):
    fit = pb.minimize(risks, n=n, delta=0.05, prior=prior, optimizer=optimizer)
    assert fit.certificate.value == pytest.approx(least_kl_bound(risks, prior, n), abs=2e-6)
    assert (fit.posterior.probs[np.equal(prior, 0)] == 0).all()
    assert fit.certificate == pb.certify(fit.posterior, risks, n=n, delta=0.05, prior=prior)


@pytest.mark.parametrize("n", [1000, 10**9])
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_descent_is_not_stopped_by_tiny_gradients(n, rng):
    """An ε of 1e-5 is to 10⁴ hypotheses what Adam's default is to 10⁷."""
    risks = rng.uniform(0.1, 0.5, 10_000)
    fit = pb.minimize(risks, n=n, delta=0.05, optimizer=optax.adam(0.1, eps=1e-5))
    least = least_kl_bound(risks, np.ones(10_000), n)
    assert fit.certificate.value == pytest.approx(least, abs=2e-6)
    assert len(fit.history) == 501
    assert fit.history[0] > least + 0.1


@pytest.mark.exhaustive
def test_ten_million_hypotheses_match_their_grouped_problem():
    levels = np.linspace(0.3, 0.3002, 100, dtype=np.float32)
    fit = pb.minimize(np.tile(levels, 100_000), n=10**9, delta=0.05)
    least = least_kl_bound(levels, np.ones(100), 10**9)
    assert least <= fit.certificate.value <= least + 1e-7


@pytest.mark.unoptimised
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_a_hopeless_problem_is_vacuous():
    assert pb.minimize([1, 1], n=1, delta=0.05).certificate.vacuous


@every_method
@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_a_users_own_bound_is_minimised(optimizer, rng):
    risks = rng.uniform(2, 4, 50)
    fit = pb.minimize(risks, bound=mcallester, range=(0, 10), optimizer=optimizer, **SETTING)
    with jax.enable_x64(True):
        least = oracles.gibbs_minimum(
            risks, np.ones(50), lambda risk, kl: float(mcallester(risk, kl=kl, **SETTING))
        )
    assert fit.certificate.value == pytest.approx(least, rel=2e-6)
    assert fit.certificate.method == "user-supplied, validity unchecked"


@pytest.mark.unoptimised
def test_a_users_bound_may_be_a_loop_with_no_useful_gradient(rng):
    def bisected(risk, *, kl, n, delta):
        def halve(bracket):
            q = sum(bracket) / 2
            divergence = risk * jnp.log(risk / q) + (1 - risk) * jnp.log((1 - risk) / (1 - q))
            outside = divergence > (kl + np.log(2 * np.sqrt(n) / delta)) / n
            return jnp.where(outside, bracket[0], q), jnp.where(outside, q, bracket[1])

        start = risk, jnp.ones_like(risk)
        return jax.lax.while_loop(lambda ends: ends[1] - ends[0] > 1e-7, halve, start)[1]

    risks = rng.uniform(0.1, 0.5, 200)
    fit = pb.minimize(risks, bound=bisected, **SETTING)
    assert fit.certificate.value == pytest.approx(least_kl_bound(risks, [1] * 200, 1000), abs=1e-6)


@every_method
@pytest.mark.unoptimised
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_split_kl_matches_a_search_over_all_posteriors(optimizer, rng):
    risks = np.column_stack([rng.uniform(0.85, 0.9, 6), rng.uniform(0.02, 0.04, 6)])

    def objective(logits):
        rho = special.softmax(logits)
        kl = special.rel_entr(rho, 1 / 6).sum()
        return np.dot(
            [0.25, 0.75], [oracles.scipy_pac_bayes_kl(x, kl, 1000, 0.025) for x in rho @ risks]
        )

    least = optimize.minimize(objective, np.zeros(6), options={"gtol": 1e-9}).fun
    bound = functools.partial(pb.split_kl_upper, knots=[0, 0.25, 1])
    fit = pb.minimize(risks, bound=bound, optimizer=optimizer, **SETTING)
    assert fit.certificate.value == pytest.approx(least, abs=2e-6)


@pytest.mark.unoptimised
def test_a_pytree_of_statistics_is_minimised_over(rng):
    def bound(risk, *, kl, n, delta):
        return mcallester(risk["first"] + risk["second"], kl=kl, n=n, delta=delta)

    first, second = rng.uniform(0.1, 0.2, (2, 30))
    parts = pb.minimize({"first": first, "second": second}, bound=bound, **SETTING)
    whole = pb.minimize(first + second, bound=mcallester, **SETTING)
    assert parts.certificate.value == pytest.approx(whole.certificate.value, abs=1e-6)


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_the_search_works_under_jit_and_vmap(dtype, rng):
    def weights(risks, n):
        return pb.optimal_posterior(risks, n=n, delta=0.05).probs

    risks, ns = rng.uniform(0.1, 0.2, (3, 20)), np.array([100, 1000, 1000])
    risks[2, 0] = 1.5
    batch = jax.jit(jax.vmap(weights))(risks, ns)
    for row in range(2):
        expected = pb.minimize(risks[row], n=ns[row], delta=0.05).posterior.probs
        np.testing.assert_allclose(batch[row], expected, atol=1e-4)
    assert np.isnan(batch[2]).all()


@pytest.mark.unoptimised
@pytest.mark.usefixtures("engine")
@pytest.mark.exhaustive
def test_new_values_do_not_recompile(compilations):
    pb.minimize([0.1, 0.2, 0.3], **SETTING)
    with compilations() as count:
        pb.minimize([0.5, 0.1, 0.11], n=77, delta=0.01)
    assert count() == 0


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"risks": [0.1, -0.1]}, r"risks\[1\] is -0.1"),
        ({"risks": np.append(np.zeros(5000), np.nan)}, r"risks\[5000\] is nan"),
        ({"bound": pb.kl_lower}, "must be an upper bound"),
        ({"num_steps": 10}, "num_steps needs an optimizer"),
        ({"optimizer": optax.adam}, "optimizer must be like"),
        ({"prior": [0, 0]}, "prior must be"),
    ],
)
@pytest.mark.unoptimised
def test_arguments_are_checked(changes, message):
    with pytest.raises(ValueError, match=message):
        pb.minimize(**{"risks": [0.1, 0.2], **SETTING} | changes)
