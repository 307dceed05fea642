import functools
import itertools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import special

import jaxbounds as jb
from tests.vote.ensembles import BOUNDS, DELTA, SIZE, Ensemble, over_offsets

SETTINGS = [
    *((name, {}) for name in BOUNDS),
    *((f"{name}_upper", {"form": "lambda"}) for name in ("first_order", "tandem", "disagreement")),
    *((name, {"offset": c}) for name in BOUNDS if "cantelli" in name for c in (-0.3, 0.2)),
    ("cantelli_unexpected_bernstein_upper", {"offset": [-0.1, 0, 0.1]}),
    ("c_bound_disagreement_upper", {"xi": True}),
]


@functools.cache
def ensembles():
    """Good, weak, perfect, and held as points. The best offset is of either sign among them."""
    rng = np.random.default_rng(1)
    good = Ensemble.draw(rng, 20_000, unlabelled=500)
    return (
        good,
        Ensemble.draw(rng, 300, (0.2, 0.4), unlabelled=500),
        Ensemble.draw(rng, 20_000, (0, 0), unlabelled=500),
        Ensemble.draw(rng, 290, held_out=1, unlabelled=30),
    )


@pytest.mark.parametrize(("name", "options"), SETTINGS, ids=str)
@pytest.mark.exhaustive
def test_a_bound_is_just_above_its_formula(name, options, dtype, rng):
    bound, eps = getattr(jb.vote, name), np.finfo(dtype).eps
    for ensemble, spread in itertools.product(ensembles(), (0, 1, 30)):
        logits = rng.normal(0, [[spread], [0.3]], (2, SIZE)).astype(dtype)
        rho, prior = map(jb.Categorical, logits)
        value = bound(ensemble.statistics(), rho, prior=prior, delta=DELTA, **options)
        exact = ensemble.bound(name, *special.softmax(logits.astype(float), 1), **options)
        assert value.dtype == dtype
        if exact >= 1 and ("c_bound" in name or "cantelli" in name):
            assert value >= 1
        else:  # the oracle's own error is that of SciPy's root finder
            assert -1e-14 <= float(value) - exact <= 1000 * eps * max(exact, 0.1) + 1e-14


@pytest.mark.unoptimised
@pytest.mark.parametrize(
    ("index", "names"),
    [(0, BOUNDS), (3, ["disagreement_upper", "tandem_upper"])],
    ids=["pairs", "points"],
)
@pytest.mark.exhaustive
def test_gradients_under_jit_and_vmap(index, names, rng, x64):
    ensemble = ensembles()[index]

    def bounds(logits, stats):
        rho = jb.Categorical(logits)
        return jnp.stack([getattr(jb.vote, name)(stats, rho, delta=DELTA) for name in names])

    logits, direction = rng.normal(0, 0.5, (3, SIZE)), rng.normal(size=SIZE)
    logits[2, 5] = np.nan
    slopes = jax.jit(jax.vmap(jax.jacrev(bounds), (0, None)))(logits, ensemble.statistics())
    for row, (column, name) in itertools.product((0, 1), enumerate(names)):
        ends = [
            ensemble.bound(name, special.softmax(logits[row] + h * direction))
            for h in (1e-5, -1e-5)
        ]
        assert slopes[row, column] @ direction == pytest.approx((ends[0] - ends[1]) / 2e-5, 1e-5)
    assert np.isnan(slopes[2]).any(-1).all()


@pytest.mark.unoptimised
@pytest.mark.exhaustive
def test_posteriors_and_deltas_broadcast(rng):
    ensemble, rho = ensembles()[0], rng.dirichlet(np.ones(SIZE), 3)
    deltas = np.array([[0.05], [1e-50]])
    for name in ("disagreement_upper", "cantelli_unexpected_bernstein_upper"):
        values = getattr(jb.vote, name)(ensemble.statistics(), rho, delta=deltas)
        exact = [[ensemble.bound(name, row, delta=delta) for row in rho] for (delta,) in deltas]
        np.testing.assert_allclose(values, exact, rtol=1e-4)


@pytest.mark.unoptimised
def test_every_matrix_product_asks_for_full_precision():
    def bound(predictions, labels, mask, logits):
        stats = jb.vote.statistics(predictions, labels, mask=mask)
        return jb.vote.tandem_upper(stats, jb.Categorical(logits), delta=DELTA)

    ensemble = ensembles()[1]
    for mask in (ensemble.mask, None):
        arguments = ensemble.predictions, ensemble.labels, mask, jnp.zeros(SIZE)
        text = jax.export.export(jax.jit(bound), platforms=["cuda", "tpu"])(
            *arguments
        ).mlir_module()
        products = [line for line in text.splitlines() if "stablehlo.dot_general" in line]
        assert products
        assert all("HIGHEST" in line for line in products)


@pytest.mark.unoptimised
def test_oracles_match_their_references_and_bound_every_vote(rng, x64):
    vote, rates = jb.vote, {"gibbs_risk": 0.2, "tandem_risk": 0.06}
    assert vote.first_order_oracle(gibbs_risk=0.2) == pytest.approx(0.4)
    assert vote.tandem_oracle(tandem_risk=0.06) == pytest.approx(0.24)
    assert vote.disagreement_oracle(gibbs_risk=0.2, disagreement=0.28) == pytest.approx(0.24)
    assert vote.cantelli_oracle(**rates, offset=0.1) == pytest.approx(0.1875)
    best = over_offsets(lambda c: 0.06 - 0.4 * c + c**2, None)
    assert vote.cantelli_oracle(**rates) == pytest.approx(best, rel=1e-12)

    # Laws of the erring mass on three points, one of them ½, where the bounds are tightest.
    masses, chances = rng.random((5000, 3)), rng.dirichlet(np.full(3, 0.3), 5000)
    masses[:, 0] = 0.5
    risk, gibbs, tandem = ((chances * x).sum(1) for x in (masses >= 0.5, masses, masses**2))
    rates = {"gibbs_risk": gibbs, "tandem_risk": tandem}
    for bound in (
        vote.first_order_oracle(gibbs_risk=gibbs),
        vote.tandem_oracle(tandem_risk=tandem),
        vote.disagreement_oracle(gibbs_risk=gibbs, disagreement=2 * abs(gibbs - tandem)),
        vote.cantelli_oracle(**rates),
        vote.cantelli_oracle(**rates, offset=rng.uniform(-2, 0.5, 5000)),
    ):
        assert (bound >= risk - 1e-12).all()


@pytest.mark.parametrize(
    ("name", "arguments", "message"),
    [
        ("first_order", {"gibbs_risk": 1.2}, "gibbs_risk must be in"),
        ("cantelli", {"gibbs_risk": 0.3, "tandem_risk": 0.05}, "from gibbs_risk² to gibbs_risk"),
        ("cantelli", {"gibbs_risk": 0.3, "tandem_risk": 0.1, "offset": 0.5}, "below ½"),
        ("disagreement", {"gibbs_risk": 0.1, "disagreement": 0.3}, "for two classes"),
    ],
    ids=str,
)
def test_oracles_refuse_impossible_rates(name, arguments, message):
    with pytest.raises(ValueError, match=message):
        getattr(jb.vote, f"{name}_oracle")(**arguments)
