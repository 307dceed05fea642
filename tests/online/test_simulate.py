import dataclasses
import signal
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbounds._runtime import loops, workers
from jaxbounds.online import (
    KLUCB,
    UCB1,
    Bernoulli,
    Choice,
    Exp3,
    LossMatrix,
    Thompson,
    _tiling,
    simulate,
)

KEY = jax.random.key(0)
THREE_ARMS = Bernoulli(rewards=[0.5, 0.4, 0.2])


@dataclasses.dataclass
class Scripted:
    """Plays `script(t)`, and is no pytree."""

    script: object
    feedback = "bandit"

    def num_words(self, num_arms):
        return 0

    def init(self, bits):
        return ()

    def act(self, state, round):
        return Choice(jnp.asarray(self.script(round.t)))

    def update(self, state, round, choice, loss):
        return state


def assert_same(first, second):
    jax.tree.map(np.testing.assert_array_equal, first, second)


@pytest.mark.exhaustive
def test_pseudo_regret_is_the_sum_of_gaps_at_each_record(dtype):
    env = Bernoulli(losses=[0.5, 0.625, 0.875])
    runs = simulate(KEY, Scripted(lambda t: t % 3), env, horizon=50, num_runs=2, record_at=[1, 7])
    expected = np.cumsum(np.array([0, 0.125, 0.375])[np.arange(1, 51) % 3])
    assert runs.rounds.tolist() == [1, 7, 50]
    assert runs.pseudo_regret.tolist() == [expected[[0, 6, 49]].tolist()] * 2
    assert runs.pseudo_regret.dtype == dtype
    assert runs.counts.tolist() == [[16, 17, 17]] * 2
    assert runs.regret is None


@pytest.mark.parametrize("num_arms", [1, 3, 40])
@pytest.mark.exhaustive
def test_regret_is_against_the_best_arm_so_far(num_arms, rng):
    losses = rng.random((300, num_arms)).astype(np.float32).astype(float)
    policy = Scripted(lambda t: (t * t) % num_arms)
    runs = simulate(KEY, policy, LossMatrix(losses=losses), horizon=300, num_records=300)
    t = np.arange(1, 301)
    expected = losses[t - 1, t * t % num_arms].cumsum() - losses.cumsum(0).min(1)
    np.testing.assert_allclose(runs.regret[0], expected, atol=1e-5)
    assert runs.pseudo_regret is None


def test_hindsight_draws_every_arm_independently():
    env = Bernoulli(rewards=[0.5, 0.5])
    runs = simulate(KEY, Scripted(lambda t: 0), env, horizon=2, num_runs=40_000, hindsight=True)
    # The other arm leads by 1 with probability 4/16 and by 2 with probability 1/16.
    shares = np.bincount(np.asarray(runs.regret[:, -1], int)) / 40_000
    assert shares == pytest.approx([11 / 16, 4 / 16, 1 / 16], abs=0.01)


@pytest.mark.parametrize(
    ("horizon", "num_records", "rounds"),
    [(10, 3, [3, 6, 10]), (3, 100, [1, 2, 3]), (1, None, [1]), (10, 1, [10])],
)
@pytest.mark.exhaustive
def test_records_are_spread_evenly(horizon, num_records, rounds):
    runs = simulate(KEY, UCB1(), THREE_ARMS, horizon=horizon, num_records=num_records)
    assert runs.rounds.tolist() == rounds
    assert runs.pseudo_regret.shape == (1, len(rounds))


def test_counts_pass_the_limit_of_float32():
    plays = 2**24 + 1
    runs = simulate(KEY, UCB1(), Bernoulli(losses=[1]), horizon=plays)
    assert runs.counts.tolist() == [[16_777_217]]


@pytest.mark.parametrize(
    ("policy", "num_arms"),
    [
        (UCB1(), 3),
        (UCB1(), 40),
        (KLUCB(), 3),
        (KLUCB(), 40),
        (Exp3(), 3),
        (Exp3(), 40),
        (Thompson(), 3),
    ],
    ids=lambda x: x if isinstance(x, int) else type(x).__name__,
)
@pytest.mark.exhaustive
def test_runs_do_not_depend_on_how_they_are_computed(policy, num_arms, monkeypatch, as_accelerator):
    env = Bernoulli(rewards=np.linspace(0.2, 0.6, num_arms))

    def counts(key=KEY, **options):
        return simulate(key, policy, env, horizon=1500, **{"num_runs": 70} | options).counts

    expected = counts()
    assert len(np.unique(expected, axis=0)) > 60
    for num_runs in (1, 3):
        assert_same(counts(num_runs=num_runs), expected[:num_runs])
    assert_same(jax.jit(counts)(KEY), expected)
    with jax.enable_x64(True):
        assert_same(counts(), expected)
    monkeypatch.setattr(_tiling, "_CPU_CELLS", 1)
    monkeypatch.setattr(workers, "num_cores", lambda: 3)
    assert_same(counts(record_at=[1, 2, 777], progress=True), expected)
    with as_accelerator():
        assert_same(counts(), expected)


@pytest.mark.exhaustive
def test_a_longer_run_continues_a_shorter_one_across_chunks(monkeypatch):
    short = simulate(KEY, Exp3(), THREE_ARMS, horizon=60, num_runs=5, record_at=[10, 11, 30])
    monkeypatch.setattr(loops, "paced", lambda total, *_: ((t, t + 3) for t in range(0, total, 3)))
    long = simulate(KEY, Exp3(), THREE_ARMS, horizon=90, num_runs=5, record_at=[10, 11, 30, 60])
    assert_same(long.pseudo_regret[:, :-1], short.pseudo_regret)


