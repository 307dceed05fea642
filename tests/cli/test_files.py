"""Every way of saving a table gives the same values, or a message that names the cause."""

import bz2
import gzip
import io
import json
import lzma
import pickle
import re
import zipfile

import numpy as np
import pytest

openpyxl, pd = pytest.importorskip("openpyxl"), pytest.importorskip("pandas")

FRAME = pd.DataFrame({"Café": [0.125, 0.07, 1, 0.5], "b": [0.0, 1, 1, 0], "c": [0.3, 0, 0.999, 1]})
CLEAN = FRAME.to_csv(index=False)
GERMAN = FRAME.to_csv(index=False, sep=";", decimal=",")
LINES = FRAME.to_json(orient="records", lines=True)
BODY = CLEAN.partition("\n")[2]


def saved(write):
    write(buffer := io.BytesIO())
    return buffer.getvalue()


def workbook(*sheets):
    book = openpyxl.Workbook()
    for number, rows in enumerate(sheets):
        sheet = book.create_sheet(f"s{number}", number)
        for row in rows:
            sheet.append(row)
    return saved(book.save)


def chart_first(rows):
    book = openpyxl.load_workbook(io.BytesIO(workbook(rows)))
    book.create_chartsheet("chart", 0).add_chart(openpyxl.chart.BarChart())
    return saved(book.save)


