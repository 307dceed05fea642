import functools
import itertools
from types import SimpleNamespace

import jax
import numpy as np
import pytest
from scipy import optimize, special, stats

import jaxbounds as jb
from jaxbounds._runtime.devices import Devices
from jaxbounds.pacbayes import _excess, _terms
from jaxbounds.pacbayes._recursion import BaseRecursion
from jaxbounds.pacbayes._schedule import Schedule
from tests.oracles import scipy_kl_upper, scipy_pac_bayes_kl

pytestmark = pytest.mark.unoptimised

KEY = jax.random.key(0)
M = 40  # one size, so that the searches compile once
recursive = jb.pacbayes.recursive


def table(rng, n=400, risks=None):
    risks = np.linspace(0.2, 0.6, M) if risks is None else risks
    return rng.random((M, n)) < risks[:, None]


def weights(posterior):
    return special.softmax(np.where(posterior.support, np.float64(posterior.logits), -np.inf))


class Recorded(BaseRecursion):
    """Replays losses whose segment means are those of the reference values."""

    def __init__(self, schedule, draws):
        super().__init__(None, schedule, Devices.read(None), None, {})
        self.draws = draws

    def _read(self, chunk):
        return chunk, chunk

    def _summarise_examples(self, chunk):
        return "loss", np.zeros(chunk)

    def _train(self, stage, chunk, checkpoint):
        return stage

    def _evaluate(self):
        errors, results = list(range(20)), []
        for stage, (kept, kl) in enumerate([(20, 500), (10, 100), (8, 30), (7, 10)]):
            errors = errors[:kept] + [20 + 3 * stage + i for i in range(3 * (stage > 0))]
            n = self._schedule.validation_size(stage)
            values = np.isin(np.arange(n) % 100, errors).astype(float)
            results.append((_excess.Losses(values, 0, n if self.draws else None), kl))
        return results


@pytest.mark.parametrize(
    ("grid", "draws", "bounds"),
    [
        (None, 0, [0.2554419290496691, 0.18474163374288533, 0.152824967327580, 0.13438698316386]),
        ([0.5] * 9, 0, [0.2554419290496691, 0.185010936697483, 0.153363624445424, 0.1352988864666]),
        (None, 0.01, [0.2616144554815269, 0.194714112419222, 0.164230444113374, 0.14756556120595]),
    ],
)
def test_reference_values(grid, draws, bounds, monkeypatch):
    sizes, delta = [7500, 7500, 15000, 30000], 0.025 + draws
    monkeypatch.setattr(_terms, "DEFAULT_SHARE", 0.01 / 0.035)
    recursion = Recorded(Schedule.read(sizes, delta, 0.5, grid, (0, 1)), draws)
    for size in sizes:
        recursion.update(size)
    stages = recursion.certify().stages
    assert stages[2].segment_means == pytest.approx([0.95, 0.11, 0.03])
    assert [stage.bound for stage in stages] == pytest.approx(bounds, abs=1e-12)
    for earlier, stage in itertools.pairwise(stages):
        assert stage.bound == pytest.approx(stage.excess + earlier.bound / 2, abs=1e-15)


def oracle_bounds(fit, losses, prior, delta, num_events):
    """Enumerates every pair of hypotheses, and compares their excess loss with the knots."""
    count, bounds = len(fit.stages), []
    for t, stage in enumerate(fit.stages):
        unseen = losses[:, np.concatenate([s.rows for s in fit.stages[t:]])].astype(float)
        rho, n = weights(stage.posterior), unseen.shape[1]
        kl = special.rel_entr(rho, prior).sum()
        if t == 0:
            bounds.append(scipy_pac_bayes_kl(rho @ unseen.mean(1), kl, n, delta / count))
        else:
            excess, gamma = unseen[:, None] - unseen[None] / 2, stage.gamma
            means = [rho @ (excess >= knot).mean(-1) @ prior for knot in (0, 0.5, 1)]
            budget = (kl + np.log(2 * count * num_events[t - 1] * np.sqrt(n) / delta)) / n
            uppers = [scipy_kl_upper(min(mean, 1), budget) for mean in means]
            bounds.append(np.dot([gamma, 1 - gamma, gamma], uppers) + gamma * (bounds[-1] - 1))
        prior = rho
    return bounds


