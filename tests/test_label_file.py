"""People's work in the file of labels is never lost."""

import csv
import random
import re
import shutil
import signal
import stat
import time
from pathlib import Path
from zipfile import ZipFile

import openpyxl
import pytest
from labeller import CLASSES, HEADER, ROWS, TRUTH, fill_in, read_labels, save_labels
from support import LINEAR_HEAD, STORED, codes, embedpipe, finish, start, write_csv

from embedpipe.labelling.history import History
from embedpipe.labelling.session import Session


def test_a_file_that_was_sorted_widened_and_saved_by_excel_gives_the_same_round(label):
    label(*CLASSES, batch=110)
    rows = fill_in()
    history = Path(".labels.csv.history").read_bytes()
    plain = label(*CLASSES)
    added = read_labels()[110:]

    Path(".labels.csv.history").write_bytes(history)
    rows = [{"note": f"=LEN(C{n})", **dict(reversed(row.items()))} for n, row in enumerate(rows)]
    rows.sort(key=lambda row: row["label"])
    save_labels(rows, encoding="utf-8-sig", delimiter=";")
    saved = b"\xef\xbb\xbfOur labels;;;;;\r\n" + Path("labels.csv").read_bytes()[3:]
    Path("labels.csv").write_bytes(saved + b";;;;;\r\n")
    result = label(*CLASSES)
    assert (result["labelled"], result["warnings"]) == (110, [])
    assert result["estimate"] == plain["estimate"]
    assert Path("labels.csv").read_bytes().startswith(saved)
    now = csv.DictReader(Path("labels.csv").read_text("utf-8-sig").splitlines()[1:], delimiter=";")
    assert list(now)[110:] == [row | {"note": ""} for row in added]


def test_a_workbook_keeps_its_other_sheets_formats_and_formulas(label, train):
    label(*CLASSES, out="labels.xlsx")
    book = openpyxl.load_workbook("labels.xlsx")
    sheet = book.active
    for row in sheet.iter_rows(min_row=2):
        row[0].value, row[3].value = int(row[0].value), TRUTH[row[1].value]
    sheet["F1"], sheet["F2"] = "length", "=LEN(B2)"
    sheet["B2"].font = openpyxl.styles.Font(bold=True)
    book.create_sheet("Guide", 0)["A1"] = "How we label"
    book.save("labels.xlsx")

    result = label(*CLASSES, out="labels.xlsx")
    assert (result["labelled"], result["waiting"], result["warnings"]) == (20, 20, [])
    guide, sheet = openpyxl.load_workbook("labels.xlsx")
    assert (guide["A1"].value, sheet["F2"].value, sheet["B2"].font.bold) == ("How we label", "=LEN(B2)", True)
    assert sheet.max_row == 41
    counts = train("labels.xlsx", heads=LINEAR_HEAD)["tasks"]["label"]["rows"]
    assert counts["train"] + counts["valid"] == 20


def test_a_label_that_is_a_formula_keeps_its_value(label):
    label(out="labels.xlsx")
    book = openpyxl.load_workbook("labels.xlsx")
    book.active["D2"] = "=1+1"
    book.save("draft.xlsx")
    with ZipFile("draft.xlsx") as draft, ZipFile("labels.xlsx", "w") as saved:
        for name in draft.namelist():  # a spreadsheet stores the value too
            saved.writestr(name, re.sub(rb"</f><v\s*(/>|></v>)", b"</f><v>2</v>", draft.read(name)))
    for _ in range(2):
        assert label(out="labels.xlsx")["labelled"] == 1


@pytest.mark.parametrize("out", ["labels.csv", "labels.tsv", "labels.xlsx"])
def test_odd_texts_stay_text_and_are_recognised_again(label, out):
    texts = [
        "=1+1",
        "@cmd|' /c calc'!A0",
        'say "a",\r\nthen;\tb',
        "bell \x07 _x0041_",
        "\U0001f600",
        "x" * 40_000,
    ]
    write_csv("pile.csv", ["text"], [[text] for text in texts])
    assert label(out=out)["waiting"] == 6
    if out.endswith("xlsx"):
        assert {cell.data_type for cell in openpyxl.load_workbook(out).active["B"]} == {"s"}
    else:
        written = read_labels(out, delimiter="\t" if out.endswith("tsv") else ",")
        assert {"'=1+1", texts[2]} <= {row["text"] for row in written}
    result = label(out=out)
    assert (result["waiting"], result["warnings"]) == (6, [])


