"""Which rows are one example and one model, in long form and across files."""

import io
import json
import re
import zipfile

import numpy as np
import pytest

from jaxbounds.selection import rank
from tests.optional import pd

LONG = "model,id,loss\na,x,0\nb,y,1\na,y,0.5\nb,x,0.25\n"
ROWS = [line.split(",") for line in LONG.split()[1:]]
WIDE = [[0, 0.5], [0.25, 1]]


def harness(scores, filters=("none",)):
    """Has the fields that lm-evaluation-harness 0.4 writes with --log_samples."""
    records = (
        {"doc_id": i, "doc": {"gold": 1}, "target": str(i % 2), "resps": [[["-0.7", "False"]]]}
        | {"filtered_resps": [["-0.7", "False"]], "filter": name, "metrics": ["acc", "acc_norm"]}
        | {"doc_hash": f"h{i}", "target_hash": f"t{i % 12}", "perplexity": -3.5}
        | {"acc": float(x and not number), "acc_norm": 1.0}
        for number, name in enumerate(filters)
        for i, x in scores.items()
    )
    return "\n".join(map(json.dumps, records))


@pytest.mark.parametrize(
    ("contents", "flags"),
    [
        (LONG, ""),
        (LONG.replace("model,id", "Model Name,exampleId"), ""),
        (LONG.replace("model,id", "system,question"), "--model system --id question"),
        (LONG.replace("\n", ",7\n").replace("loss,7", "loss,tokens"), "--columns loss"),
        (
            "".join(f'{{"meta": {{"model": "{m}", "id": "{i}"}}, "x": {x}}}\n' for m, i, x in ROWS),
            "",
        ),
        ("uuid,model,doc_id,loss\nq,a,5,0\nr,b,9,1\ns,a,9,0.5\nt,b,5,0.25\n", ""),
        ({"a.csv": "id,x\n1,0\n2,0.5\n", "b.jsonl": '{"id":2,"y":1}\n{"id":1.0,"y":0.25}'}, ""),
        ({"a/r.csv": "id,x\nk,0\nl,0.5\n", "b/r.csv": "x;ID\n1; l\n0,25;k\n"}, ""),
        ({"1": "model,id,x\na,k,0\na,l,0.5\n", "2": "model,id,x\nb,l,1\nb,k,0.25\n"}, ""),
    ],
)
def test_models_are_paired_by_id_in_any_order(contents, flags, read):
    found = read(contents, f"rank {flags}")
    assert (found.names, found.values.tolist()) == (["a", "b"], WIDE)
    assert (found.paired, found.groups) == (True, None)


def test_a_harness_is_read_as_it_is(read):
    scores = dict(enumerate(np.arange(30) % 3 > 0))
    files = {"a/samples_x_1.jsonl": scores, "b/samples_x_2.jsonl": dict(reversed(scores.items()))}
    assert read(harness(scores)).names == ["acc", "acc_norm"]
    found = read({name: harness(x) for name, x in files.items()})
    assert (found.names, found.values.tolist()) == (["a", "b"], [list(scores.values())] * 2)
    assert "another metric" in read.source.ignored["acc_norm"]
    files = {name: harness(x, ["strict", "loose"]) for name, x in files.items()}
    assert np.bincount(read(files, "rank --no-model --id doc_id").groups).tolist() == [2] * 30
    names = ["a: strict", "a: loose", "b: strict", "b: loose"]
    assert read(files).names == read(files, "rank --model filter").names == names


def test_rows_that_share_an_id_are_one_example_averaged(command):
    """The first model was asked the first question three times."""
    rows = [("a", 5, 1), ("a", 5, 1), ("a", 5, 0), ("a", 6, 0), ("b", 6, 1), ("b", 5, 0)]
    pd.DataFrame(rows, columns=["model", "task_id", "loss"]).to_csv("long.csv", index=False)
    report = command("certify long.csv --json")
    assert [(x["n"], x["mean"]) for x in report["models"]] == [(2, pytest.approx(1 / 3)), (2, 0.5)]
    assert "'task_id'. Rows that share one are averaged" in report["input"]["notes"][0]
    assert [x["n"] for x in command("certify long.csv --json --no-id")["models"]] == [4, 2]


