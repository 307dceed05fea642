"""Every bound of the package, audited. Delta is large, so that a wrong constant would show."""

import inspect
from functools import partial

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import jaxbounds as jb
from jaxbounds import audit
from jaxbounds import concentration as c
from jaxbounds import pacbayes as pb
from jaxbounds import selection as s

pytestmark = pytest.mark.unoptimised

DELTA = 0.4
TERNARY, LIMITS = [-1, -0.2, 1], {"range": (-1, 1)}
# Three hypotheses on three kinds of example.
LOSSES = np.array([[0, 1, 1], [1, 0, 0.5], [0.2, 1, 0]])
PRIOR = np.array([0.5, 0.3, 0.2])
THRESHOLDS = np.tri(3, 2, -1)  # a class of VC dimension 1, whose labels are all 0


def posterior(samples):
    return pb.gibbs_posterior(samples.mean(-1), beta=30, prior=PRIOR)


def on_coins(bound, n=60, **options):
    return partial(bound, **options), {"n": n}


def on_ternary(bound, n=25, **options):
    return partial(bound, **options), {"n": n, "values": TERNARY}


def clipped(sequence):
    """Its first intervals are far wider than [0, 1], and would swamp the slack."""

    def from_samples(samples, *, delta):
        return tuple(jnp.clip(end, 0, 1) for end in sequence(samples, delta=delta))

    return on_coins(from_samples, n=16)


def on_parts(bound):
    def from_samples(samples, *, n, delta):
        parts = (jnp.maximum(sign * (samples - TERNARY[1]), 0).mean() for sign in (1, -1))
        return bound(*(0.999999 * x for x in parts), knots=TERNARY, n=n, delta=delta)

    return from_samples, {"n": 25, "values": TERNARY}


def on_class(bound, n=20, values=LOSSES, **options):
    return partial(bound, **options), {"n": n, "values": values}


def on_soft_selection(bound):
    def from_samples(samples, *, n, delta):
        weights = {"posterior": posterior(samples), "log_prior": np.log(PRIOR)}
        return bound(samples.mean(-1), n=n, delta=delta, **weights)

    return from_samples, {"n": 20, "values": LOSSES, "posterior": posterior}


def on_posterior(bound, n=80, summarise=lambda samples: samples.mean(-1), **options):
    def from_samples(samples, *, n, delta):
        rho = posterior(samples)
        kl = rho.kl(jb.Categorical.from_probs(PRIOR))
        return bound(rho.expect(summarise(samples)), kl=kl, n=n, delta=delta, **options)

    return from_samples, {"n": n, "values": LOSSES, "posterior": posterior}


SEGMENTS = {"summarise": partial(c.segment_means, knots=[0, 0.5, 1]), "knots": [0, 0.5, 1]}
OCCAM = partial(on_class, log_prior=np.log(PRIOR))
DESIGNS = {
    c: {
        "hoeffding": partial(on_ternary, **LIMITS),
        "kl": partial(on_ternary, **LIMITS),
        "kl_sequence": clipped,
        "binomial": on_coins,
        "gaffke": partial(on_ternary, **LIMITS),
        "chebyshev": partial(on_coins, variance=0.25),
        "cantelli": partial(on_coins, variance=0.25),
        "bernstein": partial(on_coins, variance=0.25),
        "split_kl": partial(on_ternary, knots=TERNARY),
        "ternary_split_kl": on_parts,
        "unexpected_bernstein": on_ternary,
        # The tighter form, whose coverage implies that of the other.
        "empirical_bernstein": partial(on_ternary, n=60, form="gao_zhou", **LIMITS),
        "empirical_bernstein_sequence": clipped,
        "paired_bernstein": partial(on_coins, n=16),
        "betting": partial(on_coins, n=10),
    },
    s: {
        "finite_class": partial(on_class, size=3),
        "occam_kl": OCCAM,
        "occam_hoeffding": OCCAM,
        "occam_fast_rate": partial(OCCAM, n=80),
        "occam_soft": on_soft_selection,
        "vc": partial(on_class, n=2000, values=THRESHOLDS, vc_dim=1),
    },
    pb: {
        **dict.fromkeys(["lambda", "pinsker", "quadratic"], on_posterior),
        "refined_pinsker": partial(on_posterior, n=120),
        **dict.fromkeys(["mcallester", "hoeffding", "catoni"], on_posterior),
        "kl": partial(on_posterior, xi=True),
        "split_kl": partial(on_posterior, **SEGMENTS),
        "unexpected_bernstein": partial(on_posterior, summarise=pb.moments),
        "empirical_bernstein": partial(on_posterior, summarise=pb.moments),
    },
}
# For each end, as a share of the range. Bounds that depend on the order get few samples.
MOST_SLACK = 0.25
ON_FEW_SAMPLES = {"kl": 0.3, "betting": 0.33, "paired_bernstein": 0.4, "empirical_bernstein": 0.45}
AUDITED_BELOW = {c: ["serfling"], s: ["margin"], pb: ["monte_carlo", "markov"]}


def bounds_of(module):
    """Every function with a delta whose name says that it is a bound, so none can be left out."""
    for name in module.__all__:
        family, _, kind = name.rpartition("_")
        is_bound = kind in ("upper", "lower", "interval", "sequence")
        is_bound = is_bound and "delta" in inspect.signature(getattr(module, name)).parameters
        if is_bound and family not in AUDITED_BELOW[module]:
            yield pytest.param(module, family, kind, id=f"{module.__name__}.{name}")


def slack_of_each_end(result, kind, values=(0, 1), **_):
    return result.slack / np.ptp(values) / (1 if kind in ("upper", "lower") else 2)


