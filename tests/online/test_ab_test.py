import math
from pathlib import Path

import numpy as np
import pytest
from scipy import optimize

from jaxbounds import Certificate
from jaxbounds.online import ABTest
from tests.optional import pd
from tests.oracles import within_delta

SAMPLES = Path(__file__).parents[1] / "samples"


def lower_end(differences, delta, planned, every_prefix=True):
    """Follows the definition, one pair and one stake at a time."""
    level, multiples = math.log(2 / delta), 2.0 ** np.arange(-9, 7)
    wealth, staked = multiples / (1 + multiples**2), 0
    wealth, total, squares, best = wealth / wealth.sum(), 0, 0.5, -1
    for t, x in enumerate(differences, 1):
        guess = total / t
        stakes = multiples * math.sqrt(2 * level * t / (planned * squares))
        stakes = np.minimum(stakes, 0.9 / (1 + abs(guess)))
        wealth, staked = (
            wealth * (1 + stakes * (x - guess)) * np.exp(stakes * guess),
            staked + stakes,
        )
        total, squares = total + x, squares + (x - guess) ** 2

        def surplus(mean, wealth=wealth, staked=staked):
            return math.log(wealth @ np.exp(-staked * mean)) - level

        end = optimize.brentq(surplus, -1, 1) if surplus(-1) > 0 else -1
        best = max(best, end)
    return best if every_prefix else end


def pair_rows(is_b, outcomes, block_sizes):
    """Deals each block's rows, in the order of their random keys, to its pairs."""
    keys = np.random.default_rng(0x8C3F_51D7_2A96_E04B_B7E1_5162_8AED_2A6A).random(len(is_b))
    differences, start = [], 0
    for size in block_sizes:
        rows = sorted(range(start, start + size), key=keys.__getitem__)
        a, b = ([outcomes[row] for row in rows if is_b[row] == arm] for arm in (False, True))
        count, start = min(len(a), len(b)), start + size
        differences += [np.mean(b[i::count]) - np.mean(a[i::count]) for i in range(count)]
    return np.array(differences)


def update_in_periods(test, is_b, outcomes, period):
    for start in range(0, len(is_b), period):
        arms, values = is_b[start : start + period], outcomes[start : start + period]
        test = test.update(a=values[~arms], b=values[arms])
    return test


def has_missed(test, difference):
    """The last interval is the intersection of all, so this stands for constant peeking."""
    return bool(test.certificates[0].note) or not test.lower <= difference <= test.upper


def test_the_ends_are_just_outside_where_the_wealth_crosses(rng):
    a, b = rng.uniform(1, 4, 300), rng.uniform(2, 5, 300)
    test = ABTest(delta=0.1, range=(1, 5), planned_pairs=200).update(a=a, b=b)
    differences = pair_rows(np.arange(600) >= 300, np.r_[a, b], [600]) / 4
    assert 0 < 4 * lower_end(differences, 0.1, 200, every_prefix=False) - test.lower < 1e-4
    assert 0 < 4 * lower_end(-differences, 0.1, 200, every_prefix=False) + test.upper < 1e-4
    assert (test.verdict, test.estimate) == ("b", pytest.approx((b - a).mean()))
    assert str(test).endswith("B has the higher mean.")
    assert all(Certificate.from_json(x.to_json()) == x for x in test.certificates)