ROWS = [list(FRAME), *FRAME.to_numpy().tolist()]
PERCENT = "Café,b,c\n12.5%,FALSE,30 %\n7%,true,0%\n100%,True,99.9%\n50%,False,100%\n"
NAMED = {
    "clean": CLEAN,
    "tabs": FRAME.to_csv(index=False, sep="\t"),
    "bars": CLEAN.replace(",", "|"),
    "aligned": FRAME.to_string(index=False),
    "semicolons and decimal commas": GERMAN,
    "quoted decimal commas": FRAME.to_csv(index=False, decimal=","),
    "three decimals": FRAME.to_csv(index=False, sep=";", decimal=",", float_format="%.3f"),
    "declared delimiter": "sep=;\n" + GERMAN,
    "BOM": CLEAN.encode("utf-8-sig"),
    "UTF-16": CLEAN.replace("\n", "\r\n").encode("utf-16"),
    "UTF-16 without a mark": CLEAN.encode("utf-16-be"),
    "Windows-1252": GERMAN.encode("cp1252"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "blank rows": "\n\n" + CLEAN.replace("\n", "\n\n  \n") + ",,\n",
    "title": "Results of 2024\n\n" + CLEAN,
    "padded title": "Results;;\nSeed: 1;;\n;;\n" + GERMAN,
    "title with commas": "Results, March, final\n" + CLEAN,
    "spaces and decimal commas": GERMAN.replace(";", " "),
    "savetxt": "# made on a Monday by me\n# " + CLEAN.replace(",", " "),
    "quotes after spaces": FRAME.to_csv(index=False, quoting=1).replace(",", ", "),
    "stray quotes": FRAME.assign(q=['"so', "x", 'y" z', "w"]).to_csv(sep="\t", quoting=3),
    "Parquet with a named index": FRAME.set_axis(pd.Index([0, 1, 1, 0], name="ward")).to_parquet(),
    "long text": FRAME.assign(q=[f'{i}, "a b c"; \\\n' * 99 for i in range(4)]).to_csv(),
    "bookkeeping": FRAME.assign(Epoch=1, fold=[0, 1, 0, 1], seed=0, label=[1, 0, 0, 1]).to_csv(),
    "one named model": FRAME.assign(model="mine").to_csv(),
    "T and F": FRAME.assign(b=list("FTtf")).to_csv(),
    "JSON": FRAME.assign(b=FRAME.b > 0).to_json(orient="records", indent=2),
    "JSON Lines": LINES,
    "JSON Lines from Windows": ("\n" + LINES.replace("\n", "\r\n\r\n")).encode("utf-16"),
    "gzipped JSON Lines": gzip.compress(LINES.encode()),
    "JSON with nested fields": LINES.replace("}", ', "p": [0.5], "d": {"x": 1}, "error": null}'),
    "JSON with a lone low surrogate": LINES.replace("}", ', "text": "\\udc80"}'),
    "JSON by column": FRAME.to_json(orient="split"),
    "JSON of lists": json.dumps(FRAME.to_dict("list")),
    "JSON in a wrapper": json.dumps({"run": 7, "results": FRAME.to_dict("records")}),
    "JSON arrays under a header": "\n".join(map(json.dumps, ROWS)),
    "dates with dots": FRAME.assign(day="01.03.2024").to_csv(),
    "xz": lzma.compress(CLEAN.encode()),
    "bzip2": bz2.compress(CLEAN.encode()),
    "JSON with half an emoji": LINES.replace("}", ', "text": "\\ud83d"}'),
    "JSON with numbers as text": LINES.replace("0.125", '"12.5%"').replace('"b":0.0', '"b":false'),
    "comment": "# a, b, c\n" + CLEAN,
    "spaces": CLEAN.replace(",", " , "),
    "trailing delimiters": CLEAN.replace("\n", ",\n"),
    "trailing delimiters below the header": "Café,b,c\n" + BODY.replace("\n", ",\n"),
    "percentages and booleans": PERCENT,
    "German percentages": PERCENT.replace(",", ";").replace(".", ",").replace(" %", "\xa0%"),
    "index": FRAME.to_csv(),
    "shuffled index": FRAME.set_axis([7, 2, 9, 0]).to_csv(),
    "row names of R": FRAME.set_axis(list("wxyz")).to_csv(sep=" ", index_label=False),
    "IDs and text": FRAME.assign(exampleId=[90, 4, 17, 8], q=["a,b", 'c"d', "e\nf", ""]).to_csv(),
    "gzip": gzip.compress(GERMAN.encode("utf-16")),
    "Parquet": FRAME.set_axis([7, 2, 9, 0]).astype({"b": bool}).assign(x=[[1]] * 4).to_parquet(),
    "xlsx": workbook(ROWS),
    "xlsx with a title": workbook(
        [
            ["Title"],
            [],
            [None, *ROWS[0]],
            [],
            *([None, *row] for row in ROWS[1:]),
        ]
    ),
    "records": saved(lambda x: np.save(x, FRAME.to_records(index=False))),
}
NUMBERED = {
    "commas": BODY,
    "decimal commas": GERMAN.partition("\n")[2],
    "title": "Title\n" + BODY,
    "savetxt": saved(lambda x: np.savetxt(x, FRAME)),
    "lines of JSON arrays": "\n".join(map(json.dumps, ROWS[1:])),
    "JSON array of arrays": json.dumps(ROWS[1:]),
    "npy": saved(lambda x: np.save(x, FRAME.to_numpy(">f8"))),
    "pandas' own names": "0,1,2\n" + BODY,
    "pandas' own names and IDs": "id,0,1,2\n"
    + "".join(f"x{i},{x}\n" for i, x in enumerate(BODY.split())),
    "pandas' own names and index": pd.DataFrame(FRAME.to_numpy()).to_csv(),
}


@pytest.mark.parametrize("form", NAMED)
def test_a_table_with_a_header(form, read):
    found = read(NAMED[form])
    assert (found.names, found.values.T.tolist()) == (ROWS[0], ROWS[1:])


@pytest.mark.parametrize("form", NUMBERED)
def test_a_table_without_names(form, read):
    assert read(NUMBERED[form]).values.T.tolist() == ROWS[1:]


@pytest.mark.parametrize(
    ("content", "flags", "expected"),
    [
        ("loss\n0,25\n1\n0,5\n\n", "", [[0.25, 1, 0.5]]),
        ("my loss\n12 %\n5 %\n", "", [[0.12, 0.05]]),
        ("0,1\n1,1\n0,0\n", "", [[0, 1, 0], [1, 1, 0]]),
        ("0,1\n0.5,0.25\n", "--header", [[0.5], [0.25]]),
        ("a;b\n1,234;0\n", "--range 0 9999 --decimal point", [[1234], [0]]),
        ("a;b\n1.234;0,5\n1.234,5;−1\n", "--range -1 9999", [[1234, 1234.5], [0.5, -1]]),
        ('text,a\nx,0\n"a,1\nb",0\ny,1\n', "", [[0, 0, 1]]),
        ("a,b\n0,0\n,\n0,0\n,\n", "--missing worst", [[0, 1, 0, 1]] * 2),
        ("a,b\n0,0\n,\n\n0,1\n", "--missing skip", [[0, 0], [0, 1]]),
        ("id,a\nx,0\n,\ny,1\n", "", [[0, 1]]),
        ("grade\nC\nI\nP\n", "", [[1, 0, 0.5]]),
        ("id,score_match,total_time\n4,C,0.3\n9,I,0.2\n", "", [[1, 0]]),
        ("reply,a\n42,1\nx,0\ny,0\nz,0\nw,0\n", "", [[1, 0, 0, 0, 0]]),
        ("a b,C\n0,1\n", "--columns c,A_B", [[1], [0]]),
        ("My results\nloss\n0.1\n0.2\n", "", [[0.1, 0.2]]),
        (",0\n0,0.1\n1,0.2\n2,1\n", "", [[0.1, 0.2, 1]]),
        ("0,1\nFalse,True\nTrue,True\n", "", [[0, 1], [1, 1]]),
        ("12,5\n3,25\n", "--range 0 99 --decimal comma", [[12.5, 3.25]]),
        (workbook([["a"], [1.234], ["0,5"]]), "--range 0 9999", [[1.234, 0.5]]),
        ("a,b\n7,1\n", "--columns 2", [[1]]),
        ("q/0;0,5\nq/1;0,25\n", "", [[0.5, 0.25]]),
        ("a\n150%\n2%\n", "--range 0 5", [[1.5, 0.02]]),
        ("a;b\n1.250;0\n", "--range 0 10", [[1.25], [0]]),
        ("a;b\n1.250;0\n", "--range 0 5000 --decimal comma", [[1250], [0]]),
        ("a;b\n1.250;0.5\n", "--range 0 5000", [[1.25], [0.5]]),
        ("a,sex\n0,F\n1,M\n", "", [[0, 1]]),
        ("baseline,model\n0,1\n1,0\n", "", [[0, 1], [1, 0]]),
        ('{"s": {"gpt-3.5": 1}}', "--columns s.gpt-3.5", [[1]]),
        ('{"s": {"a": [0, 1]}, "s.b": 0.5}', "--columns s.a.1,s.b", [[1], [0.5]]),
        ("a,a\n0.5,0.25\n" + "0,1\n" * 8, "--header", [[0.5] + [0] * 8, [0.25] + [1] * 8]),
        ("in_id,index\n0,0.5\n1,0\n1,1\n", "", [[0, 1, 1], [0.5, 0, 1]]),
        (workbook([["a"], [0]], [["b"], [1]]), "--sheet S1", [[1]]),
    ],
    ids=lambda x: "xlsx" if isinstance(x, bytes) else None,
)
def test_a_narrow_or_doubtful_table(content, flags, expected, read):
    assert read(content, f"certify {flags}").values.tolist() == expected


def test_what_is_left_out_is_listed(read):
    read("Title\n,id,note,a\n0,x7,hello,0.5\n\n1,x9,there,1\n2,x3,you,1\n")
    assert read.source.remarks() == [
        "Skipped 1 title row: 'Title'.",
        "Skipped 1 blank row, from row 4.",
        "Ignored 3 columns: column 1 (counts the rows); id (an ID); note (text).",
    ]
    read("a,b\n,\n0,1\n,\n\n")
    assert read.source.notes == ["Skipped 2 blank rows, from row 2."]


REFUSED = [
    ("T\n\na,b\n0,1\n \n\n1,\n", "row 7, column 'b': the value is missing"),
    ("a,b\n0,NaN\n1,1\n", "row 2, column 'b': the value is missing"),
    ("a,b\n0,\n1,n/a\n", r"row 2, column 'b': the value is missing.* \(and 1 more"),
    ("0.5,,\n0,1,1\n1,0,0\n", "row 1, column 2: the value is missing"),
    ("NA,NA\n0,1\n1,0\n", "row 1, column 1: the value is missing"),
    ("a\n0.5\n\n1\n", "row 3, column 'a': the value is missing"),
    ("a,b\n0,1\n1,1.5\n", r"row 3, column 'b': '1.5' is outside \[0, 1\]"),
    ("id,a\nx,timeout\ny,0\nz,1\n", "row 2, column 'a': 'timeout' is not a number"),
    ("a\n#DIV/0!\n0\n1\n", "row 2, column 'a': '#DIV/0!' is not a number"),
    ("a,b\n0,1\n1,-inf\n", "row 3, column 'b': '-inf' is outside"),
    ("a,b\n0,x\n1,y\n1,0.5\n", "row 2, column 'b': 'x' is not a number"),
    (CLEAN + CLEAN, "row 6, column 'Café': 'Café' is not a number"),
    ("a,b\n0,1\n1\n0,0\n", "row 3 has 1 cell where the others have 2, so column 'b' is missing"),
    ("a,b\n0,1\n1,1,1\n0,0\n", "row 3 has 3 cells"),
    ("a,b,c\n0,1\n1,1\n", "its header, row 1, has 3 names for 2 columns"),
    ('a,q\n0,"x\ny\n1,y\n', "quotation mark is never closed"),
    ("id,a\nx,0\ny,1\nMean,0.5\n", "row 4, column 'id': 'Mean' looks like a summary"),
    ("k,a\nx,0\ny,1\nMittelwert,0.5\n", "row 4, column 'k': 'Mittelwert' looks like a summary"),
    ("k,a\nGrand Total,1\ncat,0\ncat,1\n", "row 2, column 'k': 'Grand Total' looks like"),
    ("id,a,b\n1,0,1\n2,1,0\n3,0,0\n,0.3,0.3\n", "row 5, column 'id': '' looks like a summary"),
    ("0\n0.1\n0.2\n", "row 1 could be names or data"),
    ("0,1,2\n1,0,1\n2,2,0\n", "row 1 could be names or data"),
    ('a\n0.1\n""\n', "row 3, column 'a': the value is missing"),
    ("x,0.1,,,,\ny,0,0,0,0,0\nz,1,1,1,1,1\n", "row 1, column 3: the value is missing"),
    ("x,NA,NA\ny,0,0\nz,1,1\n", "row 1, column 2: the value is missing"),
    ('tags,a\n"0,2",1.234\n"0,4",2.345\n', "'1.234' could be a decimal or thousands"),
    (workbook([[None, "a"], [], [None, 1]]), "row 2, column 'a': the value is missing"),
    (workbook([*ROWS, ["=A2"] * 3]), "row 6, column 1 holds a formula that was never calculated"),
    ("a;b\n1,000;0\n", "could be a decimal or thousands"),
    ("0.1,oops,0.3\n0,1,1\n", "row 1 could be names or data"),
    ("0,1\n0.5,0.25\n", "row 1 could be names or data"),
    ("loss\n0,1\n0,0\n", "could be one number or two"),
    ("a,b\nx,y\n", "no column of losses"),
    ("x,x,y,y\n" + "0.01,0.1,0.01,0.1\n" + "0,1,1,0\n" * 9, "row 2 could be names or data"),
    ("x,,y,\n" + "5,9,5,9\n" + "0,1,1,0\n" * 9, r"row 2 could be names or data \('5"),
    ('{"a": 0}\n\n{"a": NaN}\n{}', r"row 3, column 'a': the value is missing: pass --missing"),
    ('{"a": 0}\n{"a": [1]}', r"row 2, column 'a': '\[...\]' is not a number"),
    ('{"a": 0}\n{"a": ', "row 2 of its JSON is unreadable"),
    ('[{"a": 0},\n{"a": 1}', "its JSON is unreadable.* line 2"),
    ('{\n"results": []}', "no rows of data"),
    ("[0, 1]\n[1]", r"row 2 of its JSON is \[1\], expected an array of 2 values"),
    ('{"a": {"x": 0, "y": 1}, "b": {"x": 1, "y": 1}}', "outer or its inner keys"),
    ('{"eval": {}, "status": "success", "samples": [1]}', "expected an Inspect log"),
    ('{"a": [0, 1], "b": [0]}', "its arrays have 1 to 2 values"),
    (json.dumps({i: {f"k{i}": 0} for i in range(100)}), "under 1 in 20 of their 100 keys"),
    ("0.1,0.01\n" + "0,1\n1,1\n" * 4, "row 1 could be names or data"),
    ("a,b\n0,1\n,\n1,1\n", "row 3 is empty.* --missing worst"),
    (workbook([*ROWS, [], ROWS[1]]), "row 6 is empty.* --missing worst"),
    (workbook([*ROWS, [1, "#REF!", 1]]), "row 6, column 2 holds an error, #REF!"),
    ("0,63 q0\n0,32 q1\n0,59 q2\n", "'0,63' could be one number or two: pass --delimiter"),
    ("".join(f'{{"k{i}": 0}}\n' for i in range(8000)), "by row 1024.* limit of 1,000"),
    ("0," * 100_000 + "0", "100,001 columns, which is over the limit"),
    (",".join("abcdefghijkl") + "\n" + "0," * 11 + "1", "Transpose it.* --no-model"),
    ('{"s": {"a": 0}}', "--columns takes a path"),
    ('{"a": ' + "[" * 10**6, "nested too deeply"),
    ("[]", "no rows of data"),
    (chart_first([*ROWS, ["#N/A"] * 3, ROWS[1]]), "row 6, column 1 holds an error, #N/A"),
    ("a,b\n", "no rows of data"),
    (" \n", "it is empty"),
    (pickle.dumps(FRAME), "not intact text"),
    (CLEAN.encode("utf-16")[:-1], "not intact text"),
    (NAMED["gzip"][:-9], "truncated gzip"),
    (NAMED["xlsx"][:-99], "truncated workbook"),
    (NAMED["Parquet"][:-99], "truncated Parquet"),
    (NUMBERED["npy"][:-1], "damaged"),
    (saved(lambda x: np.save(x, np.array([{}]))), "Python objects, which are never loaded"),
    (saved(lambda x: np.save(x, np.zeros((2, 2, 2)))), "must have the shape"),
    (saved(lambda x: np.save(x, [[0, 1], [1, np.nan]])), "row 2, column 2: the value is missing"),
    (saved(lambda x: np.savez(x, a=[0])), "no xlsx workbook"),
    (FRAME.reindex([0, 9]).to_parquet(index=False), "row 2, column 'Café': the value is missing"),
    (workbook(ROWS, ROWS), "--sheet must name one of its sheets: 's0', 's1'"),
    (workbook([*ROWS, [1, None, 1]]), "row 6, column 'b': the value is missing"),
    (workbook([*ROWS, ["#N/A"] * 3]), "row 6, column 1 holds an error"),
]


@pytest.mark.parametrize(("content", "message"), REFUSED, ids=[x for _, x in REFUSED])
def test_a_fault_is_named(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content)


@pytest.mark.parametrize(
    ("content", "message"),
    [("a\n40%\n60%\n", "per cent signs"), ("a;b\n950;0\n1.250;0\n", "row 3.*--decimal point")],
)
def test_a_range_that_suits_another_reading_is_questioned(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, "certify --range 0 5000")


@pytest.mark.parametrize("label", ["All", "Ø", ""])
@pytest.mark.parametrize("digits", [2, 17])
def test_a_last_row_of_means_is_named_and_not_counted(label, digits, read, rng):
    frame = pd.DataFrame(rng.random((60, 2)) < 0.3, columns=["a", "b"]).astype(float)
    means = frame.mean().round(digits).to_frame(label).T
    assert read(pd.concat([frame, means]).to_csv()).values.T.tolist() == frame.to_numpy().tolist()
    assert read.source.notes == ["Row 62 is the mean of the others, and is not counted."]


def test_an_example_that_happens_to_lie_near_the_mean_is_counted(read, rng):
    for x in np.zeros((50, 9)), rng.integers(11, size=(50, 1)) / 10, rng.random((50, 1)).round(2):
        x[-1] = x[:-1].mean(0).round(2 if len(np.unique(x)) > 11 else 1)
        assert read(pd.DataFrame(x).add_prefix("m").to_csv()).values.shape[1] == 50


def test_a_fault_far_down_is_found_in_its_row(read):
    rows = ["0,5;1"] * 5000
    assert read("\n".join(["é;b", *rows]).encode("cp1252")).values.shape == (2, 5000)
    with pytest.raises(ValueError, match="row 5003, column 'b': 'é' is not a number"):
        read("\n".join(["a;b", *rows, "", "0;é"]).encode("cp1252"))


def test_a_json_field_may_appear_late_or_change_its_type(read):
    content = '{"a": 1, "b": true}\n' * 5000 + '{"a": 0.5, "b": 0, "c": "25%"}\n'
    found = read(content, "certify --missing worst")
    assert found.values[:, -2:].tolist() == [[1, 0.5], [1, 0], [1, 0.25]]


def test_input_past_the_limit_is_refused(read, monkeypatch):
    monkeypatch.setattr("jaxbounds.cli._files.source._KEPT_UNCOUNTED", 100)
    zeros, far = np.zeros((20_000, 10)), openpyxl.Workbook()
    far.active["A1"] = far.active["XFD1048576"] = 1
    padded = io.BytesIO(NAMED["xlsx"])
    with zipfile.ZipFile(padded, "a", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("xl/padding.xml", " " * 2_000_000)
    assert read(gzip.compress(b"0,1\n" * 1000), "certify --max-size 0.001").values.shape == (
        2,
        1000,
    )
    for content, measure in [
        ("0.123456789\n" * 100_000, ","),
        ("0,0\n" * 100_000, " at 8 bytes a cell"),
        (gzip.compress(b"0\n" * 10**6), " once decompressed"),
        ("".join(f'{{"{i}": 0}}\n' for i in range(900)), " at 8 bytes a cell"),
        (padded.getvalue(), " once decompressed"),
        (saved(far.save), " at 8 bytes a cell"),
        (pd.DataFrame(zeros).rename(columns=str).to_parquet(), " at 8 bytes a cell"),
        (pd.DataFrame({"a": ["x" * 1000] * 2000}).to_parquet(), " once decompressed"),
    ]:
        with pytest.raises(ValueError, match=f"over the limit of 0.001 GB{measure}"):
            read(content, "certify --max-size 0.001")


def test_read_table_decompresses_zstd(read):
    zstd = pytest.importorskip("compression.zstd")
    assert read(zstd.compress(LINES.encode())).values.T.tolist() == ROWS[1:]
    with pytest.raises(ValueError, match="damaged or truncated"):
        read(zstd.compress(LINES.encode())[:-5])


def test_read_table_accepts_a_long_npy_header(read):
    records = np.ones(3, [(f"model_number_{i}", "f8") for i in range(450)])
    assert read(saved(lambda x: np.save(x, records)), "certify --no-model").values.shape == (450, 3)


def test_read_table_verifies_parquet_checksums(read):
    content = FRAME.to_parquet(compression=None, write_page_checksum=True, write_statistics=False)
    with pytest.raises(ValueError, match="checksum"):
        read(content.replace(np.float64(0.07).tobytes(), bytes(8)))


def test_read_table_distinguishes_parquet_uuids(read):
    pa, parquet = pytest.importorskip("pyarrow"), pytest.importorskip("pyarrow.parquet")
    ids = pa.array([bytes([200 + i]) * 16 for i in (0, 1, 1)], pa.uuid())
    content = saved(lambda x: parquet.write_table(pa.table({"id": ids, "a": [0, 1, 1]}), x))
    assert read(content).groups.tolist() == [0, 1, 1]


def test_read_table_rejects_formulas_saved_as_zero(read):
    output = io.BytesIO()
    with (
        zipfile.ZipFile(io.BytesIO(workbook([["a"], ["=1"], ["=0"]]))) as source,
        zipfile.ZipFile(output, "w") as archive,
    ):
        for name in source.namelist():
            archive.writestr(name, re.sub(rb"<v ?/>|<v></v>", b"<v>0</v>", source.read(name)))
    with pytest.raises(ValueError, match="row 2, column 1 holds a formula that was never"):
        read(output.getvalue())


def test_classes_may_be_words_numbers_or_booleans(read):
    found, labels, classes = read(
        "id,Truth,a,b,file\n7,cat, cat,dog,x.png\n3,dog,owl,dog,y.png\n", "vote --label truth"
    )
    assert (found.names, classes) == (["a", "b"], ["cat", "dog", "owl"])
    assert (found.values != labels).tolist() == [[False, True], [True, False]]
    assert read.source.notes[-1] == "Never a label, and so always wrong: 'owl'."
    assert len(read("Votes, of, May\ny,0,1\ncat,cat,dog\n", "vote --label y")[1]) == 1
    assert read("y,a\né,e\u0301\n", "vote --label y")[2] == ["é"]
    found, labels, classes = read("y;a;b\n1;1,0;TRUE\n0;1,0;FALSE\n", "vote --label 1")
    assert (classes, (found.values != labels).tolist()) == ([1, 0], [[False, True], [False, False]])
    assert read("y,model\nEU,NA\nNA,NA\nEU,EU\n", "vote --label y")[2] == ["EU", "NA"]


def test_a_vote_that_is_no_answer_is_wrong(read):
    found, labels, _ = read("y,a\n0,0\n1,[invalid]\n1,\n", "vote --label y --missing worst")
    assert (found.values != labels).tolist() == [[False, True, True]]
    assert read.source.notes[-1] == "Never a label, and so always wrong: '[invalid]', ''."


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("y,a\ncat,cat\ndog,\n", "row 3, column 'a': the value is missing"),
        ("y,a\ncat,Cat\ndog,dog\n", "differs only in case"),
        ("y,a\n1.1,1.1\n1.10,1.1\n", "'1.10' may or may not be the same as '1.1'"),
        ("y,a\n0,0\n1,0.7\n", "row 3, column 'a': '0.7' is a score and no class"),
        ("y,a,b\ncat,cat,cat\nNA,NA,NA\n", "row 3, column 'y': the value is missing"),
        ("y,a\ncat,0\ndog,1\n", "is never a label"),
        ("y,a\n" + "cat,dog\ndog,dog\n" * 150 + "y,a\n", "row 302, column 'y': 'y' repeats"),
        ("yy,a\n0,0\n", "no column 'y' for --label; did you mean 'yy'"),
        ("Y,Y ,a\n0,0,0\n", "could mean"),
    ],
    ids=range(9),
)
def test_a_doubtful_class_is_named(content, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, "vote --label y")


