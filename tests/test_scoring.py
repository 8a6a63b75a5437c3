import csv
import gzip
import json
import os
from pathlib import Path

import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from openpyxl import load_workbook
from support import TOPICS, codes, embedpipe, labelled_rows, printed, read_csv, write_csv

from embedpipe.scoring.journal import Journal
from embedpipe.tables import table
from embedpipe.tables.formulas import escape_formula, unescape_formula
from embedpipe.tables.table import text_schema
from embedpipe.tables.writing import table_writer

ADDED = ["prediction", "confidence", "proba_apple", "proba_mango", "proba_zebra"]
ZEBRA, APPLE = "herd hoof stripe savanna", "cider pie orchard core"


@pytest.fixture
def score(model):
    return lambda file, *options, out="out.csv", **more: embedpipe(
        "score", model, file, "--out", out, *options, **more
    )


def test_every_row_and_column_comes_back_as_typed(score):
    rows = [["007", f" {ZEBRA}\r\n", "1.50", ""], ["123456789012345678", APPLE, "NA", 'a,"b"\rc']]
    result = score(write_csv("in.csv", ["id", " Text", "price", ""], rows, delimiter=";"))
    scored = read_csv("out.csv")
    assert list(scored[0]) == ["id", " Text", "price", "", *ADDED]
    assert [list(row.values())[:5] for row in scored] == [[*rows[0], "zebra"], [*rows[1], "apple"]]
    assert (result["rows"], result["encoded"], result["warnings"]) == (2, 2, [])
    assert sorted(path.name for path in Path().iterdir()) == ["in.csv", "out.csv"]


READERS = {
    ".csv": pd.read_csv,
    ".csv.gz": pd.read_csv,
    ".tsv": pd.read_table,
    ".parquet": pd.read_parquet,
    ".xlsx": lambda path: pd.read_excel(path, engine="openpyxl"),
    ".jsonl": lambda path: pd.read_json(path, lines=True),
}


@pytest.mark.parametrize("ending", READERS)
@pytest.mark.parametrize("categorical", [False, True])
def test_a_row_with_no_text_gets_an_empty_prediction_in_every_format(score, ending, categorical):
    texts = pd.Series([ZEBRA, None, "", "  "], dtype="category" if categorical else "str")
    pd.DataFrame({"id": range(4), "text": texts}).to_parquet("in.parquet")
    result = score("in.parquet", out=f"out{ending}")
    scored = READERS[ending](f"out{ending}")
    assert (result["encoded"], codes(result)) == (1, {"empty_texts"})
    assert (scored["id"].tolist(), scored["prediction"][0]) == ([0, 1, 2, 3], "zebra")
    assert scored[ADDED][1:].isna().all(axis=None)
    assert scored[ADDED[2:]].iloc[0].sum() == pytest.approx(1)


@pytest.mark.parametrize("ending", [".csv", ".parquet", ".xlsx"])
def test_only_a_header_scores_to_only_a_header(score, ending):
    assert score(write_csv("in.csv", ["id", "text"], []), out=f"out{ending}")["rows"] == 0
    scored = READERS[ending](f"out{ending}")
    assert (list(scored), len(scored)) == (["id", "text", *ADDED], 0)


def test_a_file_with_no_text_at_all_scores(score):
    score(write_csv("in.csv", ["id", "text"], [["1", ""]]), "--top-k", 2)
    assert set(read_csv("out.csv")[0].values()) == {"1", ""}


@pytest.mark.parametrize("labels", [list(TOPICS), [2, 10, 1], [True, False, True], [40, -7, 1000]])
def test_the_largest_probability_names_the_prediction(train, labels):
    names = dict(zip(TOPICS, labels, strict=True))
    pd.DataFrame(
        [[text, names[label]] for text, label in labelled_rows(90)], columns=["text", "label"]
    ).to_parquet("d.parquet")
    train("d.parquet")
    embedpipe("score", "model", "d.parquet", "--out", "out.csv")
    scored = read_csv("out.csv")
    for row in scored:
        best = max((name for name in row if name.startswith("proba_")), key=lambda name: float(row[name]))
        assert (best, row[best]) == (f"proba_{row['prediction']}", row["confidence"])
    assert sum(row["prediction"] == row["label"] for row in scored) > 80


def test_keep_and_top_k(score):
    data = write_csv("in.csv", ["id", "body", "junk"], [["1", ZEBRA, "x"]])
    score(data, "--text", "body", out="all.csv")
    score(data, "--text", "body", "--keep", "ID", "--top-k", 2)
    (full,), (row,) = read_csv("all.csv"), read_csv("out.csv")
    assert list(row) == ["id", "prediction", "confidence", "top_1", "top_1_proba", "top_2", "top_2_proba"]
    assert [row["top_1_proba"], row["top_2_proba"]] == sorted((full[name] for name in ADDED[2:]), key=float)[
        :0:-1
    ]
    assert row["top_2_proba"] == full[f"proba_{row['top_2']}"]


