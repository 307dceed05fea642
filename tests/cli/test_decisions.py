"""`rank`, `threshold` and `judge` give what the library does."""

import json
from pathlib import Path

import jax
import numpy as np
import pytest

import jaxbounds as jb
from tests.optional import pd
from tests.oracles import clopper_pearson

pytestmark = pytest.mark.unoptimised
RIGHT = np.arange(400)[:, None] % 100 < np.array([60, 85, 84])


def test_rank_as_a_table_json_csv_and_plot(command):
    frame = pd.DataFrame(RIGHT, columns=["=old", "new", "$small"])
    frame.to_csv("x.csv")
    report = command("rank x.csv --scores --json --output ranks.csv --plot ranks.svg")
    ranking = jb.selection.rank(frame, scores=True, delta=0.05)
    lower, upper = report["models"][0]["certificates"]
    assert jb.Certificate.from_json(json.dumps(lower)) == ranking.certificates[1][0]
    assert upper["value"] == ranking.upper[1]
    assert [{**x, "certificates": 0} for x in report["models"]] == [
        {**x, "certificates": 0} for x in ranking.records()
    ]
    assert (report["contenders"], report["warnings"]) == (["new", "$small"], [])
    assert pd.read_csv("ranks.csv")["beats"].tolist()[:2] == ["'=old"] * 2
    text = " ".join(command("rank x.csv --scores").split())
    assert f"best: new, $small. Roughly {report['more_examples']} more examples" in text
    assert "The best is new" in command("rank x.csv --scores --columns 2 3")


@pytest.mark.parametrize(
    ("name", "mean", "flag", "is_rejected"),
    [
        ("test_accuracy", 0.3, "", True),
        ("pass@1", 0.3, "", True),
        ("mine", 0.9, "", True),
        ("error", 0.1, "--scores", False),
        ("mine", 0.9, "--losses", False),
        ("error", 0.9, "", False),
        ("tobacco", 0.5, "", False),
    ],
)
def test_certify_rejects_scores_without_a_direction(
    name, mean, flag, is_rejected, command, refusal
):
    frame = pd.DataFrame({name: np.arange(50) < 50 * mean})
    frame.to_csv("x.csv")
    if is_rejected:
        assert "--scores" in refusal("certify x.csv")
        with pytest.raises(ValueError, match="scores=True"):
            jb.selection.rank(frame, delta=0.05)
    else:
        assert command(f"certify x.csv --json {flag}")["models"][0]["mean"] == pytest.approx(mean)


def test_threshold_on_a_confidence(command, refusal, rng):
    confidence = rng.random(1000).round(3)
    right = rng.random(1000) > (1 - confidence) ** 4
    pd.DataFrame({"p": confidence, "right": right, "q": np.arange(1000) // 2}).to_csv("x.csv")
    line = "threshold x.csv --confidence p --columns right --scores --risk"
    report = command(f"{line} 0.05 --json --plot risk.png --no-id")
    found = jb.selection.threshold(confidence, ~right, risk=0.05, delta=0.05)
    assert 0 < report["threshold"] == found.threshold < report["coverage"] == found.coverage
    assert "No threshold can be certified" in command(f"{line} 0.001 --no-id")
    assert command(f"{line} 0.5 --json --no-id")["threshold"] == "-inf"
    assert "one row for each ID" in refusal(f"{line} 0.05 --id q")


def test_threshold_among_columns_that_are_named_by_numbers(command):
    pd.DataFrame(~RIGHT[:, [1, 2, 0]], columns=[0.9, 0.8, 0.7]).to_csv("x.csv", index=False)
    report = command("threshold x.csv --risk 0.2 --json --plot risk.png")
    assert (report["threshold"], report["certificate"]["n"]) == ("0.8", 400)


def test_judge(command, refusal):
    labels = np.where(np.arange(400) % 3 == 0, RIGHT[:, 1], np.nan)
    pd.DataFrame({"llm": RIGHT[:, 2], "label": labels}).to_csv("x.csv")
    report = command("judge x.csv --judge llm --label label --seed 3 --json --plot x.png")
    found = jb.selection.certify_judged(jax.random.key(3), RIGHT[:, 2], labels, delta=0.05)
    assert (report["lower"], report["upper"]) == (found.lower, found.upper)
    assert "row 3, column 'label'" in refusal("judge x.csv --judge label --label llm")


def test_judge_rejects_an_error_cell_among_labels(refusal):
    pytest.importorskip("openpyxl")
    pd.DataFrame({"llm": [1, 0, 1], "truth": [1, "#DIV/0!", None]}).to_excel("x.xlsx", index=False)
    assert "row 3, column 2 holds an error, #DIV/0!" in refusal(
        "judge x.xlsx --judge llm --label truth"
    )


def test_a_vote_counts_each_id_once(command):
    rows = [f"{i},1,1,{i % 2}" for i in range(100)]
    Path("x.csv").write_text("\n".join(["id,y,a,b", *rows * 3]))
    report = command("vote x.csv --label y --columns a --json")
    assert report["certificate"]["value"] == pytest.approx(
        clopper_pearson(np.zeros(100), 0.05), 1e-4
    )
    Path("x.csv").write_text(
        "\n".join(["id,y,a", *(f"{i % 200},1,{i < 200:d}" for i in range(400))])
    )
    report = command("vote x.csv --label y --bound first-order --json")
    assert report["certificate"]["n"] == 200
    assert report["voters"][0]["error"] == pytest.approx(0.5, abs=0.1)
