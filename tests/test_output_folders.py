"""An --out that ends in a slash."""

import shutil
import stat
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import polars as pl
import pytest
from support import (
    LINEAR_HEAD,
    codes,
    contents,
    embeddings,
    embedpipe,
    failed_gates,
    foreign_rows,
    labelled_rows,
    write_csv,
)

from embedpipe.scoring import parts as part_writing

ROWS = [[number, text] for number, (text, _) in enumerate(labelled_rows(60, seed=3))]


@pytest.fixture
def parts():
    Path("parts").mkdir()
    for number, start in (1, 0), (2, 20), (10, 40):
        frame = pd.DataFrame(ROWS[start : start + 20], columns=["id", "text"])
        frame.to_parquet(f"parts/part-{number}.parquet")
    return Path("parts")


@pytest.fixture
def score(model, parts):
    def run(*options, code=0):
        return embedpipe("score", model, parts, "--out", "out/", "--no-cache", *options, code=code)

    return run


def names(folder="out"):
    return sorted(path.name for path in Path(folder).iterdir() if path.is_file())


def test_the_parts_hold_what_one_file_would_and_other_tools_read_them_in_order(model, parts, score):
    result = score("--scope", 0.9)
    expected = embedpipe("score", model, parts, "--out", "one.parquet", "--scope", 0.9, "--no-cache")
    assert names() == ["_SUCCESS", "part-01.parquet", "part-02.parquet", "part-10.parquet"]
    pd.testing.assert_frame_equal(pd.read_parquet("out"), pd.read_parquet("one.parquet"), atol=1e-5)
    assert all(result[key] == expected[key] for key in ("rows", "encoded", "counts", "warnings"))
    assert pl.read_parquet("out")["id"].to_list() == list(range(60))
    assert duckdb.sql("select count(*) from 'out/**/*.parquet'").fetchall() == [(60,)]


def test_each_part_keeps_its_format_and_its_subfolder(model):
    Path("in/year=2026").mkdir(parents=True)
    frame = pd.DataFrame(ROWS[:3], columns=["id", "text"])
    frame.to_csv("in/a.csv.gz", index=False)
    frame.to_csv("in/b.txt", sep="\t", index=False)
    frame.to_json("in/c.json", orient="records")
    frame.to_parquet("in/year=2026/part-0")
    embedpipe("score", model, "in", "--out", "deep/out/")
    assert names("deep/out") == ["_SUCCESS", "a.csv.gz", "b.txt.tsv", "c.json.jsonl"]
    assert list(pd.read_parquet("deep/out/year=2026/part-0.parquet").id) == [0, 1, 2]
    assert embedpipe("score", model, "in/a.csv.gz", "--out", "single/")["rows"] == 3
    assert names("single") == ["_SUCCESS", "a.csv.gz"]


