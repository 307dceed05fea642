import functools

import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests.vote.ensembles import BOUNDS, DELTA, SIZE, Ensemble

pytestmark = pytest.mark.unoptimised


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.usefixtures("engine")
@pytest.mark.exhaustive
def test_the_value_is_exact_in_float64_without_x64(name, rng):
    ensemble = Ensemble.draw(rng, 20_000, unlabelled=500)
    rho, prior = rng.dirichlet(np.full(SIZE, 5.0), 2)
    certificate = jb.vote.certify(
        ensemble.statistics(), rho, prior=prior, bound=getattr(jb.vote, name), delta=DELTA
    )
    assert -1e-15 <= certificate.value - ensemble.bound(name, rho, prior) < 1e-12
    assert not certificate.vacuous
    assert sum(certificate.delta_spent.values()) == pytest.approx(DELTA)
    assert jb.Certificate.from_json(certificate.to_json()) == certificate


def test_what_a_certificate_records(rng):
    ensemble, rho = Ensemble.draw(rng, unlabelled=500), np.full(SIZE, 1 / SIZE)
    bound = functools.partial(jb.vote.disagreement_upper, form="lambda")
    certificate = jb.vote.certify(ensemble.statistics(), bound=bound, delta=DELTA)
    assert certificate.method == "disagreement bound in lambda form"
    assert certificate.delta_spent == {"gibbs_risk": 0.025, "disagreement": 0.025}
    assert certificate.terms == pytest.approx(
        {
            "gibbs_risk": ensemble.rate("L", rho),
            "disagreement": ensemble.rate("D", rho),
            "kl": 0,
            "min_held_out": ensemble.tables["L"][1],
            "min_overlap": ensemble.tables["T"][1],
            "num_unlabelled": 500,
        }
    )


