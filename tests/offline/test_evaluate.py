import contextlib
import warnings

import jax
import numpy as np
import pytest
from scipy import optimize, stats

from jaxbounds import Certificate, online
from jaxbounds.offline import Log, evaluate
from tests.offline.logs import fixed_log
from tests.optional import pd
from tests.oracles import within_delta

ROWS, MEANS = 400, np.array([0.7, 0.4, 0.1])
TARGET = np.array([0.1, 0.3, 0.6])


# From the Open Bandit Pipeline 0.5.7: IPS, SNIPS, IPS capped at 10, and the effective sample size.
@pytest.mark.parametrize(
    ("name", "policy", "expected"),
    [
        ("random_all", "uniform", (0.0038, 0.0038, 0.0038, 10000)),
        ("random_all", "linear", (0.003612345679, 0.003631444387, 0.003612345679, 7515.628529)),
        ("random_all", "first", (0, 0, 0, 122)),
        ("bts_all", "uniform", (0.002359639517, 0.002333713893, 0.002359639517, 340.3783411)),
        ("bts_all", "linear", (0.002669965373, 0.002695592384, 0.002669965373, 213.3585426)),
        ("bts_all", "first", (0, 0, 0, 48.1012799)),
        ("bts_women", "uniform", (0.007437577542, 0.002373046143, 0.004383669186, 2.077822692)),
        ("bts_women", "linear", (0.008352596889, 0.002990179900, 0.004727249988, 2.278217752)),
        ("bts_women", "first", (0, 0, 0, 10.17661162)),
    ],
)
def test_estimates_match_another_implementation(name, policy, expected, data_file):
    table = pd.read_csv(data_file(f"logs/obd_{name}.csv"))
    log = Log(actions=table.item_id, rewards=table.click, propensities=table.propensity_score)
    arms = np.arange(log.num_arms)
    shares = {"uniform": arms >= 0, "linear": arms + 1, "first": arms == 0}[policy]
    tiny = pytest.warns(UserWarning, match="effective sample size is only")
    with tiny if name == "bts_women" else contextlib.nullcontext():
        value, capped = (
            evaluate(log, shares / shares.sum(), delta=0.05, cap=x) for x in (None, 10)
        )
    found = value.ips, value.snips, capped.ips, value.effective_sample_size
    assert found == pytest.approx(expected, rel=1e-9)
    assert value.lower <= value.snips < value.upper < 1


def wealth_crossing(x, delta):
    t, level = np.arange(1, len(x) + 1), np.log(2 / delta)
    means = (0.5 + x.cumsum()) / (t + 1)
    variances = np.append(0.25, (0.25 + ((x - means) ** 2).cumsum()) / (t + 1))[:-1]
    stakes = np.sqrt(2 * level / (len(x) * variances))
    return optimize.brentq(
        lambda u: np.log1p(np.minimum(stakes, 0.5 / u) * (x - u)).sum() - level, 1e-9, 1, xtol=1e-16
    )


def test_the_ends_are_just_outside_where_the_wealth_crosses(rng, dtype):
    log = fixed_log(rng, MEANS, ROWS, [0.5, 0.3, 0.2])
    weights = TARGET[log.actions] / log.propensities
    value = evaluate(log, TARGET, delta=0.05)
    assert 0 < wealth_crossing(weights * log.rewards, 0.05) - value.lower < 1e-12
    assert 0 < value.upper - 1 + wealth_crossing(weights * (1 - log.rewards), 0.05) < 1e-12
    assert value.ips == pytest.approx(np.mean(weights * log.rewards))
    assert value.snips == pytest.approx(np.average(log.rewards, weights=weights))
    assert value.effective_sample_size == pytest.approx(weights.sum() ** 2 / (weights @ weights))
    for certificate, side in zip(value.certificates, ("lower", "upper"), strict=True):
        assert (certificate.side, certificate.value) == (side, getattr(value, side))
        assert Certificate.from_json(certificate.to_json()) == certificate
    assert str(value).startswith(f"Value in [{np.floor(value.lower * 1e4) / 1e4}")