@pytest.mark.parametrize(("module", "family", "kind"), [x for m in DESIGNS for x in bounds_of(m)])
@pytest.mark.exhaustive
def test_exact_coverage(module, family, kind):
    name, designs = f"{family}_{kind}", DESIGNS[module]
    bound, setting = (designs.get(name) or designs[family])(getattr(module, name))
    side = "lower" if kind == "lower" else "upper"
    result = audit.exact(bound, delta=DELTA, side=side, **setting)
    assert result.failure <= DELTA
    most = ON_FEW_SAMPLES[family] if setting["n"] <= 16 else MOST_SLACK
    assert 0 < slack_of_each_end(result, kind, **setting) < most


@pytest.mark.parametrize("side", ["upper", "lower"])
@pytest.mark.parametrize(
    "setting",
    [{}, {"values": TERNARY}, {"values": LOSSES}, {"values": LOSSES, "posterior": posterior}],
    ids=["coins", "ternary", "class", "posterior"],
)
def test_a_vacuous_bound_would_have_too_much_slack(setting, side):
    values = np.asarray(setting.get("values", (0, 1)))
    end = values.max() if side == "upper" else values.min()

    def vacuous(samples):
        return jnp.full(() if "posterior" in setting else samples.shape[:-1], end, float)

    result = audit.exact(vacuous, n=20, delta=DELTA, side=side, **setting)
    most = MOST_SLACK if setting else max(ON_FEW_SAMPLES.values())
    assert slack_of_each_end(result, side, **setting) > most


@pytest.mark.parametrize(
    "interval",
    [
        c.empirical_bernstein_sequence,
        c.kl_sequence,
        c.betting_sequence,
        c.betting_interval,
    ],
)
@pytest.mark.exhaustive
def test_coverage_of_long_skewed_samples(interval):
    def draw(key, shape):
        return jax.random.uniform(key, shape) ** 9

    setting = {"truth": 0.1, "n": 64, "delta": DELTA, "num_trials": 1000}
    assert audit.simulate(jax.random.key(0), interval, draw, **setting).interval[1] <= DELTA


def test_coverage_without_replacement():
    def intervals(mean, *, n, delta):
        serfling = {"n": n, "population": 30, "delta": delta / 2}
        ends = [(c.serfling_lower(mean, **serfling), c.serfling_upper(mean, **serfling))]
        return ends + [f(mean, n=n, delta=delta) for f in (c.kl_interval, c.hoeffding_interval)]

    n, ones, count = np.ogrid[1:31, :31, :31]
    chances = stats.hypergeom.pmf(count, 30, ones, n)
    for lower, upper in intervals(np.minimum(count / n, 1), n=n, delta=DELTA):
        misses = (ones / 30 < np.asarray(lower)) | (ones / 30 > np.asarray(upper))
        assert 0 < (chances * misses).sum(-1).max() <= DELTA


@pytest.mark.exhaustive
def test_coverage_of_the_margin_bound():
    """A threshold on the line, fitted to x uniform on [−1, 1] whose label is its sign."""

    def excess(samples, *, n, delta):
        threshold, norm = samples.mean(), 4 / samples.std()
        scores, labels = norm * (samples - threshold), jnp.where(samples > 0, 1, -1)
        margin_risk = jb.learners.margin_loss(scores, labels).mean()
        bound = s.margin_upper(margin_risk, weight_norm=norm, radius=1, n=n, delta=delta)
        return bound - abs(threshold) / 2

    draw = partial(jax.random.uniform, minval=-1, maxval=1)
    setting = {"truth": 0, "n": 5000, "delta": DELTA, "num_trials": 50}
    result = audit.simulate(jax.random.key(0), excess, draw, **setting)
    assert result.interval[1] <= DELTA
    assert 0 < result.slack < 0.65  # a bound of 1 would have nearly 1


@pytest.mark.parametrize("side", ["upper", "lower"])
def test_coverage_over_the_sample_and_the_draws(side):
    """Two draws from a fixed posterior over a perfect and a useless hypothesis."""

    bound = getattr(pb, f"monte_carlo_{side}")

    def audited(num_draws):
        # A table, so that the bound is compiled once.
        table = bound(np.arange(3) / 2, kl=0, n=10**6, num_draws=num_draws, delta=DELTA).tolist()
        return audit.exact(lambda count: table[count], n=2, delta=DELTA, side=side)

    assert audited(2).failure <= DELTA
    assert audited(2 * 10**6).violated  # draws × examples


@pytest.mark.exhaustive
def test_markovs_step_turns_a_moment_into_a_valid_bound():
    def bound(mean, *, n, delta):
        budget = pb.markov_upper(jnp.log(jb.information.xi(n)), kl=0, delta=delta) / n
        return jb.kl_inverse_lower(mean, budget), jb.kl_inverse_upper(mean, budget)

    assert 0 < audit.exact(bound, n=10, delta=DELTA).failure <= DELTA


def test_tails_bound_the_binomial_law():
    n, radius = 40, np.linspace(0.01, 0.6, 60)
    for p in (0.05, 0.5):
        above = stats.binom.sf(np.ceil(n * (p + radius)) - 1, n, p)
        below = stats.binom.cdf(np.floor(n * (p - radius)), n, p)
        variance = {"variance": p * (1 - p), "n": n}
        second = {"moment": p**2 + p * (1 - p) / n, "order": 2}
        assert (above <= c.markov_tail(p + radius, moment=p)).all()
        assert (above <= c.markov_tail(p + radius, **second)).all()
        assert (np.maximum(above, below) <= c.cantelli_tail(radius, **variance)).all()
        assert (above + below <= c.chebyshev_tail(radius, **variance)).all()
        assert (above + below <= c.hoeffding_tail(radius, n=n, two_sided=True)).all()
