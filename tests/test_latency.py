"""Small jobs compile nothing, repeated ones compile once, and both ways give the same answers."""

import functools
import subprocess
import sys
import threading
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import jaxbounds as jb
from jaxbounds._runtime.backend import host_float64
from jaxbounds.cli import main
from tests.optional import need_readers
from tests.vote.ensembles import BOUNDS

pytestmark = pytest.mark.unoptimised
DATA, DELTA = Path(__file__).parents[1] / "examples" / "data", 0.05
COMMANDS = [
    ["certify", f"{DATA}/errors.csv"],
    ["certify", f"{DATA}/errors.csv", "--method", "kl"],
    ["vote", f"{DATA}/predictions.csv", "--label", "truth"],
    ["vote", f"{DATA}/predictions.csv", "--label", "truth", "--bound", "cantelli"],
    ["evaluate", f"{DATA}/clicks.txt", "--uniform", "--num-arms", "3", "--target-arm", "2"],
]
METHODS = "gaffke", "kl", "empirical_bernstein", "betting"
SEQUENCES = "kl_sequence", "empirical_bernstein_sequence", "betting_sequence"


@pytest.fixture
def work():
    """Returns how often JAX traces or lowers anything during a call."""

    def count(call):
        events = []

        def listen(event, duration, **details):
            events.append(event)

        jax.monitoring.register_event_duration_secs_listener(listen)
        try:
            call()
        finally:
            jax.monitoring.unregister_event_duration_listener(listen)
        return sum(event.startswith("/jax/core/compile/") for event in events)

    assert count(lambda: jax.make_jaxpr(jax.jit(lambda x: x))(0)), "JAX no longer reports traces"
    return count


def errors(rng, size, n=900):
    return rng.random((size, n)) < rng.uniform(0.05, 0.2, (size, 1)) * rng.uniform(0, 2, n)


def vote(wrong, mask=None, **options):
    stats = jb.vote.statistics(wrong, np.zeros(wrong.shape[1]), mask=mask)
    return jb.vote.minimize(stats, delta=DELTA, **options)


@pytest.mark.parametrize("arguments", COMMANDS, ids=lambda x: f"{x[0]} {x[-1][-9:]}")
def test_a_command_neither_traces_nor_compiles(arguments, work, capsys):
    need_readers()
    assert work(lambda: main(arguments)) == 0
    assert "With probability at least 95%" in " ".join(capsys.readouterr().out.split())


