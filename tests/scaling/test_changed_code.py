"""A checkpoint never returns results that other code computed."""

import functools
import json

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.extend.core import Primitive
from jax.interpreters import batching, mlir

import jaxbounds as jb
from tests.scaling import jobs

pytestmark = pytest.mark.unoptimised
EDGES = np.float32([0, 1])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "progress.npz"


def count_plays(transform, **options):
    """Simulates a policy that prefers the arm with the largest `transform([0, 1])`."""

    class Fixed(jb.online.IndexPolicy):
        def index(self, state, t):
            scores = transform(jnp.asarray(EDGES)).astype(np.float32)
            return jnp.where(state.counts > 0, (scores + 0 * state.counts.T).T, 0)

    env = jb.online.Bernoulli(rewards=[0.5, 0.5])
    return jb.online.simulate(jobs.KEY, Fixed(), env, horizon=20, **options).counts.ravel().tolist()


def mark_as_from_earlier_release(path):
    with np.load(path) as archive:
        members = dict(archive)
    manifest = json.loads(members["manifest"].tobytes())
    manifest["trees"]["settings"]["leaves"]["['toolchain']"]["value"] = "earlier"
    np.savez(path, **members | {"manifest": np.frombuffer(json.dumps(manifest).encode(), np.uint8)})


def scale_in_python(factor, x):
    return factor * x


def scale_in_callback(factor, x):
    multiply = functools.partial(np.multiply, np.float32(factor))
    return jax.pure_callback(multiply, x, x, vmap_method="expand_dims")


def scale_in_primitive(factor, x):
    primitive = Primitive("scale")
    primitive.def_impl(lambda x: factor * x)
    primitive.def_abstract_eval(lambda x: x)
    batching.defvectorized(primitive)
    mlir.register_lowering(primitive, mlir.lower_fun(lambda x: factor * x, multiple_results=False))
    return primitive.bind(x)


def test_simulate_rejects_checkpoint_with_other_primitive_parameters(path):
    def transform(x, side="left", right=False, axis=0):
        ranks = jnp.searchsorted(EDGES, x, side=side) + jnp.digitize(x, EDGES, right=right)
        return ranks + jax.checkpoint(jax.nn.relu)(jnp.sort(jnp.outer(x, x), axis)[0])

    assert count_plays(transform, checkpoint=path) == [1, 19]
    assert count_plays(transform, checkpoint=path) == [1, 19]  # with no warning
    stored = path.read_bytes()
    for change in {"side": "right"}, {"right": True}, {"axis": 1}:
        with pytest.raises(ValueError, match="differs in what policy or env computes"):
            count_plays(functools.partial(transform, **change), checkpoint=path)
    assert path.read_bytes() == stored


@pytest.mark.parametrize("scale", [scale_in_python, scale_in_callback, scale_in_primitive])
@pytest.mark.exhaustive
def test_simulate_recomputes_results_of_unverifiable_code(scale, path):
    assert count_plays(functools.partial(scale, 1), checkpoint=path) == [1, 19]
    if scale is scale_in_python:
        mark_as_from_earlier_release(path)
    stored = path.read_bytes()
    with pytest.warns(RuntimeWarning, match="results in .* will be computed again"):
        assert count_plays(functools.partial(scale, -1), checkpoint=path) == [19, 1]
    if scale is scale_in_python:
        assert path.with_name(f"{path.name}.before-upgrade").read_bytes() == stored


def test_simulate_resumes_built_in_policy_after_upgrade(path):
    jobs.simulation(checkpoint=path)
    mark_as_from_earlier_release(path)
    with pytest.warns(RuntimeWarning, match="^Resuming from"):
        jobs.assert_close(jobs.simulation(checkpoint=path), jobs.simulation())


@pytest.mark.exhaustive
def test_neural_recursive_rejects_checkpoint_of_other_model(path):
    x = np.float32(np.arange(400) % 2)[:, None]

    def certify(right):
        def model(params, x):
            return 20 * jax.nn.one_hot(jnp.digitize(x[:, 0], EDGES[1:], right=right), 2) + params

        prior = jb.Gaussian.around(jnp.zeros(2), std=0.01)
        options = {"num_stages": 1, "num_steps": 1, "checkpoint": path} | jobs.QUICK
        return jb.neural.recursive(jobs.KEY, model, prior, (x, x[:, 0]), **options).certificate

    assert certify(right=False).value < 0.05
    with pytest.raises(ValueError, match="differs in what model"):
        certify(right=True)


@pytest.mark.exhaustive
def test_pacbayes_recursive_recertifies_with_custom_bound(path):
    def certify(slack):
        def bound(risk, *, kl, n, delta):
            return risk + slack + (kl + 1) / n

        return jobs.finite_recursion(checkpoint=path, bound=bound, gamma=0)[0]

    first = certify(0.1)
    with pytest.warns(RuntimeWarning, match="without checking that bound is the same"):
        assert certify(0.3) == pytest.approx(first + 0.2, abs=1e-6)
