"""Large JAX arrays are checked and reduced on their devices, and the host reads only sums."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from jax.sharding import AxisType, NamedSharding, PartitionSpec
from scipy import special

from jaxbounds import Categorical
from jaxbounds import pacbayes as pb
from jaxbounds._inputs import device_arrays
from jaxbounds._numerics.floats import blocked_sum
from jaxbounds._runtime import row_blocks, workers
from tests import oracles
from tests.oracles import exact, mp

SETTING = {"n": 1000, "delta": 0.05}
SIZE = 70_004  # several blocks on a CPU; no level of a sum divides it or its quarter
MAX_BYTES = 10_000  # far below the smallest input, the support


def make_problem(rng, dtype, size=SIZE):
    posterior, prior = rng.dirichlet(np.ones(size), 2).astype(dtype)
    return posterior, rng.uniform(0.1, 0.5, size).astype(dtype), prior


def compute_expected_bound(posterior, risks, prior):
    posterior, prior = (x.astype(float) / x.sum(dtype=float) for x in (posterior, prior))
    kl = special.rel_entr(posterior, prior).sum()
    return oracles.scipy_pac_bayes_kl(posterior @ risks, kl, **SETTING)


def make_sharding(axis_type):
    mesh = jax.make_mesh((4,), ("rows",), (axis_type,), devices=jax.devices("cpu"))
    return NamedSharding(mesh, PartitionSpec("rows"))


@pytest.mark.gpu
def test_certify_reads_only_sums(dtype, rng, host_transfers):
    arrays = make_problem(rng, dtype)
    posterior, risks, prior = jax.device_put(arrays)
    with host_transfers() as transfers:
        value = pb.certify(posterior, risks, prior=prior, **SETTING).value
    assert transfers.byte_count < 1000
    assert 0 <= value - compute_expected_bound(*arrays) < 1e-11 + np.finfo(dtype).eps
    on_host = pb.certify(*arrays[:2], prior=arrays[2], **SETTING).value
    assert value == pytest.approx(on_host, rel=1e-14)
    assert jnp.zeros(1).dtype == dtype


def test_certify_counts_each_row_once_across_threads(rng, monkeypatch):
    monkeypatch.setattr(workers, "num_cores", lambda: 3)
    arrays = make_problem(rng, np.float32, size=550_001)  # 34 blocks, so 2 are past the end
    value = pb.certify(arrays[0], jnp.asarray(arrays[1]), prior=arrays[2], **SETTING).value
    assert 0 <= value - compute_expected_bound(*arrays) < 1e-7
    assert value == pytest.approx(pb.certify(*arrays[:2], prior=arrays[2], **SETTING).value, 1e-14)


@pytest.mark.gpu
@pytest.mark.usefixtures("device_path")
@pytest.mark.parametrize("side", [1, -1], ids=["upper", "lower"])
@pytest.mark.parametrize(("spread", "n"), [(1e-4, 10**12), (300, 10**9)])
def test_certify_on_device_is_sound_and_accurate(side, spread, n, dtype, rng):
    risks, support = rng.random(150).astype(dtype), rng.random(150) < 0.8
    logits = (spread * rng.normal(size=(2, 150))).astype(dtype)
    posterior, prior = (Categorical(jnp.asarray(x), support) for x in logits)
    bound = {1: pb.kl_upper, -1: pb.kl_lower}[side]
    certificate = pb.certify(
        posterior, jnp.asarray(risks), prior=prior, n=n, delta=1e-50, bound=bound
    )

    weights = np.array([[mp.exp(exact(x)) for x in row[support]] for row in logits])
    rho, pi = weights / weights.sum(1, keepdims=True)
    risk = sum(rho * list(map(exact, risks[support])))
    kl = sum(p * mp.log(p / q) for p, q in zip(rho, pi, strict=True))
    expected = oracles.kl_inverse(risk, oracles.pac_bayes_budget(kl, n, 1e-50), side)
    assert 0 <= side * (certificate.value - expected) < 1e-11 + 2 * np.finfo(dtype).eps
    assert certificate.terms["empirical_risk"] == pytest.approx(float(risk), rel=1e-13)


@pytest.mark.gpu
@pytest.mark.usefixtures("device_path")
def test_certify_on_device_keeps_subnormal_probabilities(dtype):
    certain, subnormal = np.eye(64, dtype=dtype)[:2]
    subnormal[0] = 3 * np.finfo(dtype).smallest_subnormal
    risks, certain_on_device, subnormal_on_device = jax.device_put(
        (np.zeros(64, dtype), certain, subnormal)
    )
    terms = pb.certify(certain_on_device, risks, prior=subnormal_on_device, **SETTING).terms
    assert terms["kl"] == pytest.approx(-np.log(float(subnormal[0])), rel=1e-14)
    outside = pb.certify(subnormal_on_device, risks, prior=np.eye(64)[1], **SETTING)
    assert outside.terms["kl"] == np.inf


@pytest.mark.usefixtures("device_path", "x64")
def test_certify_on_device_bounds_the_kl_of_weights_that_underflow():
    lowest, risks = np.finfo(float).min, jnp.full(64, 0.1)
    prior = Categorical(jnp.full(64, lowest).at[0].set(0))
    for logit, kl in (lowest, 0), (-710, float(mp.exp(-710) * -lowest)):
        posterior = Categorical(prior.logits.at[1].set(logit))
        value = pb.certify(posterior, risks, prior=prior, **SETTING).value
        expected = oracles.scipy_pac_bayes_kl(0.1, kl, **SETTING)
        assert 0 <= value - expected < (0.5 if kl else 1e-11)


@pytest.mark.usefixtures("device_path")
def test_certify_on_device_averages_each_segment(rng):
    bound = functools.partial(pb.split_kl_upper, knots=[-1, 0, 2])
    risks, probs = rng.random((100, 2), np.float32), rng.dirichlet(np.ones(100))
    value = pb.certify(probs, jnp.asarray(risks), bound=bound, **SETTING).value
    kl = special.rel_entr(probs, 0.01).sum()
    first, second = (oracles.scipy_pac_bayes_kl(x, kl, 1000, 0.025) for x in probs @ risks)
    assert 0 <= value - (-1 + first + 2 * second) < 1e-6


@pytest.mark.parametrize(
    ("name", "entry", "message"),
    [
        ("risks", np.nan, r"risks\[7\] is nan"),
        ("risks", 1.5, r"risks\[7\] is 1.5"),
        ("prior", -0.25, r"probs\[7\] is -0.25"),
        ("posterior", 0.5, "the sum of probs must be within"),
    ],
)
def test_certify_rejects_invalid_device_entries(name, entry, message, rng, host_transfers):
    arrays = dict(zip(("posterior", "risks", "prior"), make_problem(rng, "f"), strict=True))
    arrays[name][7] = entry
    with host_transfers() as transfers, pytest.raises(ValueError, match=message):
        pb.certify(**jax.device_put(arrays), **SETTING)
    assert transfers.byte_count < 1000


@pytest.mark.parametrize("axis_type", [AxisType.Auto, AxisType.Explicit])
def test_certify_sums_each_shard_on_its_device(axis_type, rng, host_transfers, monkeypatch):
    arrays, programs = make_problem(rng, np.float32), []
    map_blocks = row_blocks._map_blocks

    def record_program(*arguments, **layout):
        function = functools.partial(map_blocks.__wrapped__, **layout)
        with jax.enable_x64(True):
            programs.append(jax.jit(function).lower(*arguments).compile().as_text())
        return map_blocks(*arguments, **layout)

    monkeypatch.setattr(row_blocks, "_map_blocks", record_program)
    risks, prior = jax.device_put(arrays[1:], make_sharding(axis_type))
    with host_transfers() as transfers:
        value = pb.certify(jnp.asarray(arrays[0]), risks, prior=prior, **SETTING).value
    assert transfers.byte_count < 1000
    assert 0 <= value - compute_expected_bound(*arrays) < 1e-7
    assert ["all-reduce" in program for program in programs] == [True, True]
    assert not re.search("all-gather|all-to-all|collective-permute", "".join(programs))


def test_certify_on_a_tpu_reduces_on_the_host(rng, host_transfers, monkeypatch):
    monkeypatch.setattr(device_arrays, "_get_platform", lambda array: "tpu")
    arrays = make_problem(rng, np.float32)
    posterior, risks, prior = jax.device_put(arrays)
    with host_transfers() as transfers:
        certificate = pb.certify(posterior, risks, prior=prior, **SETTING)
    assert transfers.byte_count >= 3 * risks.nbytes
    assert certificate == pb.certify(*arrays[:2], prior=arrays[2], **SETTING)


@pytest.mark.gpu
def test_blocked_sum_limits_successive_additions(x64):
    """Added to 1 one at a time, every small term would be lost."""
    terms = np.append(1, np.full(2**20, 2.0**-54))
    error = exact(jax.jit(blocked_sum)(terms)) - (1 + mp.mpf(2) ** -34)
    assert abs(error) <= (255 + 3 * 31) * 2.0**-53


METHODS = {
    "search": pb.minimize,
    "alternate": pb.alternate,
    "adam": functools.partial(pb.minimize, optimizer=optax.adam(0.1), num_steps=300),
}


@pytest.mark.gpu
@pytest.mark.exhaustive
@pytest.mark.parametrize("method", METHODS)
def test_minimize_reads_only_sums_and_history(method, rng, host_transfers):
    _, risks, prior = make_problem(rng, np.float32)
    prior[::3] = 0
    prior /= prior.sum()
    with host_transfers() as transfers:
        fit = METHODS[method](jnp.asarray(risks), prior=jnp.asarray(prior), **SETTING)
    assert transfers.byte_count < MAX_BYTES
    bound = functools.partial(oracles.scipy_pac_bayes_kl, **SETTING)
    minimum = oracles.gibbs_minimum(risks.astype(float), prior / prior.sum(dtype=float), bound)
    assert 0 <= fit.certificate.value - minimum < (1e-3 if method == "alternate" else 1e-5)


@pytest.mark.exhaustive
@pytest.mark.unoptimised
@pytest.mark.parametrize("layout", ["auto", "explicit", "other mesh", "one device"])
def test_minimize_stores_the_posterior_like_the_risks(layout, rng, host_transfers, mesh_of):
    host_risks = make_problem(rng, np.float32)[1]
    options = SETTING | {"bound": pb.quadratic_upper}
    if layout == "one device":
        risks, mesh = jax.device_put(host_risks, jax.devices("cpu")[1]), mesh_of(3)
    else:
        axis_type = AxisType.Auto if layout == "auto" else AxisType.Explicit
        risks = jax.device_put(host_risks, make_sharding(axis_type))
        mesh = mesh_of(2) if layout == "other mesh" else None
    with host_transfers() as transfers:
        fit = pb.minimize(risks, mesh=mesh, **options)
    assert transfers.byte_count < MAX_BYTES
    assert fit.posterior.logits.sharding == risks.sharding
    expected = pb.minimize(host_risks, **options).certificate.value
    assert fit.certificate.value == pytest.approx(expected, abs=1e-6)


@pytest.mark.gpu
def test_categorical_is_built_on_device(rng, host_transfers):
    probs, risks, _ = make_problem(rng, np.float32)
    probs[0], probs[1] = 0, probs[:2].sum()
    with np.errstate(divide="ignore"):
        logits, device_probs, device_risks = jax.device_put((np.log(probs), probs, risks))
    with host_transfers() as transfers:
        distributions = Categorical(logits), Categorical.from_probs(device_probs)
        means = [x.expect(device_risks) for x in distributions]
        gibbs = pb.gibbs_posterior(device_risks, beta=2, prior=device_probs)
    assert transfers.byte_count < 1000
    for distribution in distributions:
        np.testing.assert_allclose(distribution.probs, probs, rtol=1e-5)
        assert not distribution.support[0]
    np.testing.assert_allclose(means, probs.astype(float) @ risks, rtol=1e-5)
    weights = probs * np.exp(-2.0 * risks)
    np.testing.assert_allclose(gibbs.probs, weights / weights.sum(), rtol=1e-5)
    with pytest.raises(ValueError, match="needs a hypothesis of positive probability"):
        Categorical(logits, jnp.zeros(SIZE, bool))