@pytest.mark.parametrize("name", BOUNDS)
@pytest.mark.exhaustive
def test_vacuous_certificates_say_why(name, rng):
    certify = functools.partial(jb.vote.certify, bound=getattr(jb.vote, name), delta=DELTA)
    ensemble = Ensemble.draw(rng, risks=(0, 0.01))
    half = np.r_[np.zeros(SIZE // 2), np.full(SIZE // 2, 2 / SIZE)]
    outside = certify(ensemble.statistics(), half[::-1], prior=half)
    assert (outside.vacuous, outside.note) == (
        True,
        "The posterior has mass where the prior has none.",
    )

    ensemble.mask[7] = ~ensemble.mask[3]
    disjoint = certify(ensemble.statistics())
    assert disjoint.vacuous == (name != "first_order_upper")
    assert ("voters 3 and 7 held out no point in common" in disjoint.note) == disjoint.vacuous
    ensemble.mask[7] = False
    assert certify(ensemble.statistics()).note == "Voter 7 held out no points."


@pytest.mark.parametrize("name", [name for name in BOUNDS if "disagreement" in name])
def test_a_binary_bound_refuses_three_classes(name, rng):
    stats, bound = Ensemble.draw(rng, classes=3).statistics(), getattr(jb.vote, name)
    for call in (jb.vote.certify, jb.vote.minimize, jb.vote.optimal_posterior):
        with pytest.raises(
            ValueError, match=r"only for two classes, but .* include \(\d, \d, \d\)"
        ):
            call(stats, bound=bound, delta=DELTA)


@pytest.mark.exhaustive
def test_a_comparison_pays_once_for_each_event(rng):
    rho = rng.dirichlet(np.full(SIZE, 5.0))
    # The Gibbs risk, the tandem risk and unexpected Bernstein have a share each. The rates of split
    # and clean pairs have a third of one, and the disagreement a half.
    twice = {"cantelli_upper": 2, "c_bound_tandem_upper": 2}
    for classes, count, shares in ((2, 8, 3 + 2 / 3 + 1 / 2), (3, 6, 3 + 2 / 3)):
        ensemble = Ensemble.draw(rng, 20_000, classes=classes)
        test = ensemble.predictions[:2].repeat(SIZE // 2, 0), ensemble.labels
        comparison = jb.vote.compare(ensemble.statistics(), rho, delta=DELTA, test=test)
        exact = {
            name: ensemble.bound(name, rho, delta=DELTA * twice.get(name, 1) / shares)
            for name in comparison.certificates
        }
        assert len(exact) == count
        assert {name: c.value for name, c in comparison.certificates.items()} == pytest.approx(
            exact
        )
        assert comparison.certificate.value == pytest.approx(min(exact.values()))
        assert comparison.certificate.delta == DELTA
        assert sum(comparison.certificate.delta_spent.values()) == pytest.approx(DELTA)
        error = np.mean(test[0][0 if rho[: SIZE // 2].sum() > 0.5 else -1] != test[1])
        assert comparison.test_errors[comparison.best] == error
        assert str(comparison).count(f"{error:.4f}") == count


def test_the_events_of_any_comparison_add_up_to_delta_and_no_bound_has_less_than_its_share(rng):
    stats, vote = Ensemble.draw(rng, classes=2).statistics(), jb.vote
    bounds = [getattr(vote, name) for name in vote.__all__ if name.endswith("_upper")]
    bounds.append(functools.partial(vote.tandem_upper, xi=True))
    for _ in range(15):
        chosen = [bounds[i] for i in rng.choice(len(bounds), rng.integers(1, 5))]
        found = vote.compare(stats, np.full(SIZE, 1 / SIZE), delta=DELTA, bounds=chosen)
        events = {}
        for name, certificate in found.certificates.items():
            spent = {k: x for k, x in certificate.delta_spent.items() if k != "other_bounds"}
            assert sum(spent.values()) >= DELTA / len(chosen) * (1 - 1e-12)
            for event, share in spent.items():
                event = name if event == "bound" else event
                events[event] = max(events.get(event, 0), share)
        assert sum(events.values()) <= DELTA * (1 + 1e-12)


@pytest.mark.exhaustive
def test_a_bound_of_ones_own_is_marked(rng):
    stats = Ensemble.draw(rng).statistics()

    def own(stats, posterior, *, prior, delta):
        kl, n = posterior.kl(prior), stats.min_held_out
        return 2 * jb.pacbayes.kl_upper(stats.gibbs_risk(posterior), kl=kl, n=n, delta=delta)

    fit = jb.vote.minimize(stats, bound=own, delta=DELTA)
    built_in = jb.vote.minimize(stats, bound=jb.vote.first_order_upper, delta=DELTA)
    assert fit.certificate.method == "user-supplied, validity unchecked"
    assert fit.certificate.value == pytest.approx(built_in.certificate.value, rel=1e-5)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"stats": np.zeros((2, 2))}, "stats must come from vote.statistics"),
        ({"posterior": [0.5, 0.6]}, "posterior must be a Categorical or probabilities"),
        ({"posterior": [[0.5, 0.5]]}, "over the 2 voters"),
        ({"prior": [1.0]}, "prior must be over the 2 voters"),
        ({"delta": 1}, "delta must be strictly between"),
        ({"delta": [0.1, 0.1]}, "delta must be a single number"),
        ({"bound": "tandem"}, "bound must be a function"),
        ({"bound": jb.pacbayes.kl_upper}, "a bound on a vote"),
        (
            {"bound": functools.partial(jb.vote.tandem_upper, delta=0.5)},
            "leave prior and delta open",
        ),
        ({"bound": functools.partial(jb.vote.tandem_upper, form="pinsker")}, "form must be"),
        ({"bound": functools.partial(jb.vote.cantelli_upper, offset=0.7)}, "offset must be"),
        ({"bound": lambda *_, **__: np.nan}, "must return one number"),
    ],
    ids=lambda x: x if isinstance(x, str) else "",
)
def test_bad_input_is_named(change, message):
    good = {"stats": jb.vote.statistics([[0], [1]], [0]), "posterior": [0.5, 0.5], "delta": DELTA}
    with pytest.raises(ValueError, match=message):
        jb.vote.certify(**good | change)


@pytest.mark.parametrize("call", [jb.vote.certify, jb.vote.minimize, jb.vote.compare])
def test_no_certificate_is_made_under_jit(call):
    with pytest.raises(ValueError, match="cannot be made under jit"):
        jax.jit(functools.partial(call, delta=DELTA))(jb.vote.statistics([[0], [1]], [0]))