def test_scoring_a_scored_file_adds_a_suffix(score, data):
    score(data)
    assert codes(score("out.csv", out="again.csv")) == {"column_renamed"}
    row = read_csv("again.csv")[0]
    assert [row[f"{name}_2"] for name in ADDED] == [row[name] for name in ADDED]


def test_unnamed_and_repeated_columns_get_names_in_parquet(score):
    score(
        write_csv("in.csv", ["", "text", "a", "a", "a_2"], [["1", ZEBRA, "2", "3", "4"]]), out="out.parquet"
    )
    assert pd.read_parquet("out.parquet").iloc[0, :5].to_dict() == {
        "column_1": "1",
        "text": ZEBRA,
        "a": "2",
        "a_3": "3",
        "a_2": "4",
    }


def test_parquet_columns_keep_their_types(score):
    columns = {"text": [ZEBRA], "when": pa.array([0], pa.timestamp("ms", "UTC")), "tags": [[1, 2]]}
    pq.write_table(pa.table(columns), "in.parquet")
    score("in.parquet", out="out.parquet")
    assert pq.read_table("out.parquet").select(list(columns)) == pq.read_table("in.parquet")


def test_a_frame_keeps_its_index_and_nullable_ids_through_parquet(score):
    ids = pd.array([123456789012345678, None], "Int64")
    frame = pd.DataFrame({"text": ["herd", "pie"], "id": ids}, index=pd.Index(["x", "y"], name="key"))
    frame.to_parquet("in.parquet")
    score("in.parquet", out="out.parquet")
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet")[["text", "id"]], frame)


def test_formulas_stay_text(score):
    cells = ["=1+1", "+cmd|x", "-2+3", "@SUM(A1)", "-1.5", "#N/A"]
    data = write_csv("in.csv", ["text"], [[cell] for cell in cells])
    score(data, "--no-escape-formulas")
    assert [row["text"] for row in read_csv("out.csv")] == cells
    score(data)
    assert [row["text"] for row in read_csv("out.csv")] == [f"'{cell}" for cell in cells[:4]] + cells[4:]
    score(data, out="out.xlsx")
    assert [(cell.value, cell.data_type) for cell in load_workbook("out.xlsx").active["A"][1:]] == [
        (cell, "s") for cell in cells
    ]


@pytest.mark.parametrize("cell", ["-5", "+3.5e-4", "-1 234,50", "-$4.50", "-12%", "-", "'tis", "'-5", "a=b"])
def test_a_number_or_a_harmless_text_is_not_guarded(cell):
    assert escape_formula(cell) == unescape_formula(cell) == cell


@given(st.text("'=+-@ \t5a", max_size=6))
def test_reading_undoes_the_guard_and_nothing_else(cell):
    assert unescape_formula(escape_formula(cell)) == cell
    assert escape_formula(cell).strip()[:1] not in ("=", "@")
    assert escape_formula(unescape_formula(escape_formula(cell))) == escape_formula(cell)


@pytest.mark.parametrize("ending", ["csv", "tsv"])
def test_a_guarded_file_trains_and_scores_as_its_original(train, ending):
    rows = [[f"@{text}", f"+{label}"] for text, label in labelled_rows(90)]
    options = "--text", "=text", "--no-cache"
    train(write_csv("data.csv", ["=text", "label"], rows), *options)
    embedpipe("score", "model", "data.csv", "--out", f"once.{ending}")
    train(f"once.{ending}", *options, "--out", "again")
    assert Path("again/model.json").read_bytes() == Path("model/model.json").read_bytes()
    embedpipe(
        "score", "model", f"once.{ending}", "--keep", "=text", "--keep", "label", "--out", f"twice.{ending}"
    )
    assert Path(f"twice.{ending}").read_text() == Path(f"once.{ending}").read_text()
    assert Path(f"once.{ending}").read_text().splitlines()[1].startswith(f"'{rows[0][0]}")


def test_a_cell_too_long_for_a_spreadsheet_is_not_cut_silently(score):
    assert "32,767 characters" in score(
        write_csv("in.csv", ["text"], [["pie " * 9000]]), out="out.xlsx", code=2
    )
    assert not Path("out.xlsx").exists()


def test_standard_input_and_gzip(score):
    score("-", stdin=gzip.compress(json.dumps({"text": APPLE}).encode()))
    assert read_csv("out.csv")[0]["prediction"] == "apple"


def test_a_model_trained_without_a_header_scores_without_one(train):
    data = write_csv("data.csv", None, labelled_rows(60))
    train(data, "--no-header", "--text", "1", "--label", "2")
    assert embedpipe("score", "model", data, "--out", "out.csv")["rows"] == 60
    assert list(read_csv("out.csv")[0])[:3] == ["1", "2", "prediction"]


