"""Models from Flax and Equinox, on which the package does not depend."""

import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests.neural.problems import KEY, QUICK, identical, sign_of_first_feature

pytestmark = [pytest.mark.exhaustive, pytest.mark.unoptimised]


@pytest.fixture
def images(rng):
    """Class 1 is brighter in its top half, and class 0 in its bottom half."""
    y = rng.integers(2, size=400)
    top = np.arange(4)[:, None] < 2
    return rng.normal(size=(400, 4, 4)) / 2 + (top == y[:, None, None]), y


def check(model, params, data, path, **load):
    prior = jb.Gaussian.around(params, std=0.1)
    fit = jb.neural.recursive(KEY, model, prior, data, num_stages=2, num_draws=1000, **QUICK)
    error = np.mean(model(fit.posterior.sample(KEY), data[0].astype("f")).argmax(1) != data[1])
    assert error < fit.certificate.value < 0.2
    assert [stage.num_draws for stage in fit.stages] == [1200, 1000]
    fit.posterior.save(path)
    assert identical(jb.Gaussian.load(path, **load), fit.posterior)


def test_a_convolutional_network_in_flax(images, tmp_path):
    nn = pytest.importorskip("flax.linen")

    class Network(nn.Module):
        @nn.compact
        def __call__(self, x):
            x = nn.relu(nn.Conv(2, (3, 3), 2)(x[..., None]))
            return nn.Dense(2)(x.reshape(len(x), -1))

    check(Network().apply, jax.jit(Network().init)(KEY, images[0][:1]), images, tmp_path / "flax")


def test_a_module_in_equinox(images, tmp_path):
    network = pytest.importorskip("equinox").nn.MLP(16, 2, 4, 1, key=KEY)

    def model(network, x):
        return jax.vmap(network)(x.reshape(len(x), -1))

    check(model, network, images, tmp_path / "equinox", like=network)
    with pytest.raises(ValueError, match="saved from a 'MLP', so like= must give an example"):
        jb.Gaussian.load(tmp_path / "equinox")


def test_a_state_that_holds_a_random_key_can_be_checkpointed(rng, tmp_path):
    nnx = pytest.importorskip("flax.nnx")
    rngs = nnx.Rngs(0)
    network = nnx.Sequential(
        nnx.Linear(8, 2, rngs=rngs), nnx.Dropout(0.1, deterministic=True, rngs=rngs)
    )
    graph, state = nnx.split(network)
    fit = jb.neural.recursive(
        KEY,
        lambda state, x: nnx.merge(graph, state)(x),
        jb.Gaussian.around(state, std=0.5),
        sign_of_first_feature(rng),
        num_stages=2,
        checkpoint=tmp_path / "progress",
        **QUICK,
    )
    assert fit.certificate.value < 0.4