@pytest.mark.parametrize(
    ("others", "flags", "n", "ambiguous"),
    [
        ({"doc_id": "item"}, "", 20, None),
        ({"doc_id": "item", "epoch": "repeat"}, "--columns loss", 20, None),
        ({"id": "row", "question_id": "item", "sample": "repeat"}, "", 20, None),
        ({"": "item"}, "", 60, "column 1"),
        ({"": "item"}, "--id 1", 20, None),
        ({"": "item"}, "--no-id", 60, None),
        ({"prompt": "text", "id": "row"}, "", 60, "prompt"),
        ({"problem": "item"}, "--columns loss", 60, "problem"),
        ({"seed": "repeat"}, "", 60, "seed"),
        ({"id": "row", "site_id": "repeat"}, "", 60, "site_id"),
        ({"category_id": "repeat"}, "", 60, "category_id"),
        ({"example_id": "row", "user_id": "item"}, "", 60, "user_id"),
        ({"task_id": "item", "completion_id": "row"}, "", 20, None),
        ({"fold": "repeat", "class_id": "item", "kind": "word"}, "", 60, None),
    ],
)
def test_certify_averages_or_rejects_repeats(others, flags, n, ambiguous, command, refusal, rng):
    row = np.arange(60)
    kinds = {"row": row, "item": row % 20, "repeat": row // 20 + 2}
    kinds |= {"text": [f"Why {i % 20}?" for i in row], "word": ["easy", "hard"] * 30}
    frame = pd.DataFrame({name: kinds[kind] for name, kind in others.items()})
    frame.assign(loss=rng.integers(2, size=60)).to_csv("x.csv", index=False)
    if ambiguous:
        assert re.search(f"'{ambiguous}' has only .* --id", refusal(f"certify x.csv {flags}"))
        flags += " --no-id"
    report = command(f"certify x.csv --json --method kl --losses {flags}")
    assert [(x["name"], x["n"]) for x in report["models"]] == [("loss", n)]
    assert report["warnings"] == []


@pytest.mark.parametrize(
    "content",
    ["a,b\n0,\n0.5,0.25\n", "model,id,x\na,k,0\na,l,.5\nb,l,.25\n", '{"a":0}\n{"a":0.5,"b":0.25}'],
)
def test_what_is_missing_is_an_error_or_skipped_or_the_worst(content, read):
    with pytest.raises(ValueError, match=r"--missing skip .* --missing worst"):
        read(content)
    for flags, filled in ("skip", np.nan), ("worst --range 0 2", 2), ("worst --scores", 0):
        found = read(content, f"certify --missing {flags}")
        np.testing.assert_equal(found.values, [[0, 0.5], [filled, 0.25]])
        assert any("empty cell" in x or "has no row" in x for x in read.source.notes)


def test_numbered_models_are_known_by_their_ids(read):
    content = "model,id,x\n" + "".join(f"{i % 2},q{i // 2},0.5\n" for i in range(10))
    assert read(content).names == ["0", "1"]
    assert read(content, "certify --no-model --no-id").names == ["model", "x"]


def test_vote_matches_repeats_by_their_number(read):
    content = "model,id,trial,y,v\na,k,7,0,0\na,k,9,0,1\na,k,12,0,1\nb,k,9,0,0\nb,k,7,0,1\n"
    found, _, _ = read(content, "vote --label y --id id")
    assert (found.values.tolist(), found.groups.tolist()) == ([[0, 1], [1, 0]], [0, 0])


def test_vote_does_not_match_sorted_repeats_in_file_order(read):
    """Each voter is wrong on one of two samples, so both are wrong on a quarter of the pairs."""
    votes = ("a", 0), ("a", 1), ("b", 1), ("b", 0)
    content = "model,id,y,v\n" + "".join(f"{m},q{i},0,{v}\n" for i in range(400) for m, v in votes)
    with pytest.raises(ValueError, match=r"--match-repeats random .* --match-repeats order"):
        read(content, "vote --label y")
    for match, expected in ("random", pytest.approx(0.25, abs=0.05)), ("order", 0):
        found, labels, _ = read(content, f"vote --label y --match-repeats {match}")
        assert (found.values != labels).all(0).mean() == expected


def test_voters_in_long_form(read):
    content = "model,id,y,vote\na,1,cat,cat\nb,2,dog,cat\na,2,dog,dog\n"
    found, labels, _ = read(content, "vote --label y --missing worst")
    assert (found.values != labels).tolist() == [[False, False], [True, True]]
    for text, message in (
        (content, "'b' has no row for the ID '1': --missing worst"),
        (content + "b,1,dog,dog\n", "rows that share an ID differ in 'y'"),
        ("model,y,vote\na,cat,cat\nb,dog,dog\n", "with --id"),
    ):
        with pytest.raises(ValueError, match=message):
            read(text, "vote --label y")


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("model,x,y\na,0,1\nb,1,1\n", "", "among 'x', 'y' with --columns"),
        (
            "task_id,sample_id,x\n" + "5,8,0\n5,9,0\n6,8,1\n6,9,1\n",
            "",
            "could name the example: pass --id",
        ),
        (
            "q,idx,x\n" + "".join(f"q{i // 12},{i % 12},0\n" for i in range(144)),
            "",
            "'idx' differ in 'q'",
        ),
        ("model,id,x\na,k,0\nb,k,1\na,mean,0\nb,mean,1\n", "", "'mean' looks like a summary"),
        ("model,x\na,0\na,1\nb,\n", "--missing skip", "'b' has no results"),
        ("q,x\nk,0\n,1\n", "--id q", "row 3, column 'q': the value is missing"),
    ],
)
def test_what_is_ambiguous_names_the_flag(content, flags, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, f"certify {flags}")