def test_a_log_by_names_or_by_position(read):
    log, arms = read("Item ID,Click,Propensity Score\n109,1,25%\n12,0,0.5\n", "evaluate")
    assert (arms, log.actions.tolist()) == (["12", "109"], [1, 0])
    assert (log.rewards.tolist(), log.propensities.tolist()) == ([1, 0], [0.25, 0.5])
    log, arms = read("2 1 0 1 \n0 0 1 1 \n", "evaluate --uniform --num-arms 4")
    assert (len(arms), log.actions.tolist(), log.propensities.tolist()) == (4, [2, 0], [0.25] * 2)
    assert read("9007199254740993 1 .5\n", "evaluate")[1] == ["9007199254740993"]
    assert read("1 0\n2 1\n" * 10, "evaluate --uniform")[0].propensities[0] == 0.5
    with pytest.raises(ValueError, match="contradicts --uniform"):
        read("a 0\n" * 500 + "b 1\n" * 10, "evaluate --uniform")


def test_costs_and_other_ranges_become_rewards(read):
    for content, flags in (
        ("action,cost,probability\n2,-1,.5\n1,1,.25\n", "--range -1 3"),
        ("arm,ms,pscore\n2,0,.5\n1,100,.25\n", "--cost ms --range 0 200"),
        ("arm,reward,cost,pscore\n2,5,0,.5\n1,3,0,.25\n", "--range 1 5"),
        ("2:-1:0.5 | a b:1\n\n1:0:0.25e+00 'tag|ns c\n", "--range -1 1"),
    ):
        log, arms = read(content, f"evaluate {flags} --num-arms 3")
        assert [arms[i] for i in log.actions] == ["2", "1"]
        assert (log.rewards.tolist(), log.propensities.tolist()) == ([1, 0.5], [0.5, 0.25])
    assert arms == ["1", "2", "3"]


