import tracemalloc

import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds.vote import _tallies
from tests.optional import pd
from tests.vote.ensembles import SIZE, Ensemble, vars_of

pytestmark = pytest.mark.unoptimised

LAYOUTS = {
    "masked": {"unlabelled": 30},
    "common": {"held_out": 1, "n": 400, "unlabelled": 30},
    "few points": {"held_out": 1, "n": 200, "unlabelled": 30},
}


def assert_rates(stats, ensemble, rho):
    found = [stats.gibbs_risk(rho), stats.tandem_risk(rho), stats.disagreement(rho)]
    np.testing.assert_allclose(found, [ensemble.rate(name, rho) for name in "LTD"], rtol=1e-13)
    sizes = stats.min_held_out, stats.min_overlap, stats.min_overlap + stats.num_unlabelled
    assert list(sizes) == [ensemble.tables[name][1] for name in "LTD"]
    np.testing.assert_allclose(stats.risks, ensemble.tables["L"][0], rtol=1e-15)


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.exhaustive
@pytest.mark.usefixtures("engine")
def test_rates_match_a_loop_over_pairs_however_the_points_arrive(layout, rng, x64, monkeypatch):
    ensemble, rho = Ensemble.draw(rng, **LAYOUTS[layout]), rng.dirichlet(np.ones(SIZE))
    whole = ensemble.statistics()
    assert_rates(whole, ensemble, rho)

    labelled = vars_of(ensemble) | {"unlabelled": None}
    chunks = [
        jb.vote.statistics(
            **{k: x if x is None else x[..., i : i + 100] for k, x in labelled.items()}
        )
        for i in range(0, len(ensemble.labels), 100)
    ]
    extra = jb.vote.statistics(np.zeros((SIZE, 0)), [], unlabelled=ensemble.unlabelled)
    assert_rates(sum(chunks) + extra, ensemble, rho)
    monkeypatch.setattr(_tallies, "_CPU_BLOCK", SIZE * 100)
    jax.tree.map(np.testing.assert_array_equal, ensemble.statistics(), whole)


@pytest.mark.usefixtures("engine")
def test_chunks_with_and_without_a_mask_add_up(rng, x64):
    first, second = Ensemble.draw(rng, 100), Ensemble.draw(rng, 100, held_out=1)
    joined = Ensemble(
        np.hstack([first.predictions, second.predictions]),
        np.r_[first.labels, second.labels],
        np.hstack([first.mask, np.ones_like(first.mask)]),
    )
    assert_rates(second.statistics() + first.statistics(), joined, rng.dirichlet(np.ones(SIZE)))


def test_counts_pass_the_limit_of_float32_and_stop_at_that_of_int32():
    n = 2**24 + 1
    stats = jb.vote.statistics(np.ones((1, n), np.int8), np.zeros(n, np.int8))
    assert (stats.num_errors[0], stats.min_overlap) == (n, n)
    with pytest.raises(ValueError, match="up to 2,147,483,647 points"):
        sum([stats] * 128)


def test_a_file_is_read_a_block_at_a_time(tmp_path, monkeypatch):
    shape = 4, 2**21
    predictions = np.lib.format.open_memmap(tmp_path / "votes.npy", "w+", np.int8, shape)
    predictions[0], labels = 1, np.broadcast_to(np.int8(0), shape[1:])
    monkeypatch.setattr(_tallies, "_CPU_BLOCK", 2**16)
    jb.vote.statistics(predictions[:, : 2**15], labels[: 2**15])  # compiles
    tracemalloc.start()
    stats = jb.vote.statistics(predictions, labels)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert stats.num_errors.tolist() == [2**21, 0, 0, 0]
    assert peak < predictions.nbytes / 4


def test_a_common_hold_out_set_forms_no_square_matrix():
    size = 4096
    stats = jb.vote.statistics(np.zeros((size, 16), np.int8), np.zeros(16, np.int8))
    search = jax.make_jaxpr(lambda stats: jb.vote.optimal_posterior(stats, delta=0.05))(stats)
    assert f"{size},16]" in str(search)
    assert f"{size},{size}]" not in str(search)


@pytest.mark.parametrize(
    "names",
    [
        ["cat", "dog", "owl"],
        [b"a", b"b", b"c"],
        [1, "1", (1, 2)],
        [(0, 0), (0, 1), (1, 0)],
        [2**24, 2**24 + 1, -1],
        [2**63, 2**63 + 1, -1],
        [0.5, 1.5, 2.5],
        [frozenset(), frozenset([1]), True],
    ],
    ids=str,
)
def test_any_hashable_labels(names):
    codes, truth = [[0, 1, 2, 2], [1, 1, 0, 2], [1, 0, 0, 2]], [1, 1, 2, 0]
    predictions, labels = [[names[c] for c in row] for row in codes], [names[c] for c in truth]
    stats = jb.vote.statistics(predictions, labels)
    assert (stats.num_errors.tolist(), stats.binary) == ([2, 2, 3], False)
    assert jb.vote.predict(predictions).tolist() == [names[c] for c in (1, 1, 0, 2)]


def test_pandas_objects_and_lists_of_arrays():
    predictions, labels = [["a", "b", "b"], ["a", "a", "b"]], ["a", "b", "a"]
    for given in (pd.DataFrame(predictions), [pd.Series(row) for row in predictions]):
        mask = pd.DataFrame([[True, True, False], [True, True, True]])
        stats = jb.vote.statistics(given, pd.Series(labels, dtype="category"), mask=mask)
        assert (stats.num_errors.tolist(), stats.binary) == ([0, 2], True)