@pytest.mark.exhaustive
def test_in_a_new_process_they_compile_nothing_and_leave_slow_imports_out():
    need_readers()
    program = f"""
import sys, jax
from jaxbounds.cli import main
events, settings = [], dict(jax.config.values)
jax.monitoring.register_event_duration_secs_listener(lambda name, *_, **__: events.append(name))
assert not any(map(main, {COMMANDS}))
assert not events and settings == jax.config.values, events
assert not {{"optax", "scipy.special"}} & sys.modules.keys()
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert not done.returncode, done.stderr


@pytest.mark.parametrize(
    "name",
    [
        "kl",
        "lambda",
        "pinsker",
        "refined_pinsker",
        "quadratic",
        "mcallester",
        "hoeffding",
        "catoni",
        "split_kl",
        "empirical_bernstein",
        "unexpected_bernstein",
    ],
)
def test_no_built_in_bound_is_traced_to_minimise_it(name, rng, work):
    bound, risks = getattr(jb.pacbayes, f"{name}_upper"), rng.uniform(0.1, 0.3, 137)
    if name == "split_kl":
        bound, risks = functools.partial(bound, knots=[0, 0.5, 1]), np.c_[risks, risks / 2]
    elif "bernstein" in name:
        risks = {"risk": risks, "variance": risks / 2, "second_moment": risks}
    prior = jb.Categorical.from_probs(rng.dirichlet(np.ones(137)))
    setting = {"n": 500, "delta": DELTA, "bound": bound, "prior": prior}
    assert work(lambda: jb.pacbayes.minimize(risks, **setting)) == 0


@pytest.mark.parametrize("name", BOUNDS)
def test_nor_is_a_bound_on_a_vote(name, rng, work):
    bound, mask = getattr(jb.vote, name), rng.random((7, 900)) < 0.7
    assert work(lambda: vote(errors(rng, 7), mask, bound=bound)) == 0
    assert work(lambda: vote(errors(rng, 33, 200), bound=bound)) == 0


@pytest.mark.parametrize("method", METHODS)
def test_nor_is_a_selection(method, rng, work):
    for losses in errors(rng, 23), jax.device_put(rng.random((11, 500))):
        certify = functools.partial(
            jb.selection.certify, losses, delta=DELTA, differences=True, method=method
        )
        assert work(lambda: certify().difference(0, 1)) == 0  # noqa: B023


@pytest.mark.gpu
def test_the_results_are_jax_arrays_in_the_usual_precision(rng, dtype):
    wrong = errors(rng, 5)
    risks = wrong.mean(1)
    single = jb.pacbayes.minimize(risks.astype(np.float32), n=900, delta=DELTA)
    assert single.posterior.logits.dtype == single.history.values.dtype == np.float32
    for fit in jb.pacbayes.minimize(risks, n=900, delta=DELTA), vote(wrong):
        assert fit.posterior.logits.dtype == fit.history.values.dtype == dtype
        assert all(isinstance(x, jax.Array) for x in jax.tree.leaves((fit.posterior, fit.history)))
    stats = jb.vote.statistics(wrong, np.zeros(900))
    assert all(isinstance(x, jax.Array) for x in jax.tree.leaves(stats))
    np.testing.assert_array_equal(risks, wrong.mean(1))


@pytest.mark.parametrize("method", [*METHODS, "binomial"])
@pytest.mark.exhaustive
def test_numpy_and_jax_give_the_same_selection(method, rng, request):
    losses = errors(rng, 6) if method == "binomial" else rng.beta(0.5, 3, (6, 900))
    mask = rng.random(losses.shape) < 0.8

    def values():
        found = jb.selection.certify(
            losses, delta=DELTA, differences=True, method=method, mask=mask
        )
        return [*found.bounds, found.difference(1, 0).value]

    on_numpy = values()
    request.getfixturevalue("compiled")
    np.testing.assert_allclose(on_numpy, values(), rtol=1e-10)


@pytest.mark.exhaustive
def test_numpy_and_jax_give_the_same_fits_and_intervals(rng, request, x64):
    wrong, mask, prior = errors(rng, 40), rng.random((40, 900)) < 0.8, rng.dirichlet(np.ones(40))
    columns = {"actions": rng.integers(2, size=900), "rewards": rng.random(900)}
    log = jb.offline.Log(**columns, propensities=np.full(900, 0.5))

    def results():
        gibbs = jb.pacbayes.minimize(wrong.mean(1), n=900, delta=DELTA, prior=prior)
        fits, value = (gibbs, vote(wrong, mask)), jb.offline.evaluate(log, [1, 0], delta=DELTA)
        values = [value.lower, value.upper, *(fit.certificate.value for fit in fits)]
        return values, [fit.posterior.probs for fit in fits]

    values, weights = results()
    request.getfixturevalue("compiled")
    compiled_values, compiled_weights = results()
    np.testing.assert_allclose(values, compiled_values, rtol=1e-10)
    np.testing.assert_allclose(weights, compiled_weights, atol=1e-5)


@pytest.mark.exhaustive
def test_a_large_table_shares_its_code_with_any_number_of_models(rng, compilations):
    losses, setting = rng.random((30, 20_000)), {"delta": DELTA, "method": "empirical_bernstein"}
    jb.selection.certify(losses, **setting)
    with compilations() as count:
        found = jb.selection.certify(losses[:17], differences=False, **setting)
    assert count() == 0
    alone = jb.selection.certify(losses[16], **setting | {"delta": DELTA / 17})
    assert found.bounds[16] == pytest.approx(alone.bounds[0], rel=1e-12)


@pytest.mark.exhaustive
def test_a_vote_of_many_that_recurs_is_compiled_once(rng, compilations):
    wrong, counts, values = errors(rng, 101), [], []
    for _ in range(4):
        with compilations() as count:
            values.append(vote(wrong).certificate.value)
        counts.append(count())
    assert [bool(x) for x in counts] == [False, False, True, False]
    assert values == pytest.approx([values[0]] * 4, rel=1e-6)


@pytest.mark.parametrize("name", SEQUENCES)
@pytest.mark.exhaustive
def test_a_longer_sequence_reuses_the_code_and_extends_the_last(name, rng, work):
    sequence, x = functools.partial(getattr(jb.concentration, name), delta=DELTA), rng.random(300)
    shorter = np.asarray(sequence(x[:-2]))
    assert work(lambda: sequence(x[:-1])) == work(lambda: sequence(jax.device_put(x))) == 0
    np.testing.assert_array_equal(np.asarray(sequence(x))[:, :-2], shorter)
    np.testing.assert_allclose(sequence(x), jax.jit(sequence)(x), atol=1e-5)


def simulate(bound, draw=jax.random.uniform):
    setting = {"truth": 0.5, "n": 20, "delta": DELTA, "num_trials": 200}
    return jb.audit.simulate(jax.random.key(0), bound, draw, **setting).slack


def enumerate_(bound):
    return jb.audit.exact(bound, n=20, delta=DELTA).slack


@pytest.mark.parametrize("audit", [simulate, enumerate_])
def test_an_audit_is_compiled_again_only_if_the_bound_has_changed(audit, compilations):
    state = {"literal": 0.1, "array": np.zeros(3, np.float32), "function": jnp.add}

    def bound(mean):
        return state["function"](mean, state["literal"]) + jnp.sum(state["array"])

    start = audit(bound)
    with compilations() as count:
        assert audit(bound) == start
        state["array"] = state["array"] + 1
        assert audit(bound) == pytest.approx(start + 3, abs=1e-5)
    assert count() == 0
    state["literal"] = 0.2
    assert audit(bound) == pytest.approx(start + 3.1, abs=1e-5)
    state["function"] = jnp.subtract
    assert audit(bound) == pytest.approx(start + 2.7, abs=1e-5)


def test_a_rare_nan_is_traced_to_its_own_sample():
    def bound(samples):
        return jnp.where(samples[0] > 0.9999, jnp.nan, 1)

    setting = {"truth": 0.5, "n": 200, "delta": DELTA}
    with pytest.raises(ValueError, match=r"NaN at the samples \[(0\.9999|9\.999)"):
        jb.audit.simulate(jax.random.key(0), bound, jax.random.uniform, **setting)


def test_code_is_not_shared_across_hidden_constants_or_callbacks():
    def hidden(shift):
        table = np.full(3, shift, np.float32)
        return jax.jit(lambda mean: mean + jnp.mean(table))

    def calling(shift):
        add = functools.partial(np.add, np.float32(shift), dtype=np.float32)
        return lambda mean: jax.pure_callback(add, jnp.float32(0), mean, vmap_method="sequential")

    for make in hidden, calling:
        assert simulate(make(0.3)) - simulate(make(0.1)) == pytest.approx(0.2, abs=1e-5)


@pytest.mark.exhaustive
def test_a_second_recursion_or_descent_compiles_nothing(rng, compilations):
    key, model, x = jax.random.key(0), jb.neural.MLP((3, 4, 2), jnp.tanh), rng.normal(size=(99, 3))
    data, wrong, setting = (x, (x[:, 0] > 0) * 1), errors(rng, 9), {"delta": DELTA, "num_stages": 2}

    def values():
        fits = (
            jb.pacbayes.recursive(key, wrong, gamma=0.5, **setting),
            jb.neural.recursive(key, model, model.prior(key), data, num_steps=5, **setting),
            vote(wrong, optimizer=optax.adam(0.1), num_steps=9),
        )
        return [fit.certificate.value for fit in fits]

    first = values()
    with compilations() as count:
        assert values() == first
    assert count() == 0


def test_numpy_in_one_thread_leaves_jax_to_another_and_ends_with_an_error():
    found = []
    with pytest.raises(ValueError, match="p must be in"), host_float64(numpy=True):  # noqa: PT012
        thread = threading.Thread(target=lambda: found.append(jb.binary_kl(0.1, 0.3)))
        thread.start()
        thread.join()
        jb.binary_kl(2, 0.3)
    assert all(isinstance(x, jax.Array) for x in (found[0], jb.binary_kl(0.1, 0.3)))
