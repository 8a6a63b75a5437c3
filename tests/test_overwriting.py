"""Nothing of the user's is destroyed."""

import random
import shutil
import stat
from itertools import product
from pathlib import Path

import pandas as pd
import pytest
from openpyxl import load_workbook
from support import STORED, TOPICS, contents, embedpipe, finish, labelled_rows, make_writer, start, write_csv

import embedpipe as library
from embedpipe import files
from embedpipe.scoring import stream

HEADER, LINEAR = ["text", "label"], ("--set", "tasks.label.heads=linear", "--threads", "1")
COMMANDS = "score", "encode", "match"


@pytest.fixture
def write(model, encoder):
    """Run a command on a small file."""
    write_csv("new.csv", HEADER, labelled_rows(6))

    def run(command, out, *options, file="new.csv", code=0):
        reading = [model, file] if command == "score" else [file, "--text", "text", "--encoder", encoder]
        return embedpipe(command, *reading, "--out", out, *options, code=code)

    return run


def is_refused(write, command, out):
    before = Path(out).read_bytes()
    return "--overwrite" in write(command, out, code=2) and Path(out).read_bytes() == before


@pytest.mark.parametrize("command", COMMANDS)
def test_a_file_of_the_users_is_refused_before_any_work_unless_overwrite_is_given(write, data, command):
    assert is_refused(write, command, data)
    assert not Path("artifacts").exists()
    write(command, data, "--overwrite")
    assert len(pd.read_csv(data)) < 150
    assert "is the input file" in write(command, "new.csv", "--overwrite", code=2)


@pytest.mark.parametrize(
    ("command", "ending"),
    [*product(COMMANDS, ["csv", "tsv", "csv.gz", "jsonl", "parquet"]), ("score", "xlsx"), ("match", "xlsx")],
)
def test_only_an_earlier_output_of_the_same_command_is_replaced(write, command, ending):
    out, other = (
        f"out.{ending}",
        write_csv("other.csv", ["a;b|c", "", "text"], [[1, 2, "pie"], [3, 4, "-herd"]]),
    )
    Path(out).touch()
    write(command, out, file=other)
    write(command, out)
    assert is_refused(write, "match" if command == "score" else "score", out)


@pytest.mark.parametrize(
    "options",
    [("--top-k", 2), ("--coverage", 0.8, "--target-accuracy", 0.8, "--explain"), ("--keep", "label")],
)
def test_a_scored_file_is_known_whatever_its_options_and_suffix(write, options):
    write("score", "once.csv", *options)
    write("score", "once.csv")
    write("score", "twice.csv", *options, file="once.csv")
    assert write("score", "twice.csv")["rows"] == 6


@pytest.mark.parametrize("sample", sorted(STORED.glob("format-2/*ed.csv")), ids=lambda path: path.name)
def test_what_an_earlier_release_scored_is_replaced(write, sample):
    assert write("score", shutil.copy(sample, "out.csv"))["rows"] == 6


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize("column", ["checked_by", "", "needs_review", "proba_checked"])
def test_an_output_that_has_gained_a_column_is_kept(write, command, column):
    write(command, "out.csv")
    pd.read_csv("out.csv").assign(**{column: "me"}).to_csv("out.csv", index=False)
    assert is_refused(write, command, "out.csv")


def test_a_workbook_that_has_gained_a_sheet_is_kept(write):
    write("score", "out.xlsx")
    book = load_workbook("out.xlsx")
    book.create_sheet("notes").append(["mine"])
    book.save("out.xlsx")
    assert is_refused(write, "score", "out.xlsx")


def test_labels_in_a_column_named_prediction_are_kept(write):
    assert is_refused(write, "score", write_csv("out.csv", ["text", "prediction"], labelled_rows(3)))


def test_a_scored_file_on_which_the_model_was_then_trained_is_kept(model, train, data):
    embedpipe("score", model, data, "--out", "labelled.csv")
    train("labelled.csv", heads=LINEAR)
    assert "holds the labelled rows" in embedpipe("score", "model", data, "--out", "labelled.csv", code=2)


def test_a_list_of_suspect_labels_is_kept(write, model):
    assert is_refused(
        write, "score", shutil.copy(model.parent / "model.review/suspect-labels.csv", "out.csv")
    )


def test_the_file_on_standard_input_is_kept(write, model):
    write("score", "out.csv")
    with Path("out.csv").open() as file:
        assert "is the input file" in finish(start("score", model, "-", "--out", "out.csv", stdin=file), 2)


def test_a_file_that_is_saved_there_during_the_work_is_kept(write, monkeypatch):
    compute_chunks = stream.compute_chunks

    def save_a_file_first(*arguments):
        Path("out.csv").write_text("mine")
        return compute_chunks(*arguments)

    monkeypatch.setattr(stream, "compute_chunks", save_a_file_first)
    assert "--overwrite" in write("score", "out.csv", code=2)
    assert Path("out.csv").read_text() == "mine"


@pytest.mark.parametrize("mode", [0o600, 0o640, 0o664])
@pytest.mark.parametrize("command", COMMANDS)
def test_a_replaced_file_keeps_its_permissions(write, command, mode):
    write(command, "out.parquet")
    Path("out.parquet").chmod(mode)
    write(command, "out.parquet")
    assert stat.S_IMODE(Path("out.parquet").stat().st_mode) == mode


