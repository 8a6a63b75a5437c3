"""A model is safe to hand over, and the user's texts stay as closed as they were."""

import json
import os
import pickle
import shutil
import signal
import subprocess
import time
from pathlib import Path

import pandas as pd
import pytest
from support import codes, contents, embedpipe, finish, labelled_rows, read_csv, start, write_csv

from embedpipe import Embedder, TextClassifier
from embedpipe.config import local_paths

HEADER, LINEAR = ["text", "label"], ("--set", "tasks.label.heads=linear", "--threads", "1")
SECRET = "qzxsecret"
ROWS = [[f"{text} {SECRET}", label] for text, label in labelled_rows(90)]


@pytest.fixture(autouse=True)
def usual_umask():
    before = os.umask(0o022)
    yield
    os.umask(before)


def holders(folder, *words):
    """The files that hold one of the words. Parquet compresses its texts."""

    def readable(path, content):
        return pd.read_parquet(Path(folder, path)).to_csv().encode() if path.suffix == ".parquet" else content

    found = {path: readable(path, content) for path, content in contents(folder).items()}
    return {
        str(path) for path, content in found.items() if any(str(word).encode() in content for word in words)
    }


def open_to_others(*paths):
    every = [each for path in map(Path, paths) for each in (path, *path.rglob("*"))]
    return [each for each in every if each.is_file() and each.stat().st_mode & 0o077]


@pytest.mark.parametrize("options", [(), ("--finetune", "--set", "encoders.main.finetune.epochs=1")])
def test_a_model_holds_no_text_no_category_and_no_absolute_path(train, encoder, tmp_path, options):
    own = shutil.copytree(encoder, tmp_path / "encoder")
    config = json.loads((own / "config.json").read_text()) | {"_name_or_path": str(own)}
    (own / "config.json").write_text(json.dumps(config))
    rows = [
        [text, label, f"{label}@example.com", f"{SECRET}-{n}", f"{n} {SECRET}"]
        for n, (text, label) in enumerate(ROWS)
    ]
    data = write_csv(tmp_path / "data.csv", [*HEADER, "sender", "note", "phrase"], rows)
    extras = "--extra", "sender", "--extra", "note", "--extra", "phrase"
    result = train(data, *extras, "--encoder", own, *options)
    assert "unreadable_extras" in codes(result)  # its message quotes cells
    assert not holders("model", SECRET, "@example.com", tmp_path.parent)
    assert holders("model.review", SECRET) == {
        "report.html",
        "suspect-labels.csv",
        "training-rows/label.parquet",
    }
    assert result["report"] == "model.review/report.html"


def test_a_model_holds_no_phone_number(train):
    phones = [4915100000000 + 13_579_111 * n + 7 for n in range(6)]
    rows = [[*row, phones[n % 6]] for n, row in enumerate(ROWS)]
    train(write_csv("data.csv", [*HEADER, "phone"], rows), "--extra", "phone", heads=LINEAR)
    assert not holders("model", *phones)


