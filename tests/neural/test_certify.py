import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds._runtime.devices import Devices
from jaxbounds.neural._draws import Estimator
from jaxbounds.neural._examples import Examples
from jaxbounds.neural._task import Task
from tests.neural.problems import KEY, LINEAR, linear_losses, sign_of_first_feature
from tests.oracles import exact, mp, scipy_kl_upper, scipy_pac_bayes_kl

pytestmark = pytest.mark.unoptimised


def certify(model, posterior, data, key=KEY, **options):
    return jb.neural.certify(
        key, model, posterior, data, **{"prior": posterior, "delta": 0.04} | options
    )


def as_any_model(params, x):
    return LINEAR(params, x)


def trained():
    weight = np.zeros((8, 2))
    weight[0] = -1, 1
    return jb.Gaussian.around([{"weight": weight, "bias": np.zeros(2)}], std=0.2)


@pytest.mark.parametrize("model", [LINEAR, as_any_model], ids=["pre-activations", "weights"])
@pytest.mark.exhaustive
def test_the_certificate_pays_for_its_draws(model, dtype, rng):
    x, y = sign_of_first_feature(rng, 300)
    posterior, prior = trained(), LINEAR.prior(KEY, std=1.0)
    certificate = certify(model, posterior, (x, y), prior=prior, num_draws=29_901)
    risk, kl, draws = certificate.terms.values()
    assert (draws, certificate.n) == (30_000, 300)
    assert risk == pytest.approx(linear_losses(posterior, x, y).mean(), abs=0.006)
    assert kl == pytest.approx(1 + 18 * (np.log(5) + 0.02 - 0.5), rel=1e-6)
    truth = scipy_pac_bayes_kl(scipy_kl_upper(risk, np.log(100) / 30_000), kl, 300, 0.03)
    assert truth <= certificate.value < truth + (2e-5 if dtype == np.float32 else 1e-11)
    assert certificate.delta_spent == pytest.approx({"bound": 0.03, "draws": 0.01})


def coin_model(params, x):
    """A convolution whose answer depends on its one weight and not on the image."""
    image = jax.lax.conv_general_dilated(x[:, None], params.reshape(1, 1, 1, 1), (1, 1), "SAME")
    return image.mean((1, 2, 3))[:, None] * jnp.array([[1.0, -1]])


@pytest.mark.parametrize("built_in", [True, False])
def test_every_example_in_every_pass_has_a_network_of_its_own(built_in):
    """Each loss is a fair coin. A draw that rows, blocks or passes shared would show."""
    if built_in:
        model, posterior, x = LINEAR, LINEAR.prior(KEY), np.ones((600, 8))
    else:
        model, posterior, x = coin_model, jb.Gaussian.around(0.0, std=1), np.ones((600, 3, 3))
    estimator = Estimator(
        Task.read(model, posterior, None, (0, 1)), 600 * 128, Devices.read(None), False
    )
    losses = estimator.losses(KEY, posterior, Examples(x, np.zeros(600, int)).prepared(), "")
    counts = losses.values * 128
    assert losses.num_draws == 600 * 128
    assert 1e-4 < stats.chi2.sf(((counts - 64) ** 2).sum() / 32, 600) < 1 - 1e-4
    assert abs(np.corrcoef(counts[:256], counts[256:512])[0, 1]) < 0.25


def test_a_weight_used_twice_is_the_same_weight():
    class Twice(jb.neural.MLP):
        def __call__(self, params, x):
            once = super().__call__(params, x)
            return once * once * jnp.array([[1, -1]])

    model, data = Twice((8, 2)), (np.ones((100, 8)), np.zeros(100))
    assert certify(model, model.prior(KEY), data).terms["empirical_risk"] == 0


def test_a_model_cannot_look_at_other_rows():
    """Centred on the batch, it would be perfect. Alone, a row is always 0, and so is its class."""

    def batch_normalised(scale, x):
        return (x - x.mean(0, keepdims=True)) * jnp.array([[-1, 1]]) * jnp.exp(scale)

    y = np.arange(100) % 2
    certificate = certify(batch_normalised, jb.Gaussian.around(0.0, std=1), (y[:, None] * 1.0, y))
    assert certificate.terms["empirical_risk"] == 0.5


def test_regression_with_a_bounded_loss():
    """The output has shape [n, 1] and y has shape [n], which must not broadcast to all pairs."""
    x = np.linspace(-1, 1, 200)[:, None]
    options = {"loss": lambda outputs, y: jnp.minimum((outputs - y) ** 2, 4) - 1, "range": (-1, 3)}
    posterior = jb.Gaussian.around(np.ones((1, 1)), std=0.3)
    certificate = certify(lambda w, x: x @ w, posterior, (x, x[:, 0]), **options)
    risk = certificate.terms["empirical_risk"]
    assert risk == pytest.approx(0.09 * np.mean(x**2) - 1, abs=0.002)
    unit = scipy_pac_bayes_kl(scipy_kl_upper((risk + 1) / 4, np.log(100) / 12_800), 0, 200, 0.03)
    assert 0 <= certificate.value - (4 * unit - 1) < 1e-3