@pytest.mark.parametrize(
    ("options", "num_events"),
    [
        ({}, [3, 3, 3]),
        ({"gamma": 0.5, "training_size": "chunk"}, [3, 3, 3]),
        ({"gamma": [0.25, 1, 0]}, [3, 2, 1]),  # a segment of no weight costs nothing
        ({"gamma": 0.5, "gamma_grid": [0.3, 0.1, 0.9]}, [9, 9, 9]),
    ],
    ids=str,
)
@pytest.mark.exhaustive
def test_every_stage_matches_an_enumeration(options, num_events, rng):
    losses, prior = table(rng), rng.dirichlet(np.ones(M))
    fit = recursive(KEY, losses, num_stages=4, delta=0.05, prior=prior, **options)
    grid = options.get("gamma_grid", [0])
    truth = oracle_bounds(fit, losses, prior, 0.05, num_events)
    margins = np.subtract([stage.bound for stage in fit.stages], truth)
    assert ((margins >= 0) & (margins < 1e-8)).all()
    assert [(len(s.rows), s.n) for s in fit.stages] == [
        (50, 400),
        (50, 350),
        (100, 300),
        (200, 200),
    ]
    assert sorted(np.concatenate([s.rows for s in fit.stages])) == list(range(400))
    assert (fit.certificate.value, fit.certificate.n) == (fit.stages[-1].bound, 400)
    assert sum(fit.certificate.delta_spent.values()) == pytest.approx(0.05)
    assert jb.Certificate.from_json(fit.certificate.to_json()) == fit.certificate
    if "gamma" in options:
        wanted = 0.1 if len(grid) > 1 else options["gamma"]
        assert [s.gamma for s in fit.stages[1:]] == np.broadcast_to(wanted, 3).tolist()


@pytest.mark.exhaustive
def test_the_free_gamma_keeps_a_better_earlier_bound():
    """With one hypothesis and a short last chunk, γ = 1 adds only the slack of two rare events."""
    losses = np.tile(np.arange(10_000) % 2, (M, 1))
    fits = [recursive(KEY, losses, sizes=[9000, 1000], delta=0.05, gamma=g) for g in (None, 0, 0.5)]
    assert fits[0].stages[-1].gamma == 1
    assert fits[0].certificate.value < fits[2].certificate.value < fits[1].certificate.value


def test_a_stage_minimises_its_excess_bound_on_its_own_chunk(rng):
    losses = table(rng)
    first, second = recursive(KEY, losses, sizes=[100, 300], delta=0.05, gamma=0.5).stages
    prior, chunk = weights(first.posterior), losses[:, second.rows]
    segments = [x.mean(1) for x in (1 - ~chunk * (prior @ chunk), chunk, chunk * (prior @ ~chunk))]

    def excess(logits):
        rho = special.softmax(logits)
        budget = (special.rel_entr(rho, prior).sum() + np.log(12 * np.sqrt(300) / 0.05)) / 300
        return sum(scipy_kl_upper(rho @ x, budget) for x in segments) / 2 - 0.5

    best = optimize.minimize(lambda tilt: excess(np.log(prior) - tilt @ segments), [10, 10, 10])
    assert second.excess <= best.fun + 1e-5


def test_a_stage_can_train_for_the_size_of_its_own_chunk(rng):
    losses = table(rng)
    for size, n in ("validation", 400), ("chunk", 100):
        first = recursive(KEY, losses, sizes=[100, 300], delta=0.05, training_size=size).stages[0]
        alone = jb.pacbayes.optimal_posterior(losses[:, first.rows].mean(1), n=n, delta=0.025)
        np.testing.assert_allclose(weights(first.posterior), 0.99 * weights(alone) + 0.01 / M, 1e-4)
        assert first.n == 400


def test_gamma_is_learnt_from_the_earlier_chunks_alone(rng):
    losses, seen = table(rng), []

    def rule(posterior, chunks):
        seen.append((posterior, np.hstack(chunks)))
        gamma = 1 - weights(posterior) @ chunks[-1].mean(1)
        chunks[0][:] = 0  # which must not reach the certificate
        return gamma

    fit = recursive(KEY, losses, num_stages=3, delta=0.05, gamma=rule)
    for t, (posterior, chunks) in enumerate(seen):
        assert posterior is fit.stages[t].posterior
        rows = np.concatenate([stage.rows for stage in fit.stages[: t + 1]])
        np.testing.assert_array_equal(chunks, losses[:, rows])
    gammas = [stage.gamma for stage in fit.stages[1:]]
    assert len(seen) == len(set(gammas)) == 2
    fixed = recursive(KEY, losses, num_stages=3, delta=0.05, gamma=gammas)
    assert [stage.bound for stage in fit.stages] == [stage.bound for stage in fixed.stages]


