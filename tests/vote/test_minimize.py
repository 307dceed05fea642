"""The search, against SciPy, and the coverage of the certificates that it leads to."""

import dataclasses

import jax
import numpy as np
import optax
import pytest
from scipy import optimize, special, stats

import jaxbounds as jb
from tests.vote.ensembles import BOUNDS, DELTA, SIZE, Ensemble, over_offsets

pytestmark = pytest.mark.unoptimised


def minimize(ensemble, name="tandem_upper", delta=DELTA, **options):
    bound = getattr(jb.vote, name)
    if "disagreement" not in name:  # so that each search compiles for one layout
        ensemble = dataclasses.replace(ensemble, unlabelled=None)
    return jb.vote.minimize(ensemble.statistics(), bound=bound, delta=delta, **options)


def draw(rng, **options):
    return Ensemble.draw(rng, unlabelled=100, **options)


def scipy_minimum(ensemble, name, starts):
    def bound(logits):
        return ensemble.bound(name, special.softmax(logits))

    options = {"maxiter": 8, "ftol": 1e-13, "gtol": 1e-12}
    return min(optimize.minimize(bound, x, method="L-BFGS-B", options=options).fun for x in starts)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_scipy_finds_nothing_lower(name, rng):
    ensemble = draw(rng, n=5000)
    fit = minimize(ensemble, name)
    found = np.asarray(fit.posterior.logits, float)
    assert fit.certificate.value == pytest.approx(ensemble.bound(name, special.softmax(found)))
    assert fit.certificate.value <= scipy_minimum(ensemble, name, [0 * found, found]) + 1e-6
    assert fit.history[0] == pytest.approx(ensemble.bound(name, np.full(SIZE, 1 / SIZE)), rel=1e-4)
    assert fit.history[-1] == pytest.approx(fit.certificate.value, rel=1e-4)


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.parametrize("mass", [1 / SIZE, 1e-60])
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_it_leaves_a_vacuous_start_for_the_one_good_voter(name, mass, rng):
    ensemble = draw(rng, n=20_000, risks=(1, 1))
    ensemble.predictions[9] = ensemble.labels ^ (rng.random(20_000) < 0.02)
    prior = np.where(np.arange(SIZE) == 9, mass, (1 - mass) / (SIZE - 1))
    fit = minimize(ensemble, name, prior=prior)
    assert fit.history[0] >= 1
    assert fit.certificate.value <= ensemble.bound(name, np.eye(SIZE)[9], prior) + 1e-5 < 1


@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_the_first_order_minimum_is_the_global_one(rng):
    for n, best in [(30, 0.1), (100, 0.2), (300, 0.25), (300, 0.29), (3000, 0.28), (20_000, 0.1)]:
        ensemble = draw(rng, n=n, risks=(0.3, 0.3))
        ensemble.predictions[0] = ensemble.labels ^ (rng.random(n) < best)
        risks, size = ensemble.tables["L"]
        gibbs = jb.pacbayes.minimize(risks, n=size, delta=DELTA).certificate.value
        assert minimize(ensemble, "first_order_upper").history[-1] == pytest.approx(
            2 * gibbs, rel=1e-4
        )


@pytest.mark.usefixtures("engine")
@pytest.mark.exhaustive
def test_a_huge_sample_gives_the_quadratic_programme(rng):
    ensemble = Ensemble.draw(rng, 300)
    many = ensemble.statistics()
    for _ in range(20):
        many += many
    table = ensemble.tables["T"][0]
    least = optimize.minimize(
        lambda rho: rho @ table @ rho,
        np.full(SIZE, 1 / SIZE),
        bounds=[(0, 1)] * SIZE,
        constraints={"type": "eq", "fun": lambda rho: rho.sum() - 1},
        tol=1e-14,
    )
    rival = jb.vote.certify(many, least.x.clip(0), delta=DELTA)
    assert jb.vote.minimize(many, delta=DELTA).certificate.value <= rival.value + 1e-7


@pytest.mark.usefixtures("engine")
def test_the_prior_keeps_its_zeros(rng):
    prior = np.r_[0, 0, np.full(SIZE - 2, 1 / (SIZE - 2))]
    fit = minimize(draw(rng), prior=prior)
    assert fit.posterior.probs[:2].tolist() == [0, 0]
    assert fit.certificate.value < fit.history[0] < 1


@pytest.mark.usefixtures("engine")
def test_an_empty_overlap_leaves_the_prior(rng):
    fit = minimize(draw(rng, n=300, held_out=0.05))
    assert fit.certificate.vacuous
    assert "overlap is empty" in str(fit.certificate)
    np.testing.assert_allclose(fit.posterior.probs, 1 / SIZE, rtol=1e-6)


@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_other_optimisers_precisions_and_layouts_agree(rng):
    ensemble = Ensemble.draw(rng, 290, held_out=1)
    value = minimize(ensemble).certificate.value
    assert minimize(ensemble, optimizer=optax.adam(0.1)).certificate.value == pytest.approx(value)
    with jax.enable_x64(True):
        ensemble.mask = np.ones((SIZE, 290), bool)
        assert minimize(ensemble).certificate.value == pytest.approx(value)