@pytest.mark.exhaustive
def test_runs_and_keys_are_independent():
    env, policy = Bernoulli(rewards=[0.5, 0.4]), UCB1()
    first, second = (
        simulate(jax.random.key(seed), policy, env, horizon=100, num_runs=8192).counts[:, 0]
        for seed in (0, 1)
    )
    for other in (second, np.roll(second, 1), *(np.roll(first, lag) for lag in (1, 2, 2048, 4096))):
        assert abs(np.corrcoef(first, other)[0, 1]) < 4 / np.sqrt(8192)


@pytest.mark.exhaustive
def test_parameters_can_be_vmapped():
    def run(policy, rewards):
        return simulate(KEY, policy, Bernoulli(rewards=rewards), horizon=200, num_runs=20).counts

    cs, rewards = jnp.array([0.5, 2.0]), jnp.array([[0.5, 0.4], [0.1, 0.9]])
    assert_same(jax.vmap(run)(UCB1(cs), rewards), np.stack([*map(run, map(UCB1, cs), rewards)]))


def test_new_values_do_not_recompile(compilations):
    simulate(KEY, UCB1(), THREE_ARMS, horizon=200, num_runs=40)
    key, policy, env = jax.random.key(1), UCB1(c=1), Bernoulli(rewards=[0.1, 0.2, 0.3])
    with compilations() as count:
        simulate(key, policy, env, horizon=300, num_runs=40)
    assert count() == 0


def test_a_changed_plain_object_is_not_served_from_a_cache():
    policy = Scripted(lambda t: 0)
    assert simulate(KEY, policy, THREE_ARMS, horizon=4).counts.tolist() == [[4, 0, 0]]
    policy.script = lambda t: 2
    assert simulate(KEY, policy, THREE_ARMS, horizon=4).counts.tolist() == [[0, 0, 4]]


def test_a_traced_value_may_hide_in_a_plain_object():
    def run(arm):
        return simulate(KEY, Scripted(lambda t: arm), THREE_ARMS, horizon=4).counts[0]

    assert jax.vmap(run)(jnp.array([0, 2, 3])).tolist() == [[4, 0, 0], [0, 0, 4], [-1, -1, -1]]


def test_simulate_under_grad_accepts_constant_hidden_value():
    def regret(x):
        constant = jax.lax.stop_gradient(x)
        policy = Scripted(lambda t: (constant * t).astype(int) % 3)
        return x * simulate(KEY, policy, THREE_ARMS, horizon=2).pseudo_regret[0, -1]

    assert jax.grad(regret)(1.0) == pytest.approx(0.4)


def test_bad_traced_parameters_give_nan():
    @jax.jit
    def regret(c, reward):
        env = Bernoulli(rewards=[reward, 0.5])
        return simulate(KEY, UCB1(c=c), env, horizon=10).pseudo_regret

    assert np.isfinite(regret(1.0, 0.4)).all()
    assert np.isnan(regret(-1.0, 0.4)).all()
    assert np.isnan(regret(1.0, 1.4)).all()


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"key": 0}, "key must be a JAX random key"),
        ({"key": jax.random.split(KEY)}, "key must be a JAX random key"),
        ({"horizon": 0}, "horizon must be a whole number"),
        ({"horizon": 2**31}, "horizon must be a whole number from 1 to 2,147,483,647"),
        ({"num_runs": 2.5}, "num_runs must be a whole number"),
        ({"num_records": 0}, "num_records must be"),
        ({"record_at": [5, 3]}, r"record_at\[1\] is 3"),
        ({"record_at": [11]}, "to the horizon 10"),
        ({"record_at": [1], "num_records": 1}, "at most one"),
        ({"policy": UCB1(c=[1, 2, 3]), "num_runs": 3}, "c must be one number unless vmapped"),
        ({"policy": UCB1}, "policy must be an instance"),
        ({"env": [0.5, 0.4]}, "env must be like Bernoulli"),
        ({"env": LossMatrix(losses=[[0, 1]] * 9)}, "horizon must be a whole number from 1 to 9"),
        ({"policy": Scripted(lambda t: t)}, "policy must choose arms from 0 to 2"),
        ({"policy": Scripted(lambda t: -1)}, "policy must choose arms from 0 to 2"),
        ({"policy": Scripted(lambda t: [0, 1])}, r"policy.act must give shape \[runs\]"),
    ],
)
@pytest.mark.exhaustive
def test_arguments_are_checked(changes, message):
    arguments = {"key": KEY, "policy": UCB1(), "env": THREE_ARMS, "horizon": 10} | changes
    with pytest.raises(ValueError, match=message):
        simulate(**arguments)


def test_progress_shows_only_on_request(capsys):
    simulate(KEY, UCB1(), THREE_ARMS, horizon=10)
    assert capsys.readouterr() == ("", "")
    simulate(KEY, UCB1(), THREE_ARMS, horizon=10, progress=True)
    assert "simulate" in capsys.readouterr().err


@pytest.mark.exhaustive
def test_ctrl_c_ends_every_thread():
    simulate(KEY, UCB1(), THREE_ARMS, horizon=100, num_runs=4000)
    before = set(threading.enumerate())
    timer = threading.Timer(1, signal.pthread_kill, (threading.get_ident(), signal.SIGINT))
    # A process started in the background inherits an ignored SIGINT.
    handler = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        timer.start()
        with pytest.raises(KeyboardInterrupt):
            simulate(KEY, UCB1(), THREE_ARMS, horizon=10**9, num_runs=4000)
    finally:
        timer.join()
        signal.signal(signal.SIGINT, handler)
    assert set(threading.enumerate()) <= before