def test_after_an_interruption_only_the_missing_parts_are_done(score, monkeypatch):
    stream = part_writing.stream

    def until_the_last(file, *arguments, **options):
        if "10" in file.path.name:
            raise KeyboardInterrupt
        return stream(file, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(part_writing, "stream", until_the_last)
        score(code=130)
    assert names() == ["part-01.parquet", "part-02.parquet"]
    result = score()
    assert (result["rows"], result["encoded"]) == (60, 20)
    assert "_SUCCESS" in names()


def test_a_part_is_done_again_if_anything_that_it_depends_on_has_changed(score, fast_model, parts):
    write_csv(parts / "part-11.csv", ["id", "text"], [[60, ""]])
    before_the_end = "--fail-on", "empty_texts"

    score(*before_the_end, code=3)
    assert score()["encoded"] == 0
    score(*before_the_end, code=3)
    pd.DataFrame(ROWS[:5], columns=["id", "text"]).to_parquet(parts / "part-2.parquet")
    pd.read_parquet("out/part-10.parquet")[:3].to_parquet("out/part-10.parquet")
    assert score()["encoded"] == 25
    score(*before_the_end, code=3)
    for receipt in Path("out/_receipts").iterdir():
        receipt.write_text("{")
    assert score()["encoded"] == 45
    for options in ("--top-k", 1), ("--keep", "id"):
        score(*before_the_end, *options, code=3)
        assert score()["encoded"] == 45
    embedpipe("score", fast_model, parts, "--out", "out/", *before_the_end, code=3)
    assert score()["encoded"] == 45


def test_no_file_of_the_users_is_lost_and_no_stale_part_stays(score, parts):
    score()
    (parts / "part-1.parquet").rename("kept.parquet")
    before = contents("out")
    assert "holds 'part-01.parquet'" in score(code=2)
    shutil.copy("kept.parquet", "out/mine.parquet")
    assert "mine.parquet, which is not an earlier output" in score("--overwrite", code=2)
    Path("out/mine.parquet").unlink()
    assert contents("out") == before
    Path("out/notes.md").write_text("mine")
    score("--overwrite")
    assert names() == ["_SUCCESS", "notes.md", "part-02.parquet", "part-10.parquet"]
    shutil.copy("kept.parquet", "out/part-02.parquet")
    assert "is not just an earlier output" in score(code=2)
    assert Path("out/part-02.parquet").read_bytes() == Path("kept.parquet").read_bytes()


def test_a_run_that_fails_at_once_leaves_a_finished_folder_as_it_is(model, score):
    score()
    before = contents("out")
    score("--keep", "nope", code=2)
    embedpipe(
        "score", model, write_csv("other.csv", ["body"], [["pie"]]), "--out", "out/", "--overwrite", code=2
    )
    assert contents("out") == before


def test_a_folder_is_not_marked_if_its_parts_would_mislead(model, parts, score, monkeypatch):
    write_csv(parts / "part-20", ["id", "text"], ROWS[:3])
    score()
    pd.DataFrame(ROWS[:3], columns=["id", "text"]).to_parquet(parts / "part-20")
    assert "holds 'part-20.csv'" in score(code=2) and "_SUCCESS" not in names()
    score("--overwrite")
    assert "part-20.csv" not in names()

    write_csv(parts / "part-30.csv", ["id", "text", "prediction"], [[1, "pie", "old"]])
    assert "different names" in score(code=2)
    stream = part_writing.stream

    def change_an_earlier_part(file, *arguments, **options):
        if "30" in file.path.name:
            write_csv(parts / "part-1.parquet", ["id", "text"], ROWS)
        return stream(file, *arguments, **options)

    monkeypatch.setattr(part_writing, "stream", change_an_earlier_part)
    assert "changed while" in score("--keep", "id", code=2) and "_SUCCESS" not in names()


def test_a_place_that_cannot_be_a_folder_of_parts_is_refused(model, parts):
    before = contents(parts)
    for out in "parts/", "parts/out/", "./":
        assert "overlap" in embedpipe("score", model, parts, "--out", out, code=2)
    Path("file").touch()
    assert "is not a folder" in embedpipe("score", model, parts, "--out", "file/", code=2)
    assert "a pipe has no parts" in embedpipe("score", model, "-", "--out", "out/", code=2)
    assert "does not exist" in embedpipe("score", model, "none", "--out", "out/", code=2)
    assert contents(parts) == before


def test_warnings_and_gates_are_about_the_whole_input(model):
    Path("in").mkdir()
    for part in range(30):  # no part alone is large enough to show drift
        write_csv(
            f"in/{part:02}.csv", ["text", "label"], [*foreign_rows(2, part), ["", "x"], ["pie " * 400, "x"]]
        )
    result = embedpipe("score", model, "in", "--out", "out/")
    messages = {warning["code"]: warning["message"] for warning in result["warnings"]}
    assert len(result["warnings"]) == 3 and "drift" in codes(result)
    assert "30 rows with no text" in messages["empty_texts"]
    assert "30 of 120 rows" in messages["cut_texts"]
    assert failed_gates("score", model, "in", "--out", "out/", "--coverage", 0.8)[1] == ["drift"]
    assert "_SUCCESS" not in names()
    assert embedpipe("score", model, "in", "--out", "out/")["warnings"] == result["warnings"]  # from receipts


def test_a_warning_about_many_parts_is_given_once(model):
    Path("in").mkdir()
    for part in range(3):
        write_csv(f"in/{part}.csv", ["id", "text", "note"], [[*ROWS[0], "x"], ROWS[1]])
    (warning,) = embedpipe("score", model, "in", "--out", "out/")["warnings"]
    assert warning["code"] == "short_rows" and "2 other parts" in warning["message"]


def test_one_part_settles_the_order_of_day_and_month_for_the_others(train):
    rows = [
        ["pie", f"{1 + n % 12:02}/{1 + n % 28:02}/2025", "late" if n % 12 > 5 else "early"]
        for n in range(168)
    ]
    rows = [[f"{text} {n}", *rest] for n, (text, *rest) in enumerate(rows)]
    train(write_csv("data.csv", ["text", "day", "label"], rows), "--extra", "day", heads=LINEAR_HEAD)
    Path("in").mkdir()
    write_csv("in/1.csv", ["text", "day"], [["pie 1", "01/12/2025"]])
    write_csv("in/2.csv", ["text", "day"], [["pie 2", "25/01/2025"]])
    embedpipe("score", "model", "in", "--out", "out/")
    assert list(pd.read_csv("out/1.csv").prediction) == ["late"]


def test_a_private_part_stays_private(score, parts):
    (parts / "part-2.parquet").chmod(0o600)
    score()
    assert stat.S_IMODE(Path("out/part-02.parquet").stat().st_mode) == 0o600


def test_encode_writes_parts_too(encoder, parts):
    encoding = "encode", parts, "--text", "text", "--encoder", encoder, "--out"
    embedpipe(*encoding, "out/")
    embedpipe(*encoding, "one.parquet")
    np.testing.assert_allclose(embeddings("out"), embeddings("one.parquet"), atol=1e-6)