def test_ids_and_texts_that_excel_rewrote_are_no_change_of_the_source(label):
    rows = [["007", "first text"], ["12345678901234567", "second text"], ["3", "1/2"], ["4", "-bad day"]]
    write_csv("pile.csv", ["key", "text"], rows)
    label("--id", "key")
    rewritten = {"007": "7", "12345678901234567": "1.23457E+16", "1/2": "02-Jan", "'-bad day": "#NAME?"}
    save_labels([{name: rewritten.get(cell, cell) for name, cell in row.items()} for row in read_labels()])
    result = label("--id", "key")
    assert (result["waiting"], result["warnings"]) == (4, [])


def test_a_short_text_with_a_number_is_not_taken_for_another(label):
    write_csv("pile.csv", ["text"], [["order 123 is late"], ["great :)"], ["great :("]])
    assert label()["waiting"] == 3
    write_csv("pile.csv", ["text"], [["refund my 20 euros"], ["great :)"], ["great :("]])
    result = label()
    assert (result["waiting"], codes(result)) == (4, {"source_changed"})


def test_the_suggestions_may_be_deleted(label):
    label(*CLASSES)
    save_labels([{name: row[name] for name in HEADER if name != "suggested_label"} for row in fill_in()])
    assert label(*CLASSES)["waiting"] == 20
    assert list(read_labels()[-1]) == ["row", "text", "label", "picked"]


def test_several_text_columns_keep_their_names(label):
    write_csv("pile.csv", ["Subject", "text"], [[name, text] for text, name in ROWS])
    label("--text", "subject")
    assert list(read_labels()[0]) == ["row", "text", "Subject", *HEADER[2:]]


def test_a_source_that_has_grown_is_no_change(label):
    write_csv("pile.csv", ["text"], [[text] for text, _ in ROWS[:20]])
    label()
    fill_in()
    write_csv("pile.csv", ["text"], [[text] for text, _ in ROWS])
    result = label()
    assert (result["waiting"], result["warnings"]) == (20, [])


@pytest.mark.parametrize("texts", [ROWS[::-1], ROWS[300:]], ids=["sorted", "cut"])
def test_a_changed_source_is_noticed_and_the_labels_stay_with_their_texts(label, texts):
    label()
    before = fill_in()
    write_csv("pile.csv", ["text"], [[text] for text, _ in texts])
    assert "pile.csv has changed" in label("--fail-on", "source_changed", code=3)
    assert read_labels() == before
    assert codes(label()) == {"source_changed"}
    after = read_labels()
    assert after[:20] == before
    assert len({row["text"] for row in after}) == 40


def test_a_deleted_row_stays_away_and_an_added_one_is_learnt_from(label):
    write_csv("pile.csv", ["text"], [[text] for text, _ in ROWS[:25]])
    label()
    deleted, *kept = fill_in()
    save_labels([*kept, dict.fromkeys(HEADER, "") | {"text": "my own example", "label": "mango"}])
    result = label()
    assert (result["labelled"], result["waiting"], result["warnings"]) == (20, 5, [])
    assert deleted["text"] not in {row["text"] for row in read_labels()}


def test_a_round_that_an_older_copy_saved_over_comes_again(label):
    label()
    older = fill_in()
    label()
    newer = read_labels()
    save_labels(older)
    label()
    assert read_labels() == newer
    save_labels(older)  # twice is on purpose
    label()
    assert {row["text"] for row in read_labels()[20:]}.isdisjoint(row["text"] for row in newer)


def test_labels_that_are_saved_during_a_round_are_kept(label, monkeypatch):
    label()
    fill_in(count=10)
    pick = Session._pick
    monkeypatch.setattr(Session, "_pick", lambda *arguments: (fill_in(), pick(*arguments))[1])
    assert label()["labelled"] == 20
    assert [bool(row["label"]) for row in read_labels()] == [True] * 20 + [False] * 10


