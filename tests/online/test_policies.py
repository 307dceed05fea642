import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

from jaxbounds.online import KLUCB, UCB1, Bernoulli, Exp3, LossMatrix, Round, simulate
from jaxbounds.online._tally import Tally
from tests import oracles
from tests.online.policies import POLICIES

KEY = jax.random.key(0)
TWO, TEN = [0.5, 0.4], [0.5] + [0.4] * 9
every_policy = pytest.mark.parametrize(
    "policy", [UCB1(), KLUCB(), Exp3()], ids=["UCB1", "KLUCB", "Exp3"]
)


def play_by_hand(policy, losses, rng):
    """Drives one run with an empty batch, and yields each round's number and choice."""

    def words(count):
        return jnp.asarray(rng.integers(2**32, size=count, dtype=np.uint32))

    state = policy.init(words(losses.shape[1]))
    act, update = jax.jit(policy.act), jax.jit(policy.update)
    for t, row in enumerate(losses, 1):
        round = Round(t, words(policy.num_words(len(row))))
        choice = act(state, round)
        yield t, choice
        state = update(state, round, choice, row[choice.arm])


# The mean and standard error of pseudo-regret after 2,000 rounds, from libbandit (UCB1),
# SMPyBandits (kl-UCB) and a plain NumPy simulation (EXP3).
@pytest.mark.parametrize(
    ("policy", "rewards", "mean", "error"),
    [
        (UCB1(), TWO, 39.1578, 0.1592),
        (UCB1(c=1.5), TWO, 34.186, 0.1655),
        (UCB1(c=1), TWO, 27.7035, 0.16),
        (UCB1(c=0.5), TWO, 18.0984, 0.1558),
        (KLUCB(), TWO, 17.7269, 0.3597),
        (Exp3(), TWO, 41.9783, 0.2897),
        (UCB1(), TEN, 159.5184, 0.1357),
        (UCB1(c=1.5), TEN, 154.6287, 0.1658),
        (UCB1(c=1), TEN, 145.5172, 0.2231),
        (UCB1(c=0.5), TEN, 121.5976, 0.3432),
        (KLUCB(), TEN, 121.767, 2.3095),
        (Exp3(), TEN, 152.7255, 0.582),
    ],
)
@pytest.mark.exhaustive
def test_mean_regret_matches_other_implementations(policy, rewards, mean, error):
    runs = simulate(KEY, policy, Bernoulli(rewards=rewards), horizon=2000, num_runs=4000)
    regret = np.asarray(runs.pseudo_regret[:, -1], float)
    assert abs(regret.mean() - mean) < 3.5 * np.hypot(error, regret.std() / np.sqrt(4000))


@pytest.mark.exhaustive
def test_ucb1_matches_libbandit_at_a_longer_horizon():
    runs = simulate(KEY, UCB1(), Bernoulli(rewards=TEN), horizon=10_000, num_runs=4000)
    assert float(runs.pseudo_regret[:, -1].mean()) == pytest.approx(593.7834, abs=3.5 * 2.15)


@pytest.mark.parametrize("num_arms", [4, 40])
@pytest.mark.parametrize("binary", [True, False])
@pytest.mark.parametrize(
    ("policy", "index"),
    [
        (UCB1(c=1.5), lambda mean, budget: mean + np.sqrt(1.5 * budget)),
        (KLUCB(), np.vectorize(oracles.scipy_kl_upper)),
    ],
    ids=["UCB1", "KLUCB"],
)
@pytest.mark.exhaustive
def test_index_policies_play_the_highest_index(policy, index, binary, num_arms, rng):
    losses = rng.beta(1, np.linspace(0.3, 3, num_arms), (200, num_arms))
    losses = (losses > 0.5).astype(np.int32) if binary else losses
    plays, rewards = np.zeros((2, num_arms))
    for t, (arm, _) in play_by_hand(policy, losses, rng):
        if t <= num_arms:
            assert plays[arm] == 0
        else:
            indices = index(rewards / plays, np.log(t) / plays)
            assert indices[arm] >= indices.max() - 1e-6
        plays[arm] += 1
        rewards[arm] += 1 - losses[t - 1, arm]