@pytest.mark.usefixtures("engine")
def test_new_data_classes_and_delta_do_not_recompile(rng, compilations):
    minimize(draw(rng))
    other = draw(rng, classes=3)
    with compilations() as count:
        minimize(other, delta=0.01)
    assert count() == 0


def test_a_comparison_minimises_each_bound_at_its_share(rng):
    ensemble, names = Ensemble.draw(rng), ["tandem_upper", "first_order_upper"]
    bounds = [getattr(jb.vote, name) for name in names]
    comparison = jb.vote.compare(ensemble.statistics(), bounds=bounds, delta=DELTA)
    for name in names:
        alone = minimize(ensemble, name, delta=DELTA / 2)
        assert comparison.certificates[name].value == alone.certificate.value


@pytest.mark.exhaustive
def test_the_search_works_under_jit_and_vmap(rng):
    ensembles = [draw(rng), draw(rng)]

    def weights(predictions, labels, mask, delta):
        counts = jb.vote.statistics(predictions, labels, mask=mask)
        return jb.vote.optimal_posterior(counts, delta=delta).probs

    batch = [
        np.stack([getattr(e, name) for e in ensembles])
        for name in ("predictions", "labels", "mask")
    ]
    found = jax.jit(jax.vmap(weights))(*batch, np.array([DELTA, -1]))
    certificate = jb.vote.certify(ensembles[0].statistics(), found[0], delta=DELTA)
    assert certificate.value == pytest.approx(minimize(ensembles[0]).certificate.value)
    assert np.isnan(found[1]).all()


def true_oracle(name, gibbs, tandem):
    if name == "first_order_upper":
        return 2 * gibbs
    if name in ("tandem_upper", "disagreement_upper", "cantelli_unexpected_bernstein_upper"):
        return 4 * tandem
    return over_offsets(lambda c: tandem - 2 * c * gibbs + c**2, None)


def failure_counts(name, errors, chances, rng, delta, trials=40):
    """Draws points of the kinds in `errors` `[voters, kinds]`, so that the true risk is known.

    Returns how often the optimised certificate is below it or below its own oracle, and how often
    the vote's error on the sample is below it. The oracle is the sharper test: its slack would
    hide a bound that paid nothing for sampling.
    """
    failures = np.zeros(2)
    for _ in range(trials):
        votes = errors[:, rng.choice(len(chances), 2100, p=chances)].astype(int)
        mask = rng.random((SIZE, 2000)) < 0.9
        fit = minimize(
            Ensemble(votes[:, 100:], np.zeros(2000, int), mask, votes[:, :100]), name, delta
        )
        rho = special.softmax(np.asarray(fit.posterior.logits, float))
        mass = rho @ errors
        risk = chances @ (mass >= 0.5 - 1e-9)  # a tie may be broken either way
        oracle = true_oracle(name, chances @ mass, chances @ mass**2)
        failures[0] += fit.certificate.value < max(risk, min(oracle, 1))
        failures[1] += np.mean(rho @ votes >= 0.5) < risk
    return failures


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.exhaustive
def test_optimised_certificates_fail_no_more_often_than_delta(name, rng):
    delta = 0.2
    allowed = stats.binom.ppf(0.999, 40, delta)
    # On a hard point half of the voters err, and none on the rest: the oracles are equalities.
    halves = rng.permuted(np.tile(np.arange(SIZE) < SIZE // 2, (60, 1)), axis=1).T
    tight = np.c_[halves, np.zeros(SIZE, bool)], np.r_[np.full(60, 0.005), 0.7]
    assert failure_counts(name, *tight, rng, delta)[0] <= allowed
    # Among equal voters, weights can only fit the noise.
    certified, naive = failure_counts(
        name, rng.random((SIZE, 20_000)) < 0.3, np.full(20_000, 5e-5), rng, delta
    )
    assert certified <= allowed < naive


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.exhaustive
def test_an_ensemble_worse_than_chance_is_not_certified_below_its_error(name, rng):
    classes = 2 if "disagreement" in name else 26
    for risk in (0.51, 0.6, 0.88, 0.99):
        ensemble = draw(rng, n=20_000, classes=classes)
        for shared in (True, False):
            wrong = rng.random(20_000 if shared else (SIZE, 20_000)) < risk
            ensemble.predictions[:] = (ensemble.labels + wrong) % classes
            assert minimize(ensemble, name).certificate.vacuous


@pytest.mark.parametrize("gap", [80, 200, 1e30])
@pytest.mark.usefixtures("engine")
def test_voters_that_the_prior_slights_get_weight_if_they_earn_it(gap, rng):
    ensemble = Ensemble.draw(rng, 20_000, (0.2, 0.2), 0.99)
    ensemble.predictions[0] = ensemble.labels ^ (rng.random(20_000) < 0.1)
    prior = jb.Categorical(np.r_[0, np.full(SIZE - 1, -gap)])
    rivals = np.eye(SIZE)[0], np.r_[0.3, np.full(SIZE - 1, 0.7 / (SIZE - 1))]
    values = [
        jb.vote.certify(ensemble.statistics(), x, prior=prior, delta=DELTA).value for x in rivals
    ]
    assert minimize(ensemble, prior=prior).certificate.value <= min(values) + 1e-5