@pytest.mark.parametrize("marker", ["~$labels.csv", "~$bels.csv", ".~lock.labels.csv#"])
def test_a_file_that_is_open_in_a_spreadsheet_is_left_alone(label, marker):
    label()
    Path(marker).touch()
    assert label()["waiting"] == 20  # there is nothing to write
    before = fill_in()
    assert "open in a spreadsheet" in label(code=2)
    assert read_labels() == before


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("text,label\nmine,a\n", "has no column 'row'"),
        (",".join(HEADER) + "\n1,caf\xe9,,a,random\n", "CSV UTF-8"),
        (",".join(HEADER) + '\n1,"open,,a,random\n', "not closed"),
        (",".join(HEADER) + "\n1,a text,,,mango\n", "If that is a label"),
    ],
)
def test_a_file_that_cannot_be_read_is_left_as_it_is(label, content, cause):
    Path("labels.csv").write_bytes(content.encode("cp1252"))
    assert cause in label(code=2)
    assert Path("labels.csv").read_bytes() == content.encode("cp1252")


def test_other_mistakes_are_named(label):
    assert "is the input" in label(out="pile.csv", code=2)
    assert ".csv, .tsv or .xlsx" in label(out="labels.txt", code=2)
    assert "Pass --web" in label("--port", 8123, code=2)
    write_csv("pile.csv", ["text", "Label"], [["a", "b"]])
    assert "Rename that text column" in label("--text", "label", code=2)


def test_the_file_and_its_history_are_as_private_as_the_source(label):
    Path("pile.csv").chmod(0o600)
    label()
    assert {stat.S_IMODE(path.stat().st_mode) for path in Path().glob("*labels.csv*")} == {0o600}
    assert not any(row["text"] in Path(".labels.csv.history").read_text() for row in read_labels())


def test_a_stored_history_still_restores_its_answers(encoder):
    shutil.copytree(STORED / "label-history-1", ".", dirs_exist_ok=True)
    result = embedpipe("label", "pile.csv", "--text", "text", "--encoder", encoder, "--out", "labels.csv")
    assert (result["labelled"], result["waiting"]) == (3, 2)
    assert {row["text"]: row["label"] for row in read_labels() if row["label"]} == {
        "Cider, pie": "apple",
        "herd": "zebra",
        "caf\xe9 lassi": "mango",
    }


def test_only_the_latest_answers_count_as_overwritten():
    history = History(answers={1: "a", 2: "b", 3: "c", 4: "d", 5: "e"})
    assert history.overwritten_answers({1: "", 2: "b", 3: "", 4: "changed"}) == {3: "c", 5: "e"}
    assert history.overwritten_answers({1: "", 2: "", 3: "", 4: "", 5: "e"}) == {
        1: "a",
        2: "b",
        3: "c",
        4: "d",
    }
    assert history.overwritten_answers({1: "a", 2: "b", 3: "", 4: "d", 5: "e"}) == {}
    history.rounds = [[1, 2, 3], [4, 5]]
    assert history.overwritten_answers({1: "a", 2: "b"}) == {4: "d", 5: "e"}
    assert history.overwritten_answers({1: "a", 2: "b", 3: "c", 4: "d"}) == {}  # the last row was deleted


@pytest.mark.slow
def test_two_processes_add_one_batch_and_a_kill_loses_nothing(label, encoder):
    label()
    command = (
        "label",
        "pile.csv",
        "--text",
        "text",
        "--encoder",
        encoder,
        "--out",
        "labels.csv",
        "--batch",
        20,
    )
    fill_in()
    started = time.monotonic()
    for process in [start(*command) for _ in range(2)]:
        finish(process)
    seconds = time.monotonic() - started
    assert len({row["text"] for row in read_labels()}) == len(read_labels()) == 40

    chance = random.Random(0)
    for _ in range(5):
        before = fill_in()
        process = start(*command)
        time.sleep(seconds * chance.uniform(0.1, 0.6))
        process.send_signal(signal.SIGKILL)
        process.communicate()
        assert read_labels()[: len(before)] == before
        assert label()["waiting"] == 20
