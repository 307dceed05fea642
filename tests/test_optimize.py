import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbounds as jb
from jaxbounds.optimize import descend
from tests import oracles

pytestmark = pytest.mark.unoptimised

OPTIMIZERS = {
    "sgd": optax.sgd(0.3),
    "adam": optax.adam(0.1),
    "lbfgs": optax.lbfgs(),
    "polyak": optax.polyak_sgd(),
    "backtracking": optax.chain(optax.sgd(1.0), optax.scale_by_backtracking_linesearch(20)),
}


def distance(x, target=3.0):
    return ((x - target) ** 2).sum()


@pytest.mark.parametrize("optimizer", OPTIMIZERS.values(), ids=OPTIMIZERS)
@pytest.mark.exhaustive
def test_any_optimiser_works_eagerly_and_under_jit_and_vmap(optimizer, dtype):
    def solve(target):
        start = jnp.zeros(2)
        return descend(lambda x: distance(x, target), start, optimizer=optimizer, num_steps=300)

    targets = jnp.array([[1.0, 2.0], [-3.0, 0.5]])
    solution, history = solve(targets[0])
    solutions, histories = jax.jit(jax.vmap(solve))(targets)
    np.testing.assert_allclose(solution, targets[0], atol=1e-3)
    np.testing.assert_allclose(solutions, targets, atol=1e-3)
    np.testing.assert_allclose(history[:5], histories.values[0, :5], atol=1e-5)
    assert (solution.dtype, len(history), history[0]) == (dtype, 301, 5)


@pytest.mark.parametrize("name", ["adam", "lbfgs"])
@pytest.mark.exhaustive
def test_a_bound_is_its_own_objective(name, rng):
    risks, probs = rng.uniform(0.1, 0.3, 40), np.append(0, np.full(39, 1 / 39))
    prior = jb.Categorical.from_probs(probs)

    def bound(rho):
        return jb.pacbayes.kl_upper(rho.expect(risks), kl=rho.kl(prior), n=500, delta=0.05)

    posterior, history = descend(bound, prior, optimizer=OPTIMIZERS[name], num_steps=500)
    least = oracles.gibbs_minimum(
        risks, probs, lambda *x: oracles.scipy_pac_bayes_kl(*x, 500, 0.05)
    )
    assert float(bound(posterior)) == pytest.approx(least, abs=1e-4)
    assert float(bound(posterior)) == pytest.approx(np.min(np.asarray(history)), abs=1e-6)
    assert posterior.probs[0] == 0


def test_only_floating_leaves_move():
    start = {"x": 0.0, "y": np.ones(2), "count": np.int32(2), "name": "a", "flag": True}
    end, _ = descend(
        lambda p: distance(p["x"], p["count"]) + distance(p["y"]),
        start,
        optimizer=optax.sgd(0.5),
        num_steps=1,
    )
    assert (end["x"], end["y"].tolist()) == (2, [3, 3])
    assert all(end[name] is start[name] for name in ("count", "name", "flag"))


@pytest.mark.gpu
def test_the_start_is_left_intact():
    start = jnp.zeros(3)
    descend(distance, start, optimizer=optax.sgd(0.1), num_steps=3)
    assert start.tolist() == [0, 0, 0]


@pytest.mark.gpu
def test_the_best_iterate_is_returned():
    end, history = descend(lambda x: abs(x - 1.25), 0.0, optimizer=optax.sgd(1.0), num_steps=2)
    assert (end, np.asarray(history).tolist()) == (1, [1.25, 0.25, 0.75])


def test_a_key_gives_fresh_noise_and_the_last_iterate():
    def run(key):
        def noisy(x, key):
            return x + 100 * jax.random.normal(key)

        return descend(noisy, 0.0, optimizer=optax.sgd(1.0), num_steps=30, key=key)

    (end, history), (_, traced) = run(jax.random.key(0)), jax.jit(run)(jax.random.key(0))
    assert end == -30
    assert history.values.argmin() != 30
    assert np.diff(history).std() > 50
    np.testing.assert_allclose(history, traced, rtol=1e-5)


def test_the_result_can_be_differentiated():
    def solve(target):
        return descend(lambda x: distance(x, target), 0.0, optimizer=optax.sgd(0.25), num_steps=2)[
            0
        ]

    assert jax.grad(solve)(2.0) == pytest.approx(0.75)


def test_a_stall_is_reported():
    def saturated(p):
        return jb.kl_inverse_upper(jax.nn.sigmoid(p), 1000.0)

    with pytest.warns(RuntimeWarning, match="stalled"):
        end, history = descend(saturated, 1.0, optimizer=optax.adam(0.1), num_steps=5)
    assert history.stalled
    assert end == pytest.approx(1, abs=1e-6)


def test_divergence_is_reported_and_loses_nothing():
    with pytest.warns(RuntimeWarning, match="diverged"):
        end, history = descend(jnp.sqrt, 1.0, optimizer=optax.sgd(1.5), num_steps=5)
    assert history.diverged
    assert end == 0.25


def test_a_bad_start_names_its_cause_or_gives_nan():
    def solve(start):
        def bound(risk):
            return jb.pacbayes.kl_upper(risk, kl=1, n=10, delta=0.05)

        return descend(bound, start, optimizer=optax.sgd(0.1), num_steps=2)[0]

    with pytest.raises(ValueError, match="risk must be within range"):
        solve(2.0)
    assert np.isnan(jax.jit(solve)(2.0))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"objective": lambda x: x}, "must return a scalar"),
        ({"posterior": np.arange(2)}, "must have a floating leaf"),
        ({"num_steps": -1}, "num_steps must be"),
        ({"optimizer": "adam"}, "optimizer must be like"),
        ({"key": 3}, "key must be"),
    ],
)
def test_arguments_are_checked(changes, message):
    good = {"objective": distance, "posterior": np.ones(2), "optimizer": optax.sgd(0.1)}
    with pytest.raises(ValueError, match=message):
        descend(**good | {"num_steps": 1} | changes)