def catoni(excess, rho, kl, n, delta, gamma):
    """Bounds the three segments, of which only the loss itself is paid for at γ = 0."""
    uppers = [
        -np.expm1(-(rho @ segment) - (kl + np.log((3 if gamma else 1) / delta)) / n) / -np.expm1(-1)
        for segment in excess.segments
    ]
    return np.dot([gamma, 1 - gamma, gamma], np.minimum(uppers, 1)) - gamma


def unexpected_bernstein(excess, rho, kl, n, delta, gamma, lam=0.4):
    cost = (-lam - np.log1p(-lam)) / lam
    means = rho @ (excess.whole + cost * excess.whole**2).mean(1)
    return means + (kl + np.log(1 / delta)) / (lam * n)


def split_kl(excess, rho, kl, n, delta, gamma):
    knots = np.unique([-gamma, 0, 1 - gamma, 1])
    total = knots[0]
    for low, high in itertools.pairwise(knots):
        mean = rho @ np.clip((excess.whole - low) / (high - low), 0, 1).mean(1)
        total += (high - low) * scipy_pac_bayes_kl(min(mean, 1), kl, n, delta / (len(knots) - 1))
    return total


def empirical_bernstein(excess, rho, kl, n, delta, gamma):
    moments = {"risk": rho @ excess.whole.mean(1), "variance": rho @ excess.whole.var(1, ddof=1)}
    setting = {"kl": kl, "n": n, "delta": delta, "bound": BOUNDS[empirical_bernstein]}
    return jb.pacbayes.certify_terms(moments, range=(-gamma, 1), **setting).value


BOUNDS = {
    catoni: functools.partial(jb.pacbayes.catoni_upper, c=1),
    unexpected_bernstein: functools.partial(jb.pacbayes.unexpected_bernstein_upper, lam=0.4),
    split_kl: functools.partial(jb.pacbayes.split_kl_upper, knots=[0, 1]),
    empirical_bernstein: jb.pacbayes.empirical_bernstein_upper,
}


def bounds_by(oracle, fit, losses, delta, grid_size=1):
    prior, bounds = np.full(M, 1 / M), [0]
    for t, stage in enumerate(fit.stages):
        unseen = losses[:, np.concatenate([s.rows for s in fit.stages[t:]])].astype(float)
        rho, earlier = weights(stage.posterior), prior @ unseen
        parts = 1 - (1 - unseen) * earlier, unseen, unseen * (1 - earlier)
        excess = SimpleNamespace(whole=unseen - stage.gamma * earlier, segments=np.mean(parts, -1))
        share = delta / len(fit.stages) / (grid_size if t else 1)
        kl = special.rel_entr(rho, prior).sum()
        value = oracle(excess, rho, kl, unseen.shape[1], share, stage.gamma)
        prior, bounds = rho, [*bounds, value + stage.gamma * bounds[-1]]
    return bounds[1:]


@pytest.mark.parametrize("oracle", BOUNDS)
@pytest.mark.exhaustive
def test_the_stages_take_any_bound(oracle, rng):
    losses, grid = table(rng, 2000), [0.5, 0.25]
    options = {"gamma": 0.5, "gamma_grid": grid, "bound": BOUNDS[oracle], "range": (0, 1)}
    fit = recursive(KEY, losses, num_stages=3, delta=0.05, **options)
    margins = [stage.bound for stage in fit.stages] - np.array(
        bounds_by(oracle, fit, losses, 0.05, 2)
    )
    assert ((margins >= 0) & (margins < 1e-8)).all()
    assert 0.2 < fit.certificate.value < 0.33
    assert fit.stages[-1].empirical_risk == pytest.approx(0.2, abs=0.04)
    assert fit.certificate.method.endswith(f"3 stages of {jb.extend.Bound.of(BOUNDS[oracle]).name}")


def test_a_loss_needs_no_lower_limit(rng):
    losses, bound = (
        1 - rng.exponential(np.linspace(1, 0.5, M)[:, None], (M, 2000)),
        BOUNDS[unexpected_bernstein],
    )
    fit = recursive(KEY, losses, num_stages=2, delta=0.05, bound=bound)
    assert (
        0 <= fit.certificate.value - bounds_by(unexpected_bernstein, fit, losses, 0.05)[-1] < 1e-8
    )
    assert fit.certificate.range == (-np.inf, 1)
    assert 0 < fit.certificate.value < 0.4
    with pytest.raises(ValueError, match="losses must be within range"):
        recursive(KEY, losses + 0.5, delta=0.05, bound=bound)