@pytest.mark.parametrize(
    ("content", "flags", "message"),
    [
        ("2 1 1 1\n0 0 1 1\n", "", "--propensity, or say --uniform"),
        ("2 1\n0 0\n", "--uniform", "give --num-arms"),
        ("2 1\n0 0\n", "--uniform --num-arms 1", "it has 2 different actions"),
        ("arm,reward,pscore\n0,1,.5\n1,1,0\n", "", "row 3, column 'pscore': '0' is no propensity"),
        ("arm,reward,pscore\n0,1,.5\n0,1,.5\nx,1,1\n", "", "row 4, column 'arm': 'x' is no arm"),
        ("arm,reward,pscore\n0,2,.5\n", "", "row 2, column 'reward': '2' is outside"),
        ("arm,click,pscore\na,1,.5\nb,0,.5\nMean,.5,.5\n", "", "'Mean' looks like a summary"),
        ("arm,click,pscore\n0,1,.7\n1,0,.3\n", "--uniform --num-arms 2", "which 'pscore' is not"),
        ("arm,cost,pscore\n0,-1,.5\n", "", "what a cost can be, with --range"),
        ("shared | u\n0:1:0.5 | a\n| b\n", "", "row 1 lacks the single action:cost:probability"),
        ("a,b\n0,1\n", "--action a --reward a", "asked for twice"),
    ],
)
def test_a_doubtful_log_is_refused(content, flags, message, read):
    with pytest.raises(ValueError, match=message):
        read(content, f"evaluate {flags}")