def test_a_third_class_anywhere_is_noticed():
    two, labels = [[0, 1], [1, 1]], [0, 1]
    assert jb.vote.statistics(two, labels).binary
    for stats in (
        jb.vote.statistics(two, [0, 2]),
        jb.vote.statistics([[0, 1], [2, 1]], labels),
        jb.vote.statistics(two, labels, unlabelled=[[0], [2]]),
        jb.vote.statistics(two, labels, num_classes=3),
        jb.vote.statistics(two, labels) + jb.vote.statistics([[2, 1], [1, 1]], [1, 2]),
    ):
        with pytest.raises(ValueError, match="only for two classes"):
            stats.disagreement([0.5, 0.5])


def test_under_jit_and_vmap_bad_input_gives_nan():
    predictions, labels, mask = np.array([[0.0, 1], [1, 1]]), np.array([0.0, 1]), np.ones((2, 2))

    def disagreement(predictions, labels, mask, num_classes=2):
        stats = jb.vote.statistics(predictions, labels, mask=mask, num_classes=num_classes)
        return (stats + stats).disagreement([0.5, 0.5])

    batch = [np.stack([x] * 5) for x in (predictions, labels, mask)]
    batch[0][1, 0, 0], batch[1][2, 0], batch[2][3, 0, 0], batch[0][4, 0, 0] = np.nan, np.nan, 0.5, 2
    np.testing.assert_array_equal(jax.jit(jax.vmap(disagreement))(*batch), [0.25, *[np.nan] * 4])
    with pytest.raises(ValueError, match="pass num_classes=2"):
        jax.jit(disagreement, static_argnums=3)(predictions, labels, mask, None)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"predictions": [0, 1, 1]}, r"\[voters, points\], but has shape \(3,\)"),
        ({"predictions": np.zeros((0, 3))}, r"\[voters, points\]"),
        ({"predictions": [[0, 1, 1], [0]]}, "rows of one length"),
        ({"predictions": np.zeros((3, 2))}, "Transpose"),
        ({"predictions": [[], []], "labels": []}, "one or more points"),
        ({"predictions": [[0, 1, 1], [0, 1, np.nan]]}, r"predictions\[1, 2\] is nan"),
        ({"predictions": [[0, 1, 1], [0, 0.7, 1]]}, "not scores, but holds 0.7"),
        ({"predictions": [[0, 1, 1], [0, [1], 1]]}, "hashable"),
        ({"labels": [0, None, 1]}, r"labels\[1\] is None"),
        ({"labels": pd.Series([0, 1, pd.NA], dtype="Int64")}, r"no missing label.*labels\[2\]"),
        ({"labels": np.ma.masked_equal([0, 1, 9], 9)}, r"labels\[2\] is masked"),
        ({"labels": ["0", "1", "1"]}, "name the classes alike"),
        ({"labels": np.zeros((3, 1))}, "an entry for each column"),
        ({"mask": [1, 1, 1]}, "mask must have the shape"),
        ({"mask": np.array([[1, 1, 1], [1, 2, 1]])}, r"mask\[1, 1\] is 2"),
        ({"mask": [[1, 1, 1], [1, np.nan, 1]]}, r"mask\[1, 1\] is nan"),
        ({"unlabelled": [[0, 1]]}, r"\[2 voters, points\]"),
        ({"unlabelled": [[0], [None]]}, r"unlabelled\[1, 0\] is None"),
        ({"labels": [0, 1, 2], "num_classes": 2}, "num_classes is 2"),
    ],
    ids=str,
)
def test_bad_input_is_named(change, message):
    with pytest.raises(ValueError, match=message):
        jb.vote.statistics(**{"predictions": [[0, 1, 1], [1, 1, 0]], "labels": [0, 1, 1]} | change)


def test_other_voters_do_not_add():
    with pytest.raises(ValueError, match="are of 1 and 2"):
        jb.vote.statistics([[0]], [0]) + jb.vote.statistics([[0], [1]], [0])


@pytest.mark.parametrize(
    "classes", [np.arange(5), np.arange(5) * 1000, np.linspace(-1, 1, 5)], ids=str
)
def test_the_vote_is_the_heaviest_class(classes, rng):
    codes, rho = rng.integers(5, size=(SIZE, 300)), rng.dirichlet(np.ones(SIZE))
    for weights, given in ((rho, rho), (np.ones(SIZE), None)):  # the second has ties
        expected = classes[[np.bincount(column, weights).argmax() for column in codes.T]]
        np.testing.assert_array_equal(jb.vote.predict(classes[codes], given), expected)
        np.testing.assert_array_equal(jax.jit(jb.vote.predict)(classes[codes], given), expected)


def test_the_vote_on_bad_input():
    with pytest.raises(ValueError, match="over the 2 voters"):
        jb.vote.predict([[0], [1]], [1.0])
    with pytest.raises(ValueError, match=r"predictions\[0, 1\] is nan"):
        jb.vote.predict([[0, np.nan]])
    assert jax.jit(jb.vote.predict)(jnp.array([[0], [1]]), jnp.array([0.5, 2])) == -(2**31)
    assert jb.vote.predict(np.zeros((2, 0), int)).shape == (0,)


def test_a_traced_part_does_not_hide_a_third_class():
    two = jax.jit(lambda x: jb.vote.statistics(x, x[0], num_classes=2))(np.array([[0, 1]]))
    with pytest.raises(ValueError, match="num_classes is 2"):
        two + jb.vote.statistics([[0, 1, 2]], [0, 1, 2])


def test_variable_width_text_and_counts_on_the_host():
    stats = jb.vote.statistics(np.array([["a", "b"]], "T"), ["a", "a"])
    assert jb.vote.certify(jax.device_get(stats), delta=0.05).terms["tandem_risk"] == 0.5