def test_one_stage_pays_once_for_the_rounding_of_its_losses(rng):
    losses, error = np.float16(table(rng)), np.finfo(np.float16).eps
    (stage,) = recursive(KEY, losses, num_stages=1, delta=0.05).stages
    exact = scipy_pac_bayes_kl(stage.empirical_risk + float(error), stage.kl, 400, 0.05)
    assert stage.bound == pytest.approx(exact, abs=1e-9)


def test_a_stage_may_train_for_more_segments_than_it_is_certified_with(rng):
    fit = recursive(KEY, table(rng), num_stages=2, delta=0.9, gamma=0.5, gamma_grid=[0])
    assert 0.15 < fit.certificate.value < 0.4


def test_a_checkpoint_knows_the_bound_and_a_refused_chunk_keeps_its_gamma(rng, tmp_path):
    def start(lam):
        bound = functools.partial(jb.pacbayes.lambda_upper, lam=lam)
        options = {"gamma": lambda *_: gammas.pop(), "bound": bound, "checkpoint": tmp_path / "x"}
        return jb.pacbayes.Recursion(np.full(M, 1 / M), sizes=[200, 200], delta=0.05, **options)

    gammas, recursion = [0.25, 0.5], start(0.5)
    recursion.update(table(rng, 200))
    with pytest.raises(ValueError, match="must have the 200 examples"):
        recursion.update(table(rng, 199))
    recursion.update(table(rng, 200))
    assert recursion.certify().stages[1].gamma == 0.5
    with pytest.raises(ValueError, match=r"checkpoint of another job.* bound"):
        start(0.01)


def test_a_bound_of_ones_own_is_marked(rng):
    def own(risk, *, kl, n, delta):
        return risk + ((kl + jax.numpy.log(2 * n**0.5 / delta)) / (2 * n)) ** 0.5

    losses = table(rng)
    ours, theirs = (
        recursive(KEY, losses, num_stages=1, delta=0.05, bound=bound).certificate
        for bound in (own, jb.pacbayes.pinsker_upper)
    )
    assert ours.method == "Recursive PAC-Bayes in 1 stage: user-supplied, validity unchecked"
    assert ours.value == pytest.approx(theirs.value, rel=1e-5)


def test_the_best_hypothesis_recovers_from_an_unlucky_first_chunk(rng):
    recursion = jb.pacbayes.Recursion(jb.Categorical.uniform(M), sizes=[20, 2000], delta=0.05)
    recursion.update(np.sort(table(rng, 20), axis=0)[::-1])  # the best make all of the errors
    recursion.update(table(rng, 2000))
    assert recursion.certify().certificate.value < 0.28


def test_a_range_rescales_everything(rng):
    losses = rng.random((M, 400)) * np.linspace(0.3, 1, M)[:, None]
    unit = recursive(KEY, losses, num_stages=3, delta=0.05, gamma=0.5)
    wide = recursive(KEY, 4 * losses - 1, num_stages=3, delta=0.05, gamma=0.5, range=(-1, 3))
    assert wide.certificate.value == pytest.approx(4 * unit.certificate.value - 1, abs=1e-6)
    assert wide.stages[2].bound == pytest.approx(wide.stages[2].excess + wide.stages[1].bound / 2)
    assert 0.15 < unit.certificate.value < 0.5


def test_a_later_chunk_leaves_earlier_posteriors_unchanged(rng):
    losses = table(rng)
    before = recursive(KEY, losses, num_stages=4, delta=0.05, gamma=0.5).stages
    losses[:, before[2].rows] = losses[::-1, before[2].rows]
    after = recursive(KEY, losses, num_stages=4, delta=0.05, gamma=0.5).stages
    pairs = zip(before, after, strict=True)
    same = [np.array_equal(a.posterior.logits, b.posterior.logits) for a, b in pairs]
    assert same == [True, True, False, False]


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"gamma": 0.5},
        {"gamma": 0},
        {
            "gamma": lambda posterior, chunks: weights(posterior) @ chunks[-1].mean(1),
            "bound": jb.pacbayes.unexpected_bernstein_upper,
            "range": (0, 1),
        },
    ],
    ids=["free", "half", "zero", "learnt, with Bernstein"],
)
@pytest.mark.exhaustive
@pytest.mark.usefixtures("compiled")
def test_coverage_where_every_lead_is_luck(options, rng):
    """All risks are ½. The measured risk of the posteriors is lower, and the bounds are not."""
    tables = (table(rng, 64, np.full(M, 0.5)) for _ in range(60))
    fits = [recursive(KEY, x, num_stages=3, delta=0.2, **options) for x in tables]
    failures = sum(any(stage.bound < 0.5 for stage in fit.stages) for fit in fits)
    assert stats.binomtest(failures, 60, 0.2, "greater").pvalue > 0.01
    assert np.mean([fit.stages[-1].empirical_risk for fit in fits]) < 0.49