def test_every_form_of_a_target_gives_one_result(rng):
    log = fixed_log(rng, MEANS, ROWS)
    per_row = rng.dirichlet([3, 3, 3], ROWS)
    for probs, plain in ((np.tile(TARGET, (ROWS, 1)), TARGET * 1.0005), (per_row, per_row)):
        logged = probs[np.arange(ROWS), log.actions]
        values = [evaluate(log, x, delta=0.1) for x in (probs, plain, logged, pd.Series(logged))]
        values.append(evaluate(log, logged_probs=logged, delta=0.1))
        figures = [(value.ips, value.lower, value.upper) for value in values]
        np.testing.assert_allclose(figures, figures[:1] * 5, rtol=1e-12)


def test_a_target_may_cover_arms_that_were_never_played(rng):
    whole = fixed_log(rng, MEANS, ROWS)
    log = Log(actions=whole.actions, rewards=whole.rewards, propensities=whole.propensities)
    with pytest.warns(UserWarning, match="weights average well below 1"):
        value = evaluate(log, [0.5, 0, 0, 0.5], delta=0.05)
    with pytest.raises(ValueError, match="could be over 400 arms or over as many rows"):
        evaluate(log, np.eye(ROWS)[0], delta=0.05)
    assert 0.2 < value.lower < 0.35
    assert 0.85 < value.upper < 1


def test_a_log_without_clicks_has_a_positive_upper_end(rng):
    value = evaluate(fixed_log(rng, [0, 0], ROWS), [0.5, 0.5], delta=0.05)
    assert value.ips == value.lower == 0
    assert 1 - 0.025 ** (1 / ROWS) < value.upper < 0.03


def test_a_target_that_never_agrees_is_vacuous(rng):
    with pytest.warns(UserWarning, match="effective sample size is only 0 of 400"):
        value = evaluate(fixed_log(rng, MEANS, ROWS, [0.5, 0.5, 0]), [0, 0, 1], delta=0.05)
    assert np.isnan(value.snips)
    assert all(certificate.vacuous for certificate in value.certificates)


def test_sorted_rows_and_impossible_propensities_are_noticed(rng):
    log = fixed_log(rng, MEANS, ROWS)
    columns = {name: getattr(log, name) for name in ("actions", "rewards", "propensities")}
    for name in ("actions", "rewards"):
        order = np.argsort(-columns[name], kind="stable")
        with pytest.raises(ValueError, match=f"sorted.* by its {name}"):
            evaluate(Log(**{key: x[order] for key, x in columns.items()}), TARGET, delta=1e-9)
    with pytest.raises(ValueError, match="expected at most 1"):
        evaluate(Log(**columns | {"propensities": log.propensities / 3}), TARGET, delta=0.05)
    short = Log(actions=[0, 1] * 20, rewards=[0.5] * 40, propensities=[3 / 7] * 40)
    with pytest.warns(UserWarning, match="propensities are probably wrong"):
        value = evaluate(short, [0.5, 0.5], delta=0.5)
    assert "cross" in value.certificates[0].note
    assert (value.lower, value.upper) == (0, 1)
    assert all(certificate.vacuous for certificate in value.certificates)


def adaptive_logs(policy):
    env = online.Bernoulli(rewards=MEANS)
    runs = online.simulate(jax.random.key(0), policy, env, horizon=ROWS, num_runs=600, log=True)
    columns = zip(*map(np.asarray, runs.log), strict=True)
    return [Log(actions=a, rewards=r, propensities=u, num_arms=3) for a, r, u in columns]