@pytest.mark.parametrize("num_arms", [3, 40])
@pytest.mark.exhaustive
def test_exp3_draws_from_the_softmax_of_its_estimates(num_arms, rng):
    losses = rng.random((300, num_arms)) * np.linspace(0.2, 1, num_arms)
    estimates = np.zeros(num_arms)
    for t, (arm, probability) in play_by_hand(Exp3(), losses, rng):
        weights = special.softmax(-np.sqrt(np.log(num_arms) / (num_arms * t)) * estimates)
        assert probability == pytest.approx(weights[arm], rel=1e-4)
        estimates[arm] += losses[t - 1, arm] / float(probability)


@pytest.mark.parametrize("num_arms", [3, 40])
@pytest.mark.exhaustive
def test_exp3_draws_in_proportion_and_never_a_weightless_arm(num_arms):
    bits = np.linspace(0, 2**32 - 1, 100_000).astype(np.uint32)[None]
    estimates = np.linspace(0, 5, num_arms, dtype=np.float32)
    estimates[[1, -1]] = 1e6
    state = Exp3().init(np.zeros((num_arms, bits.size)))
    state = state._replace(losses=state.losses + estimates[:, None])
    drawn = np.bincount(Exp3().act(state, Round(1, bits)).arm, minlength=num_arms) / bits.size
    weights = special.softmax(-np.sqrt(np.log(num_arms) / num_arms) * estimates)
    assert drawn == pytest.approx(weights, abs=3e-5)
    assert drawn[1] == drawn[-1] == 0


@pytest.mark.unoptimised
@pytest.mark.parametrize("name", sorted(POLICIES.keys() - {"OneKnownArm", "Exp4"}))
@pytest.mark.exhaustive
def test_every_policy_treats_identical_arms_alike(name):
    runs = simulate(KEY, POLICIES[name], Bernoulli(rewards=[1, 1]), horizon=101, num_runs=4000)
    plays = np.asarray(runs.counts[:, 0])
    assert abs(plays.mean() - 101 / 2) < 4 * plays.std() / np.sqrt(4000)


@every_policy
@pytest.mark.parametrize(
    ("env", "horizon"),
    [
        (Bernoulli(rewards=[0.5, 0.5]), 101),
        (Bernoulli(rewards=[0, 0, 0]), 1),
        (LossMatrix(losses=np.full((4, 3), 0.3)), 4),
    ],
)
@pytest.mark.exhaustive
def test_identical_arms_are_played_equally_often(policy, env, horizon):
    counts = np.asarray(simulate(KEY, policy, env, horizon=horizon, num_runs=4000).counts)
    errors = counts.std(0) / np.sqrt(4000)
    assert (abs(counts.mean(0) - horizon / env.num_arms) < 4 * errors).all()


@every_policy
@pytest.mark.exhaustive
def test_a_single_arm_has_no_regret(policy):
    runs = simulate(KEY, policy, Bernoulli(rewards=[0.3]), horizon=20, hindsight=True)
    assert runs.counts.tolist() == [[20]]
    assert runs.regret.max() == runs.pseudo_regret.max() == 0


@pytest.mark.exhaustive
def test_exp3_keeps_its_regret_bound_when_the_leader_changes():
    losses = np.repeat([[0, 1], [1, 0]], [2000, 8000], axis=0)
    runs = simulate(KEY, Exp3(), LossMatrix(losses=losses), horizon=10_000, num_runs=200)
    assert (runs.regret.mean(0) <= 2 * np.sqrt(2 * np.log(2) * runs.rounds)).all()
    assert runs.regret[:, 10].mean() > 0


def test_sums_keep_growing_past_the_limit_of_float32():
    tally = Tally(jnp.int32(2**24), jnp.int32(0))
    for value in (jnp.int32(1), jnp.float32(1), jnp.float32(0.75), jnp.float32(0.75)):
        tally = tally.add(value)
    with jax.enable_x64(True):
        assert tally.value(jnp.float64) == 2**24 + 3.5


@pytest.mark.parametrize("c", [-1, np.nan, np.inf, "2"])
def test_ucb1_refuses_a_bad_constant(c):
    with pytest.raises(ValueError, match="c must be"):
        UCB1(c=c)