def test_score_reads_the_cache_but_does_not_fill_it(train, data):
    train(data)
    write_csv("new.csv", ["text"], [[labelled_rows(1)[0][0]], ["never seen"], ["never seen"]])
    assert [embedpipe("score", "model", "new.csv", "--out", "out.csv")["encoded"] for _ in range(2)] == [1, 1]


def test_a_failed_gate_leaves_the_old_output(score):
    Path("out.csv").write_text("old")
    assert "1 row with no text" in score(
        write_csv("in.csv", ["id", "text"], [["1", ""]]), "--fail-on", "empty_texts", "--overwrite", code=3
    )
    assert Path("out.csv").read_text() == "old"


def test_quiet_is_silent(model, data):
    result = printed("score", model, data, "--out", "out.csv", "--quiet")
    assert (result.stdout, result.stderr) == ("", "")


@pytest.mark.parametrize("alias", [None, os.symlink, os.link])
def test_out_never_destroys_the_input(score, data, alias):
    before = data.read_bytes()
    if alias:
        alias(data, "alias.csv")
    assert "is the input file" in score(data, out="alias.csv" if alias else data.absolute(), code=2)
    assert data.read_bytes() == before


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--out", "out.txt"], "names no format"),
        (["--keep", "lable"], "Did you mean 'label'?"),
        (["--text", "body"], "no column 'body'"),
        (["--pair", "text", "label"], "reads single texts"),
        (["--task", "other"], "has no task 'other'"),
        (["--device", "abacus"], "not available here"),
        (["--encoding", "klingon"], "is unknown"),
        (["--separator", "ab"], "Give one character"),
    ],
)
def test_a_mistake_in_the_options_gets_one_message(score, data, options, message):
    assert message in score(data, *options, code=2)


@pytest.fixture
def interrupted(score, data, monkeypatch):
    """A run over three chunks of 50 rows that stopped after two."""
    monkeypatch.setattr(table, "ROWS_PER_CHUNK", 50)
    write = Journal.write

    def until_the_third(journal, number, *arrays):
        if number == 2:
            raise KeyboardInterrupt
        write(journal, number, *arrays)

    with monkeypatch.context() as patch:
        patch.setattr(Journal, "write", until_the_third)
        score(data, code=130)
    assert not Path("out.csv").exists()


def test_a_resumed_run_redoes_only_damaged_and_unfinished_chunks(interrupted, score, data):
    next(Path(".out.csv.partial").glob("*-0.npz")).write_bytes(b"PK\3\4")
    assert score(data)["encoded"] == 100
    score(data, out="straight.csv")
    assert Path("out.csv").read_bytes() == Path("straight.csv").read_bytes()


def test_resuming_notices_a_changed_input(interrupted, score):
    assert score(write_csv("data.csv", ["text", "label"], labelled_rows(150)[::-1]))["encoded"] == 150


def test_resuming_notices_other_columns(interrupted, score, data):
    assert score(data, "--text", "text", "--text", "label")["encoded"] == 150


def test_resuming_notices_a_changed_model(interrupted, train, data):
    train(data, "--set", "heads.linear.penalty=5", "--no-cache")
    assert embedpipe("score", "model", data, "--out", "out.csv")["encoded"] == 150


def test_an_encoded_file_is_the_input_and_a_list_of_floats(encoder):
    write_csv("in.csv", ["id", "text"], [["007", ZEBRA], ["008", ""]])
    result = embedpipe("encode", "in.csv", "--text", "text", "--encoder", encoder, "--out", "out.parquet")
    frame = pd.read_parquet("out.parquet")
    assert (list(frame), frame["id"][0], codes(result)) == (
        ["id", "text", "embedding"],
        "007",
        {"empty_texts"},
    )
    assert [(vector.shape, vector.dtype) for vector in frame["embedding"]] == [((32,), "float32")] * 2


@given(
    st.lists(st.lists(st.text(st.sampled_from("a1 ,\t\"\r\n=-'é"), max_size=4), min_size=3, max_size=3)),
    st.integers(1, 3),
)
def test_a_csv_file_reads_back_as_the_cells_that_were_written(rows, width):
    rows = [row[:width] for row in rows]
    schema = text_schema("abc"[:width])
    chunk = pa.Table.from_pylist([dict(zip(schema.names, row, strict=True)) for row in rows], schema)
    for name, separator in ("out.csv", ","), ("out.tsv", "\t"):
        with table_writer(Path(name), Path(name), schema, len(rows), escape_formulas=True) as write:
            write(chunk)
        with Path(name).open(newline="", encoding="utf-8") as file:
            written = list(csv.reader(file, delimiter=separator))
        assert written[1:] == [list(map(escape_formula, row)) for row in rows]