@pytest.mark.parametrize(
    ("make_logs", "cap", "width"),
    [
        (lambda rng: [fixed_log(rng, MEANS, ROWS) for _ in range(600)], None, 0.12),
        (
            lambda rng: [fixed_log(rng, MEANS, ROWS, [0.9, 0.098, 0.002]) for _ in range(600)],
            None,
            0.8,
        ),
        (lambda rng: adaptive_logs(online.Exp3()), None, 0.4),
        (lambda rng: adaptive_logs(online.Exp3()), 2, 0.75),
        (lambda rng: adaptive_logs(online.Thompson()), None, 0.85),
    ],
    ids=["uniform", "skewed", "Exp3", "Exp3-capped", "Thompson"],
)
@pytest.mark.exhaustive
def test_each_end_covers_the_value(make_logs, cap, width, rng, request):
    if request.node.callspec.id != "uniform":  # NumPy is far slower, so it is audited once
        request.getfixturevalue("compiled")
    with warnings.catch_warnings():
        warnings.filterwarnings(
            "ignore", "The effective sample size|The ends of|The weights average"
        )
        values = [evaluate(log, TARGET, delta=0.4, cap=cap) for log in make_logs(rng)]
    lower, upper = np.array([(value.lower, value.upper) for value in values]).T
    allowed = stats.binom.ppf(0.999, len(values), 0.2)
    assert (lower > TARGET @ MEANS).sum() <= allowed
    assert (upper < TARGET @ MEANS).sum() <= allowed
    assert np.median(upper - lower) < width


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"target_probs": None}, "exactly one of target_probs and logged_probs="),
        (
            {"target_probs": [0.5, 0.5]},
            "covers 2 arms, so actions must be below 2, but row 1 has 2",
        ),
        ({"target_probs": [0.2] * 5}, "must cover the log's 3 arms"),
        ({"target_probs": [0.5] * 3}, "the sum of target_probs"),
        ({"target_probs": [TARGET] * 3}, r"shape \[arms\], \[rows, arms\] or \[rows\]"),
        ({"target_probs": [0.5, 0.5, 0.5, 2]}, "row 3 has 2"),
        ({"target_probs": None, "logged_probs": [1, 1]}, "the log's 4 rows"),
        ({"delta": 1}, "delta must be"),
        ({"cap": 0}, "cap must be"),
        ({"log": [1, 2]}, "log must be a Log"),
        ({"log": Log(actions=[2], rewards=[1], propensities=[5e-324])}, "row 0 has 5e-324"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    log = Log(actions=[0, 2, 1, 1], rewards=[1, 0, 0, 1], propensities=[1 / 3] * 4, num_arms=3)
    with pytest.raises(ValueError, match=message):
        evaluate(**{"log": log, "target_probs": TARGET, "delta": 0.05} | arguments)


def uniform_log(rng):
    """Is sorted by arm and by reward, as an export may be."""
    actions = rng.integers(3, size=ROWS)
    rewards = rng.random(ROWS) < MEANS[actions]
    order = np.lexsort((rewards, actions))
    return Log(actions=actions[order], rewards=rewards[order], propensities=np.full(ROWS, 1 / 3))


def test_one_arm_of_a_uniform_log_gets_the_exact_binomial_interval(rng):
    log = uniform_log(rng)
    value, rewards = (
        evaluate(log, [0, 1, 0], delta=0.1, logging="uniform"),
        log.rewards[log.actions == 1],
    )
    exact = stats.binomtest(int(rewards.sum()), len(rewards)).proportion_ci(0.9)
    assert (value.lower, value.upper) == pytest.approx(exact)
    with pytest.raises(ValueError, match="needs a uniform log"):
        evaluate(
            Log(actions=[0, 1], rewards=[0, 1], propensities=[0.9, 0.1]),
            [1, 0],
            delta=0.1,
            logging="uniform",
        )


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:The two ends cross")
@pytest.mark.parametrize(("logging", "target"), [("iid", TARGET), ("uniform", [0, 1, 0])])
def test_independent_rows_are_covered_in_any_order(logging, target, rng):
    values = [evaluate(uniform_log(rng), target, delta=0.4, logging=logging) for _ in range(100)]
    failures = [not x.lower <= MEANS @ target <= x.upper for x in values]
    assert any(failures)
    assert within_delta(failures, 0.4)