def test_update_rows_matches_definition(rng):
    is_b, sizes = rng.random(900) < 0.3, []
    outcomes = rng.random(900) / 2 + 0.2 * is_b
    while sum(sizes) + (size := np.clip(sum(sizes) // 4, 4, 100)) <= 900:
        sizes.append(size)
    differences = pair_rows(is_b, outcomes, sizes)
    test = ABTest(delta=0.1, planned_pairs=200, ratio=(7, 3)).update_rows(is_b, outcomes)
    assert 0 < lower_end(differences, 0.1, 200) - test.lower < 1e-4
    assert 0 < lower_end(-differences, 0.1, 200) + test.upper < 1e-4
    assert (test.num_pairs, sum(test.num_waiting)) == (len(differences), 900 - sum(sizes))
    assert test.estimate == pytest.approx(differences.mean())


def test_update_rows_is_independent_of_call_boundaries(rng):
    arms, outcomes = rng.choice(["A", "B"], 39_000, p=[0.75, 0.25]), rng.random(39_000)
    start = test = ABTest(delta=0.05, ratio=(75, 25))
    whole = start.update_rows(arms, outcomes)
    for rows in np.split(np.arange(39_000), [0, 1, 5, 7, 20_000]):
        test = test.update_rows(arms[rows], outcomes[rows])
    assert (test.lower, test.upper) == pytest.approx((whole.lower, whole.upper), abs=1e-9)
    assert (test.num_rows, test.num_waiting) == (39_000, whole.num_waiting)
    assert (start.num_pairs, start.lower, start.upper, start.verdict) == (0, -1, 1, None)


def test_update_accepts_arms_separately_and_single_outcomes(rng):
    (a, b), start = rng.random((2, 500)), ABTest(delta=0.05)
    waiting = start.update(a=a[:499]).update(a=a[499])
    assert waiting.num_waiting == (500, 0)
    assert str(waiting.update(b=b)) == str(start.update(a=a, b=b))
    is_b, test = rng.random(500) < 0.5, start
    for arm, outcome in zip(is_b, a, strict=True):
        test = test.update(b=outcome) if arm else test.update(a=outcome)
    assert test.estimate == pytest.approx(start.update_rows(is_b, a).estimate)


def test_update_skips_period_without_one_arm():
    test = ABTest(delta=0.05, ratio=None).update(a=np.zeros(900), b=[])
    test = test.update(a=np.ones(900), b=np.ones(900))
    assert (test.estimate, test.certificates[0].n, test.num_rows) == (0, 1800, 2700)


TIME = np.linspace(0, 1, 4000)
SCENARIOS = {  # B's probability, the common mean, and the declared split
    "drift": (0.1, 0.1 + 0.5 * TIME, (9, 1)),
    "step": (0.5, np.where(TIME < 0.5, 0.02, 0.85), (1, 1)),
    "cycle": (0.25, 0.45 + 0.4 * np.sign(np.sin(300 * TIME)), (3, 1)),
    "ramp": (np.repeat([0.1, 0.2, 0.3, 0.5], 1000), 0.1 + 0.5 * TIME, None),
    "reversal": (np.where(TIME < 0.5, 0.2, 0.8), np.where(TIME < 0.5, 0.1, 0.6), None),
}


@pytest.mark.parametrize("difference", [0, 0.1])
@pytest.mark.parametrize("scenario", SCENARIOS)
def test_updates_cover_difference_under_drift(scenario, difference, rng):
    probability, means, ratio = SCENARIOS[scenario]
    start, misses = ABTest(delta=0.1, planned_pairs=1000, ratio=ratio), []
    for _ in range(40):
        is_b = rng.random(len(TIME)) < probability
        outcomes = rng.random(len(TIME)) < means + difference * is_b
        tests = start.update_rows(is_b, outcomes), update_in_periods(start, is_b, outcomes, 1000)
        misses.append([has_missed(test, difference) for test in tests])
    assert all(within_delta(column, 0.1) for column in np.transpose(misses))


def test_update_covers_difference_when_rerun_on_growing_arrays(rng):
    start, misses = ABTest(delta=0.1, planned_pairs=300), []
    for _ in range(40):
        is_b, outcomes = rng.random((2, 2000)) < [np.full(2000, 0.5), np.repeat([0.02, 0.9], 1000)]
        sizes = range(200, 2001, 200)
        tests = (update_in_periods(start, is_b[:n], outcomes[:n], n) for n in sizes)
        misses.append(any(has_missed(test, 0) for test in tests))
    assert within_delta(misses, 0.1)


def test_updates_reject_split_that_contradicts_ratio(rng):
    a, b, start = rng.random(900), rng.random(100), ABTest(delta=0.05)
    with pytest.raises(ValueError, match=r"900 of 'A' and 100 of 'B'.* split 1:1.*ratio=None"):
        start.update(a=a, b=b)
    with pytest.raises(ValueError, match="900 of 'A' and 0 of 'B'"):
        start.update_rows(np.arange(1800) >= 900, rng.random(1800))
    ramped = start.with_ratio((9, 1)).update(a=a, b=b).with_ratio((1, 1)).update(a=a, b=a)
    assert ramped.num_pairs == 1000
    with pytest.raises(ValueError, match="split 1:1"):
        ramped.update(a=a, b=b)


def test_update_rows_skips_seen_ids(rng, tmp_path):
    frame = pd.DataFrame({"arm": rng.integers(2, size=600), "outcome": rng.random(600)})
    start, first, second = ABTest(delta=0.05), frame[:400], frame[150:]
    start.update_rows(first.arm, first.outcome, ids=first.index).save(tmp_path / "state")
    test = ABTest.load(tmp_path / "state")
    test = test.update_rows(second.arm, second.outcome, ids=[f"{x:.1f}" for x in second.index])
    assert str(test) == str(start.update_rows(frame.arm, frame.outcome))
    with pytest.raises(ValueError, match="added before with another arm or outcome, first '7'"):
        test.update_rows([frame.arm[7]], [1], ids=[7])
    with pytest.raises(ValueError, match="order"):
        start.update_rows(frame.arm, frame.outcome[::-1])


@pytest.mark.parametrize(
    ("arms", "outcomes", "ids", "message"),
    [
        (["A", "C"], [0, 1], None, r"arms\[1\] is 'C'; expected 'A' or 'B'"),
        ([0, 2], [0, 1], None, r"arms\[1\] is 2; expected 0 or 1"),
        ([0, 1], [0], None, "outcomes has 1 values; expected 2"),
        ([0, 1], [0, 1], [5], "ids has 1 values; expected 2"),
        ([0, 1], [0, 1], ["u", "u"], "repeat an ID, first 'u'"),
        ([0, 1], [0, 1], [3, None], "ID at index 1 is missing"),
        ([0, 1] * 100, [1] * 40 + [0] * 160, None, "outcomes of 'A' are sorted"),
    ],
)
def test_update_rows_rejects_invalid_input(arms, outcomes, ids, message):
    with pytest.raises(ValueError, match=message):
        ABTest(delta=0.05).update_rows(arms, outcomes, ids=ids)


@pytest.mark.parametrize("rates", [(0.5, 0.5), (0.02, 0.1), (0.99, 0.03)])
def test_no_look_misses_the_difference_more_often_than_delta(rates, rng):
    """The last interval lies within that after every pair, so it stands for constant peeking."""
    start, truth = ABTest(delta=0.4, planned_pairs=100), rates[1] - rates[0]
    tests = [
        start.update_rows(is_b, rng.random(2000) < np.where(is_b, rates[1], rates[0]))
        for is_b in rng.random((200, 2000)) < 0.5
    ]
    crossed = np.array([bool(x.certificates[0].note) for x in tests])
    high, low = np.array([(x.lower > truth, x.upper < truth) for x in tests]).T
    assert within_delta(high | low | crossed, 0.4)
    assert within_delta(high, 0.2)
    assert within_delta(low, 0.2)
    assert (high | low).any()


@pytest.mark.exhaustive
def test_update_rows_decides_10_against_12_percent_in_median_8800_rows(rng):
    start, arms = ABTest(delta=0.05), rng.random((400, 8800)) < 0.5
    tests = (start.update_rows(is_b, rng.random(8800) < 0.1 + 0.02 * is_b) for is_b in arms)
    assert [test.verdict for test in tests].count("b") > 200


def test_equal_arms_become_equivalent_and_a_change_is_noticed(rng):
    a, b = rng.random((2, 2000))
    test = ABTest(delta=0.05, epsilon=0.05).update(a=a, b=b)
    assert test.verdict == "equivalent"
    changed = test.update(a=a / 2, b=b)
    assert (changed.verdict, changed.lower, changed.upper) == (None, -1, 1)
    assert "have crossed" in str(changed)


def test_update_accepts_sorted_outcomes(rng):
    (a, b), start = rng.random((2, 3000)) < [[0.1], [0.2]], ABTest(delta=0.05, epsilon=0.05)
    test, expected = start.update(a=np.sort(a), b=np.sort(b)), start.update(a=a, b=b)
    assert (test.lower, test.upper) == pytest.approx((expected.lower, expected.upper), abs=2e-3)


def test_load_continues_version_2(tmp_path):
    ids = np.arange(700)
    is_b, outcomes = ids % 3 == 0, ids % 7 / 1.5
    plan = {"range": (0, 4), "planned_pairs": 300, "ratio": (2, 1), "epsilon": 0.5}
    whole = ABTest(delta=0.1, names=("old", "new"), **plan).update_rows(is_b, outcomes)
    ABTest.load(SAMPLES / "ab_test-v2.npz").save(tmp_path / "again")  # has the first 161 rows
    test = ABTest.load(tmp_path / "again").update_rows(is_b[99:], outcomes[99:], ids=ids[99:])
    assert (str(test), test.num_waiting) == (str(whole), whole.num_waiting)
    assert test.lower == pytest.approx(whole.lower, abs=1e-9)
    (tmp_path / "again").write_bytes((SAMPLES / "ab_test-v2.npz").read_bytes()[:-40])
    with pytest.raises(ValueError, match="damaged"):
        ABTest.load(tmp_path / "again")


@pytest.mark.parametrize(
    ("name", "interval", "state"),
    [
        ("ab_test-v1", (-0.6821986559901131, 0.7169591296639343), (None, 50, (1, 10), 150)),
        (
            "ab_test-v1-command",
            (0.03333211246093179, 0.11019709429245331),
            ("b", 1490, (0, 20), 2980),
        ),
    ],
)
def test_load_keeps_conclusion_of_version_1(name, interval, state, tmp_path):
    """The expected values are those of the release that wrote the samples."""
    ABTest.load(SAMPLES / f"{name}.npz").save(tmp_path / "again")
    test = ABTest.load(tmp_path / "again")
    assert (test.lower, test.upper) == interval
    assert (test.verdict, test.num_pairs, test.num_waiting, test.certificates[0].n) == state
    assert "assuming no drift in the first" in test.certificates[0].method
    continued = test.update(a=np.ones(50), b=np.ones(50))
    assert continued.num_pairs >= test.num_pairs + 50
    assert test.lower <= continued.lower < continued.upper <= test.upper


@pytest.mark.parametrize(
    ("plan", "outcomes", "message"),
    [
        ({}, {"a": [0, 1, 2]}, r"a\[2\] is 2"),
        ({}, {"b": [0, np.nan]}, r"b\[1\] is nan"),
        ({}, {"b": np.array([0, "?"], object)}, r"text, '\?' at \[1\]"),
        ({}, {"a": [[0]]}, "one axis"),
        ({"delta": 0}, {}, "delta must be"),
        ({"range": (1, 0)}, {}, "range must be"),
        ({"ratio": (0.9, 0.1)}, {}, "ratio must be"),
    ],
)
def test_bad_input_is_refused(plan, outcomes, message):
    with pytest.raises(ValueError, match=message):
        ABTest(**{"delta": 0.05} | plan).update(**outcomes)
