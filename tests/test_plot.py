import io

import jax
import numpy as np
import pytest

import jaxbounds as jb
from jaxbounds.online import Runs

pyplot = pytest.importorskip("matplotlib.pyplot")
Figure = pyplot.Figure

pytestmark = pytest.mark.unoptimised
ROUNDS, REGRETS = np.array([10, 20]), np.arange(44.0).reshape(2, 1, 11, 2)
ODD = [r"$\undefined{$", "_hidden", "two\nlines"]


@pytest.fixture
def ax():
    yield (axes := Figure().subplots())
    axes.figure.savefig(io.BytesIO(), dpi=20)


def legend(ax):
    return [text.get_text() for text in ax.get_legend().get_texts()]


def test_regret_has_means_bands_and_bounds(ax):
    runs = Runs(ROUNDS, REGRETS, None, None)
    assert jb.plot.regret(runs, names=["a", "b"], bounds={"b": [50, 60]}, ax=ax) is ax
    assert [line.get_ydata().tolist() for line in ax.lines] == [[10, 11], [32, 33], [50, 60]]
    assert set(ax.collections[0].get_paths()[0].vertices[:, 1]) == {2, 3, 18, 19}
    assert ax.lines[1].get_color() == ax.lines[2].get_color()
    assert legend(ax) == ["a", "b", "bound for b"]


def test_a_named_sweep_is_drawn_with_standard_errors(ax):
    regrets = np.arange(32.0).reshape(2, 2, 4, 2) ** 2
    names = {"policy_names": ("shy", "bold"), "env_names": ("easy", "hard")}
    runs = jb.online.Runs(np.array([1, 2]), regrets, None, regrets, **names)
    jb.plot.regret(runs, env="hard", band="standard_error", ax=ax)
    edges, last = ax.collections[1].get_paths()[0].vertices[:, 1], regrets[1, 1, :, -1]
    assert legend(ax) == ["shy", "bold"]
    assert edges.max() == pytest.approx(last.mean() + last.std(ddof=1) / 2)


def test_names_are_never_mathtext_or_hidden(ax):
    jb.plot.bounds([0, 1], dict.fromkeys(ODD, (0, 1)), ax=ax)
    assert legend(ax) == [r"\$\undefined{\$", " _hidden", r"two\nlines"]
    jb.plot.posterior([0.5, 0.3, 0.2], names=ODD, ax=ax)


def test_weights_are_sorted_and_add_up(ax):
    jb.plot.posterior(jb.Categorical.from_probs([0.1, 0.4, 0.2, 0.3]), top=2, ax=ax)
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], [0.4, 0.3, 0.3], 1e-6)
    assert [label.get_text() for label in ax.get_yticklabels()] == ["1", "3", "2 others"]


def test_a_certificate_is_labelled_outward(ax):
    certificate = jb.pacbayes.certify([0.8, 0.2], [0.1, 0.2], n=1000, delta=0.05)
    jb.plot.certificates({ODD[0]: certificate}, ax=ax)
    assert [line.get_xdata()[0] for line in ax.lines] == pytest.approx([0.12, certificate.value])
    assert ax.texts[0].get_text() == "0.1631"
    ax.clear()
    ranking = jb.selection.rank([[0, 0, 1], [1, 1, 0]], delta=0.5)
    jb.plot.certificates(dict(zip("ab", ranking.certificates, strict=True)), ax=ax)
    ends = [[[x[0], 0], [x[1], 1]] for x in (ranking.upper, ranking.lower)]
    assert [line.get_xydata().tolist() for line in ax.lines[1:]] == ends


def test_coverage_is_a_curve_for_a_coin_and_else_points(ax):
    bound, setting = jb.concentration.hoeffding_upper, {"n": 10, "delta": 0.3}
    exact = jb.audit.exact(bound, **setting)
    curve, level = jb.plot.coverage(exact, ax=ax).lines
    assert (curve.get_ydata().max(), level.get_ydata()[0]) == (exact.failure, 0.3)
    assert (np.diff(curve.get_xdata()) >= 0).all()
    ax.clear()
    drawn = jb.audit.simulate(
        jax.random.key(0), bound, jax.random.uniform, truth=0.5, num_trials=99, **setting
    )
    jb.plot.coverage({"exact": exact, "drawn": drawn}, ax=ax)
    assert [line.get_ydata()[0] for line in ax.lines] == [exact.failure, drawn.failure, 0.3]


def test_without_axes_a_figure_is_made():
    ax = jb.plot.history([3, 2, 1])
    assert (ax is pyplot.gca(), ax.lines[0].get_ydata().tolist()) == (True, [3, 2, 1])
    pyplot.close(ax.figure)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: jb.plot.regret([1], ax=ax), "runs must be of a simulation"),
        (
            lambda ax: jb.plot.regret(Runs(ROUNDS, REGRETS.swapaxes(0, 1), None, None), ax=ax),
            "env must pick",
        ),
        (lambda ax: jb.plot.bounds([0, 1], {"a": [1]}, ax=ax), "a value for each of 2 points"),
        (lambda ax: jb.plot.certificates({"a": 0.1}, ax=ax), "must hold certificates"),
        (lambda ax: jb.plot.posterior([1], names="ab", ax=ax), "names must name the 1"),
        (lambda ax: jb.plot.stages(None, ax=ax), "fit must come from recursive"),
        (lambda ax: jb.plot.coverage({}, ax=ax), "one or more"),
        (lambda ax: jb.plot.history([1], ax=ax.figure), "ax must be matplotlib axes"),
    ],
)
def test_bad_input_is_named(draw, message, ax):
    with pytest.raises(ValueError, match=message):
        draw(ax)