def test_sorted_data_is_shuffled(rng):
    losses = np.tile(np.arange(400) < 200, (M, 1))  # unshuffled, the last chunk has no error
    assert recursive(KEY, losses, num_stages=4, delta=0.05).certificate.value > 0.5


def test_chunks_in_turn_give_the_same_fit_and_survive_mistakes(rng):
    losses = table(rng)
    whole = recursive(KEY, losses, sizes=[100, 300], delta=0.05)
    first, second = (losses[:, stage.rows] for stage in whole.stages)
    recursion = jb.pacbayes.Recursion(jb.Categorical.uniform(M), sizes=[100, 300], delta=0.05)
    recursion.update(first)
    first[:] = False  # the caller reuses their buffer
    for chunk, message in [
        (second[:, :299], "chunk 2 must have the 300 examples that sizes declared, but has 299"),
        (second[1:], "a row for each of the prior's 40 hypotheses"),
        (second * np.nan, r"chunk\[0, 0\] is nan"),
    ]:
        with pytest.raises(ValueError, match=message):
            recursion.update(chunk)
    with pytest.raises(ValueError, match="needs all 2 chunks"):
        recursion.certify()
    recursion.update(second)
    with pytest.raises(ValueError, match="all of them have been given"):
        recursion.update(second)
    assert recursion.certify().certificate == whole.certificate
    assert recursion.certify().stages[1].rows.tolist() == list(range(100, 400))


def test_the_table_rounds_its_bounds_up(rng):
    fit = recursive(KEY, table(rng), delta=0.05)
    header, *rows, sentence = str(fit).splitlines()
    assert header.split() == ["stage", "chunk", "n", "risk", "KL", "gamma", "E_t", "B_t"]
    for row, stage in zip(rows, fit.stages, strict=True):
        assert 0 <= float(row.split()[-1]) - stage.bound < 1e-4
    assert (len(rows), sentence) == (5, str(fit.certificate))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"num_stages": 10}, "num_stages must be at most 9 for 400 examples"),
        ({"num_stages": 0}, "num_stages must be a whole number at least 1"),
        ({"sizes": [100, 200]}, "add up to the 400 examples"),
        ({"sizes": [0, 400]}, r"sizes\[0\] is 0"),
        ({"sizes": [200, 200], "num_stages": 3}, "num_stages must be 2"),
        ({"gamma": 1.5}, r"gamma must be in \[0, 1\]"),
        ({"gamma": [0.5] * 3, "num_stages": 3}, "one for each of the 2 stages after the first"),
        ({"gamma": lambda *_: 2}, r"gamma of stage 2 must be in \[0, 1\], but is 2"),
        ({"bound": jb.pacbayes.kl_lower}, "must be an upper bound"),
        ({"bound": jb.vote.tandem_upper}, "must be a PAC-Bayes bound"),
        ({"bound": jb.pacbayes.split_kl_upper}, "needs knots"),
        ({"bound": jb.pacbayes.unexpected_bernstein_upper, "gamma": 0.5}, "no lower limit"),
        ({"bound": BOUNDS[empirical_bernstein], "sizes": [399, 1]}, "n must be .* at least 2"),
        ({"bound": BOUNDS[unexpected_bernstein], "range": (-4, 1), "gamma": 0.5}, "lam must be"),
        ({"training_size": 100}, "training_size must be 'validation' or 'chunk'"),
        ({"gamma_grid": []}, "gamma_grid must have 1 or more"),
        ({"range": (0, 0.5)}, "losses must be within range"),
        ({"prior": [0.5, 0.5]}, "prior must be over the 40 hypotheses"),
        ({"delta": 1}, "delta must be strictly between"),
    ],
)
def test_bad_input(options, message, rng):
    with pytest.raises(ValueError, match=message):
        recursive(KEY, table(rng), **{"delta": 0.05} | options)


def test_no_certificate_is_made_under_jit(rng):
    with pytest.raises(ValueError, match="cannot be made under jit"):
        jax.jit(lambda x: recursive(KEY, x, delta=0.05))(table(rng))