@pytest.mark.parametrize("sizes", [(30, 10, 10), (20, 20, 20)])
@pytest.mark.parametrize("repeats", [1, 3])
def test_read_values_needs_a_composite_key_if_ids_restart(sizes, repeats, read):
    rows = [(task, i, i % 2) for task, size in zip("xyz", sizes, strict=True) for i in range(size)]
    frame = pd.DataFrame(rows * repeats, columns=["part", "question_id", "loss"])
    with pytest.raises(ValueError, match=r"--id question_id,part .* --model part"):
        read(frame.to_csv(index=False))
    with pytest.raises(ValueError, match=r"id=\['question_id', 'part'\] .* model='part'"):
        rank(frame, delta=0.05)
    found = read(frame.to_csv(index=False), "rank --id part,question_id")
    assert found.values.shape[1] == repeats * sum(sizes)
    assert (found.groups is None) == (repeats == 1)
    assert rank(frame, id=["part", "question_id"], delta=0.05).records()[0]["n"] == sum(sizes)


def test_read_values_accepts_categories_and_repeated_answers(read, rng):
    subjects = {"id": range(1000), "subject": np.repeat([f"s{i}" for i in range(20)], 50)}
    samples = {"id": np.arange(1000) // 5, "answer": rng.choice(list("ABCD"), 1000)}
    assert read(pd.DataFrame(subjects).assign(loss=0).to_csv(index=False)).groups is None
    assert read(pd.DataFrame(samples).assign(loss=0).to_csv(index=False)).groups.max() == 199


def test_read_values_identifies_a_harness_document_by_its_content(read):
    def write_task(name):
        sample = {"filtered_resps": [], "acc": 1}
        docs = ({"doc_id": i, "doc": {"q": name, "model": f"m{i % 2}"}} for i in range(5))
        return "".join(json.dumps(doc | sample) + "\n" for doc in docs)

    found = read(write_task("x") + write_task("y"))
    assert (found.names, found.values.shape, found.groups) == (["acc"], (1, 10), None)
    with pytest.raises(ValueError, match="'doc_hash' differs for doc_id 0"):
        read({"a": write_task("x"), "b": write_task("y")}, "rank --missing skip")


def test_read_values_accepts_inspect_logs(read):
    grades = ["C", "I", "P", "N", "yes", 0.25]
    samples = [
        {"id": i // 2, "epoch": 1 + i % 2, "scores": {"match": {"value": x}}, "total_time": 0.5}
        for i, x in enumerate(grades)
    ]
    header = {"version": 2, "status": "success", "eval": {"task": "quiz", "model": "north"}}
    with zipfile.ZipFile(packed := io.BytesIO(), "w") as archive:
        archive.writestr(
            "header.json", json.dumps(header | {"eval": {"task": "quiz", "model": "south"}})
        )
        for x in samples:
            archive.writestr(f"samples/{x['id']}_epoch_{x['epoch']}.json", json.dumps(x))
    found = read({"a.json": json.dumps(header | {"samples": samples}), "b.eval": packed.getvalue()})
    assert (found.names, found.groups.tolist()) == (["north", "south"], [0, 0, 1, 1, 2, 2])
    assert found.values.tolist() == [[1, 0, 0.5, 0, 1, 0.25]] * 2
    with pytest.raises(ValueError, match="status 'cancelled'"):
        read(json.dumps(header | {"samples": samples, "status": "cancelled"}))


def test_read_values_accepts_json_objects_and_nested_models(read):
    expected = {"a": [0, 1, 1, 0, 0], "b": [1, 1, 1, 0, 1]}
    by_model = {m: {f"q{i}": {"x": x} for i, x in enumerate(xs)} for m, xs in expected.items()}
    nested = [{"model": {"name": m}, "id": i} | x for m in by_model for i, x in by_model[m].items()]
    frame = pd.DataFrame(expected)
    for content in json.dumps(by_model), json.dumps(nested), frame.to_json(), frame.T.to_json():
        found = read(content)
        assert dict(zip(found.names, found.values.tolist(), strict=True)) == expected


def test_read_values_rejects_files_whose_questions_differ(read):
    files = {x: f"id,question,loss\nk,{x}?,0\nl,{x}!,1\n" for x in "ab"}
    with pytest.raises(ValueError, match="'question' differs for id k"):
        read(files)
    assert read(files, "rank --id id").paired


def test_read_values_rejects_adjacent_repeats_of_uneven_number(read, rng):
    frame = pd.DataFrame({"number": np.repeat(np.arange(80), rng.integers(1, 8, 80)), "loss": 0})
    with pytest.raises(ValueError, match="'number' has only 80 distinct values"):
        read(frame.to_csv(index=False), "certify --columns loss")


def test_read_values_ignores_a_model_field_of_the_document(read):
    records = (json.dumps({"id": i, "doc": {"model": "ab"[i % 2]}, "x": 0}) for i in range(6))
    assert read("\n".join(records)).names == ["x"]