def test_categories_are_still_told_apart(train):
    rows = [[text, "ab"[n // 3 % 2], f"{'ab'[n // 3 % 2]}@example.com"] for n, (text, _) in enumerate(ROWS)]
    train(write_csv("data.csv", [*HEADER, "sender"], rows), "--extra", "sender", heads=LINEAR)
    write_csv("new.csv", ["text", "sender"], [["pie", "A@example.com "], ["pie", "b@example.com"]])
    embedpipe("score", "model", "new.csv", "--out", "scored.csv")
    assert [row["prediction"] for row in read_csv("scored.csv")] == ["a", "b"]


def test_the_pipeline_file_runs_where_the_whole_project_has_moved(train, encoder, monkeypatch):
    Path("project").mkdir()
    with monkeypatch.context() as inside:
        inside.chdir("project")
        train(
            write_csv("data.csv", HEADER, ROWS),
            "--encoder",
            shutil.copytree(encoder, "encoder"),
            heads=LINEAR,
        )
    shutil.move("project", "moved")
    shutil.rmtree("moved/model.review")
    assert (
        embedpipe("run", "moved/model/pipeline.toml", "--artifacts", "moved/artifacts")["stages"]["fit"]
        == "cached"
    )


def test_a_path_far_from_the_model_is_known_only_to_the_review_folder(train, data, encoder, monkeypatch):
    monkeypatch.setattr(local_paths, "relative_if_near", lambda *_: None)
    train(data, heads=LINEAR)
    assert not holders("model", encoder.parent.name)
    assert embedpipe("run", "model/pipeline.toml")["stages"]["fit"] == "cached"
    shutil.rmtree("model.review")
    assert "--set data_dir=PATH" in embedpipe("run", "model/pipeline.toml", code=2)
    places = "--set", "data_dir=.", "--set", f"encoders.main.model={encoder}"
    assert embedpipe("run", "model/pipeline.toml", *places)["stages"]["fit"] == "cached"


@pytest.mark.parametrize(
    ("path", "start", "relative"),
    [
        ("/home/me/data/a.csv", "/home/me/project/model", "../../data/a.csv"),
        ("/home/me/a.csv", "/srv/model", None),
        ("/home/you/a.csv", "/home/me/model", None),
    ],
)
def test_a_relative_path_never_spells_out_the_absolute_one(monkeypatch, path, start, relative):
    monkeypatch.setenv("HOME", "/home/me")
    assert local_paths.relative_if_near(Path(path), Path(start)) == relative


def test_explanations_quote_rows_only_from_the_models_own_review_folder(train, data):
    def explained(model):
        embedpipe("score", model, data, "--explain", "--out", "scored.csv")
        return pd.read_csv("scored.csv")

    train(data, heads=LINEAR)
    whole = explained("model")
    assert "nearest_1_text" in whole
    shutil.copytree("model", "handed-over")
    pd.testing.assert_frame_equal(explained("handed-over"), whole.loc[:, :"key_words"])
    train(write_csv("other.csv", HEADER, ROWS), "--out", "other", heads=LINEAR)
    shutil.move("other.review", "handed-over.review")
    assert "nearest_1_text" not in explained("handed-over")


def test_a_pickle_holds_no_text_and_no_absolute_path(encoder, tmp_path):
    texts, labels = zip(*ROWS, strict=True)
    settings = {"tasks.label.heads": "linear", "encoders.main.model": str(encoder)}
    fitted = TextClassifier(encoder, settings=settings, artifacts=str(tmp_path / "work"), threads=1).fit(
        texts, labels
    )
    for each in fitted, Embedder(encoder).fit(texts):
        assert str(tmp_path.parent).encode() not in pickle.dumps(each)
        assert pickle.loads(pickle.dumps(each)).get_params() == each.get_params()
    assert SECRET.encode() not in pickle.dumps(fitted)
    pickle.loads(pickle.dumps(fitted)).save("unpickled")
    fitted.save("saved")
    assert not holders("unpickled", SECRET) | holders("unpickled.review", SECRET) | holders("saved", SECRET)
    assert holders("saved.review", SECRET)
    assert not open_to_others("saved.review", "work/inputs")


def text_files(root):
    kinds = "*.parquet", "*.npy", "*.csv", "suspects.json", "diagnosis.json", "*.review/report.html"
    return [path for kind in kinds for path in Path(root).rglob(kind)]


@pytest.mark.parametrize("closed", ["file", "folder", "pipe"])
def test_what_holds_texts_is_no_more_readable_than_their_source(train, encoder, closed):
    Path("source").mkdir(0o700 if closed == "folder" else 0o755)
    data = write_csv("source/data.csv", HEADER, ROWS)
    data.chmod(0o600 if closed == "file" else 0o644)
    given, stdin = ("-", data.read_bytes()) if closed == "pipe" else (data, None)
    options = "--text", "text", "--encoder", encoder, "--artifacts", "out/artifacts"
    embedpipe("train", given, *options, "--label", "label", *LINEAR, "--out", "out/model", stdin=stdin)
    embedpipe("score", "out/model", given, "--out", "out/scored.csv", stdin=stdin)
    embedpipe("encode", given, *options, "--set", "pooling=cls", "--out", "out/vectors.parquet", stdin=stdin)
    embedpipe("match", given, *options, "--set", "pooling=max", "--out", "out/pairs.csv", stdin=stdin)
    embedpipe(
        "score",
        "out/model",
        write_csv("open.csv", HEADER, ROWS[:2]),
        "--explain",
        "--out",
        "out/explained.csv",
    )
    assert len(text_files("out")) > 20
    assert not open_to_others(*text_files("out"), "out/model.review")
    assert len(open_to_others("out/model")) == len(contents("out/model"))


def test_open_data_stays_open_until_it_is_closed(train, data):
    train(data, heads=LINEAR)
    embedpipe("score", "model", data, "--out", "scored.csv")
    assert len(open_to_others(*text_files("."))) == len(text_files("."))
    data.chmod(0o600)
    train(data, heads=LINEAR)
    embedpipe("score", "model", data, "--out", "scored.csv")
    assert not open_to_others(
        "model.review", "scored.csv", *text_files("artifacts/prepare"), *text_files("artifacts/embed")
    )


def test_a_merged_cache_part_is_as_closed_as_any_of_its_own(data, encoder):
    write_csv("closed.csv", HEADER, ROWS).chmod(0o600)
    for file in data, "closed.csv":
        embedpipe("encode", file, "--text", "text", "--encoder", encoder, "--out", "vectors.parquet")
    assert embedpipe("cache", "compact")["parts"] == 1
    assert not open_to_others(*text_files("artifacts"))


@pytest.mark.parametrize("holds_the_users_file", [False, True])
def test_git_sees_the_model_and_no_text(train, data, holds_the_users_file):
    git = shutil.which("git") or pytest.skip("git is not on the PATH")
    subprocess.run([git, "init", "--quiet"], check=True)
    Path("artifacts").mkdir()
    if holds_the_users_file:
        Path("artifacts/mine.txt").touch()
    train(data, heads=LINEAR)
    seen = subprocess.check_output([git, "ls-files", "--others", "--exclude-standard"], text=True).split()
    assert "model/model.json" in seen
    others = [name for name in seen if not name.startswith("model/")]
    assert others == (["artifacts/mine.txt", "data.csv"] if holds_the_users_file else ["data.csv"])


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_the_copy_of_standard_input_is_removed_on_a_signal(model, number):
    (temporary := Path("temporary").absolute()).mkdir()
    before = signal.signal(number, signal.SIG_DFL)  # as it is outside nohup
    environment = os.environ | {"TMPDIR": str(temporary)}
    process = start("score", model, "-", "--out", "scored.csv", stdin=subprocess.PIPE, env=environment)
    signal.signal(number, before)
    while not (copies := list(temporary.glob("*/stdin"))):
        assert process.poll() is None
        time.sleep(0.02)
    assert not open_to_others(*copies)
    process.send_signal(number)
    finish(process, 128 + number)
    assert not list(temporary.glob("embedpipe-*"))