@pytest.mark.parametrize("distance", [1e-6, 1e-2, 30])
def test_kl_is_in_float64_and_rounded_up(distance, rng):
    prior = rng.normal(size=(2, 500)).astype(np.float32)
    posterior = (prior + distance * rng.normal(size=(2, 500))).astype(np.float32)

    def term(m, s, m0, s0):
        return s0 - s + (mp.exp(2 * s) + (m - m0) ** 2) / (2 * mp.exp(2 * s0)) - 0.5

    truth = sum(term(*map(exact, column)) for column in np.vstack([posterior, prior]).T)
    kl = jb.gaussian.certified_kl(jb.Gaussian(*posterior), jb.Gaussian(*prior))
    assert truth <= kl <= truth * (1 + 1e-11) + 1e-10


def test_a_frozen_leaf_that_has_moved_makes_it_vacuous(rng):
    std = [{"weight": 1, "bias": None}]
    posterior = jb.Gaussian.around([{"weight": np.zeros((8, 2)), "bias": np.ones(2)}], std=std)
    certificate = certify(
        LINEAR, posterior, sign_of_first_feature(rng), prior=LINEAR.prior(KEY, std=std)
    )
    assert certificate.vacuous
    assert "frozen leaf" in certificate.note


def test_a_static_field_cannot_carry_what_was_learnt(rng):
    @jax.tree_util.register_static
    class Threshold(float):
        pass

    posterior, prior = (jb.Gaussian.around((0.0, Threshold(t)), std=1) for t in (0.3, 0))
    with pytest.raises(ValueError, match="the same containers and static fields"):
        certify(lambda p, x: x[:, :2] - p[1], posterior, sign_of_first_feature(rng), prior=prior)


@pytest.mark.parametrize("model", [LINEAR, lambda p, x: x @ p[0]["weight"]])
def test_matrix_products_ask_for_the_highest_precision(model, rng):
    estimator = Estimator(
        Task.read(model, trained(), None, (0, 1)), None, Devices.read(None), False
    )
    block = Examples(*sign_of_first_feature(rng, 256)).prepared()
    text = jax.jit(estimator._total).lower(KEY, trained(), block, np.zeros(3, np.uint32)).as_text()
    assert text.count("dot_general") == text.count("precision = [HIGHEST, HIGHEST]") > 0


def changed(array, index, value):
    array = np.array(array, float)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda x, y: {"data": (x, changed(y, 7, 2))}, r"class from 0 to 1, but y\[7\] is 2"),
        (lambda x, y: {"data": (x, y - 1)}, "class from 0 to 1"),
        (lambda x, y: {"data": (x, changed(y, 7, 0.5))}, r"y\[7\] is 0.5"),
        (lambda x, y: {"data": (x, np.eye(2)[y])}, "one label in each row"),
        (lambda x, y: {"data": (x, y.astype(str))}, "y must be an array of real numbers"),
        (lambda x, y: {"data": (changed(x, (5, 1), np.nan), y)}, r"x\[5, 1\] is nan"),
        (lambda x, y: {"data": (changed(x, (5, 1), 1e60), y)}, "finite in float32"),
        (lambda x, y: {"data": (x[:, :5], y)}, "x must have 8 features"),
        (lambda x, y: {"data": (x, y[1:])}, "as many rows"),
        (lambda x, y: {"data": (x[:0], y[:0])}, "one or more rows"),
        (lambda x, y: {"data": x}, "must be a pair"),
        (lambda x, y: {"data": (changed(x, (399, 1), 1e25), y)}, "one is nan"),
        (lambda x, y: {"model": lambda p, x: jnp.log(LINEAR(p, x))}, "one is nan"),
        (lambda x, y: {"model": lambda p, x: LINEAR(p, x)[:, :1]}, "two or more classes"),
        (lambda x, y: {"loss": lambda out, y: out[:, 0] ** 2}, r"within range \[0, 1\]"),
        (lambda x, y: {"loss": lambda out, y: out * 0}, "one number for each row"),
        (lambda x, y: {"range": (0, 2)}, "unless a loss is given"),
        (lambda x, y: {"num_draws": 0}, "num_draws must be a whole number"),
        (lambda x, y: {"prior": trained().mean}, "prior must be a Gaussian"),
        (lambda x, y: {"posterior": jax.tree.map(lambda a: a * np.nan, trained())}, "finite"),
    ],
)
def test_bad_input(change, message, rng):
    data = sign_of_first_feature(rng)
    arguments = {"model": LINEAR, "posterior": trained(), "data": data, "prior": trained()}
    with pytest.raises(ValueError, match=message):
        certify(**arguments | change(*data))