@pytest.mark.slow
def test_the_other_commands_keep_the_users_files_too(data, encoder):
    generate = (
        "generate",
        write_csv("new.csv", ["text"], [["pie"]]),
        "--text",
        "text",
        "--model",
        make_writer("writer"),
    )
    embedpipe("init", data, "--text", "text", "--label", "label", "--encoder", encoder)
    sweep = "sweep", "pipeline.toml", "--over", "seed=0", *LINEAR
    for command, out in (generate, "mine.csv"), (sweep, "mine.csv"), (sweep, "plot.csv"):
        write_csv("mine.csv", HEADER, labelled_rows(3))
        Path("plot.svg").write_text("<svg/>")
        assert "--overwrite" in embedpipe(*command, "--out", out, code=2)
        embedpipe(*command, "--out", out, "--overwrite")
        embedpipe(*command, "--out", out)
    Path("tok").mkdir()
    for name in "tokenizer.json", "tokenizer_config.json":
        shutil.copy(encoder / name, "tok")
    tokenizer = (
        "tokenizer",
        "train",
        data,
        "--text",
        "text",
        "--algorithm",
        "bpe",
        "--vocab-size",
        50,
        "--out",
        "tok",
    )
    assert "--overwrite" in embedpipe(*tokenizer, code=2)
    embedpipe(*tokenizer, "--overwrite")
    embedpipe(*tokenizer)


@pytest.fixture
def noise():
    rng = random.Random(0)
    return write_csv(
        "noise.csv", HEADER, [[text, rng.choice(list(TOPICS))] for text, _ in labelled_rows(150)]
    )


def test_a_model_that_is_no_better_than_the_baseline_does_not_replace_one_that_was(train, data, noise):
    train(noise, "--out", "poor", heads=LINEAR)
    train(noise, "--out", "poor", "--seed", 1, heads=LINEAR)
    train(data, heads=LINEAR)
    before = contents("model"), contents("model.review")
    for budget in (), ("--budget", "0.01s"):
        assert "pass --overwrite" in train(noise, *budget, heads=LINEAR, code=3)
    assert "pass --overwrite" in embedpipe("run", "poor/pipeline.toml", "--out", "model", code=3)
    with pytest.raises(library.GateError):
        library.run("poor/pipeline.toml", out="model")
    assert "could not be measured" in train(noise, "--valid", noise, heads=LINEAR, code=3)
    assert (contents("model"), contents("model.review")) == before
    train(noise, "--overwrite", heads=LINEAR)
    assert contents("model") != before[0]


def test_a_model_of_an_earlier_format_is_guarded_too(train, noise):
    shutil.copytree(STORED / "int8-model-2/model", "model")
    assert "pass --overwrite" in train(noise, heads=LINEAR, code=3)


def test_an_edited_pipeline_file_is_kept_and_an_unedited_one_is_not(train, data):
    train(data, heads=LINEAR)
    train(data, "--seed", 1, heads=LINEAR)
    assert not list(Path("model.review").glob("edited-*"))
    edited = Path("model/pipeline.toml").read_bytes() + b"# mine\n"
    Path("model/pipeline.toml").write_bytes(edited)
    for seed in 1, 2:
        train(data, "--seed", seed, heads=LINEAR)
        assert [path.read_bytes() for path in Path("model.review").glob("edited-pipeline-*.toml")] == [edited]


@pytest.mark.parametrize("is_edited", [False, True])
def test_the_edits_in_a_model_of_an_earlier_format_move_to_the_review_folder(train, data, is_edited):
    shutil.copytree(STORED / "int8-model-2/model", "model")
    edits = {
        "suspect-labels.csv": b"row,label\n1,mango\n",
        "pipeline.toml": b"# mine",
        "edited-labels-0.csv": b"older",
    }
    for name, content in edits.items() if is_edited else ():
        Path("model", name).write_bytes(content)
    train(data, *(["--corrections", "model/suspect-labels.csv"] if is_edited else []), heads=LINEAR)
    kept = {path.read_bytes() for path in Path("model.review").glob("edited-*")}
    assert kept == (set(edits.values()) if is_edited else set())
    assert not {".csv", ".parquet"} & {path.suffix for path in contents("model")}
    assert embedpipe("run", "model/pipeline.toml")["stages"]["fit"] == "cached"


def test_the_review_folder_keeps_the_users_files_when_its_model_is_gone(train, data):
    train(data, heads=LINEAR)
    shutil.rmtree("model")
    for name in "notes.txt", "suspect-labels.csv":
        Path("model.review", name).write_text(name)
    train(data, heads=LINEAR)
    assert {b"notes.txt", b"suspect-labels.csv"} <= set(contents("model.review").values())


def test_another_folder_in_the_place_of_the_review_folder_is_kept(train, data):
    Path("model.review").mkdir()
    Path("model.review/report.html").write_text("mine")
    assert "left as it is" in train(data, code=2)
    assert not Path("artifacts").exists()


def test_the_two_folders_are_replaced_together_and_keep_their_permissions(train, data, monkeypatch):
    train(data, heads=LINEAR)
    Path("model").chmod(0o750)
    before, exchange = (contents("model"), contents("model.review")), files._exchange

    def failing(draft, path):
        if path.name == "model":
            raise OSError(5, "Input/output error")
        exchange(draft, path)

    with monkeypatch.context() as patched:
        patched.setattr(files, "_exchange", failing)
        train(data, "--set", "split_seed=1", heads=LINEAR, code=2)
    assert (contents("model"), contents("model.review")) == before
    train(data, "--set", "split_seed=1", heads=LINEAR)
    assert stat.S_IMODE(Path("model").stat().st_mode) == 0o750
