"""`embedpipe.run` and `embedpipe.load`."""

import logging
import multiprocessing
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import ROOT, labelled_rows, write_csv
from support import embedpipe as command

import embedpipe

TEXTS = [text for text, _ in labelled_rows(40, seed=1)]


def test_the_public_names_are_these_and_no_others():
    estimators, errors = (
        {"Embedder", "TextClassifier", "TextRegressor"},
        {"EmbedpipeError", "GateError", "InputError"},
    )
    assert set(embedpipe.__all__) == {"run", "load", "match"} | estimators | errors
    assert all(callable(getattr(embedpipe, name)) for name in embedpipe.__all__)


def test_run_gives_what_the_command_gives_from_a_file_or_a_dict(data, encoder):
    task = "[tasks.t]\ntrain = 'data.csv'\ntext = 'text'\nlabel = 'label'\n"
    Path("p.toml").write_text(f"{task}[encoders.e]\nmodel = '{encoder}'\n[heads.linear]")
    ours = embedpipe.run("p.toml", settings={"heads.linear.penalty": np.float64(2)}, out="m", threads=1)
    theirs = command("run", "p.toml", "--set", "heads.linear.penalty=2", "--out", "m")
    assert ours["encoded"] == 150
    assert ours | {"encoded": 0, "stages": dict.fromkeys(ours["stages"], "cached")} == theirs
    keys = {
        "tasks": {"t": {"train": data, "text": "text", "label": "label"}},
        "encoders": {"e": {"model": encoder}},
    }
    assert embedpipe.run(keys | {"version": 1, "heads": {"linear": {"penalty": 2}}}, out="m") == theirs
    with pytest.raises(embedpipe.InputError, match="Did you mean 'penalty'"):
        embedpipe.run("p.toml", settings={"heads.linear.penalti": 2})


def test_predict_gives_the_scored_file_under_the_frames_own_index(model):
    frame = pd.DataFrame({" TEXT": [None, *TEXTS, " "], "id": range(42)}, index=[7, 7, *range(40, 0, -1)])
    frame.to_parquet("in.parquet", index=False)
    options = "--coverage", 0.9, "--target-accuracy", 0.8, "--top-k", 2, "--explain"
    result = command("score", model, "in.parquet", "--out", "out.parquet", *options)
    before = frame.copy()
    scored = embedpipe.load(model).predict(frame, coverage=0.9, target_accuracy=0.8, top_k=2, explain=True)
    pd.testing.assert_frame_equal(scored, pd.read_parquet("out.parquet").set_axis(frame.index))
    pd.testing.assert_frame_equal(frame, before)
    assert [each["code"] for each in scored.attrs["warnings"]] == [
        each["code"] for each in result["warnings"]
    ]


def test_every_way_to_hand_over_texts_gives_one_answer(model):
    loaded = embedpipe.load(model)
    expected = loaded.predict(pd.DataFrame({"text": TEXTS})).drop(columns="text")
    for texts in TEXTS, tuple(TEXTS), iter(TEXTS), np.array(TEXTS), pd.Series(TEXTS, dtype="category"):
        pd.testing.assert_frame_equal(loaded.predict(texts), expected)
    pd.testing.assert_frame_equal(loaded.predict(TEXTS[0]), expected[:1], atol=1e-5)
    assert loaded.predict({"body": TEXTS}, text="body").prediction.equals(expected.prediction)
    records = [{"id": "pie cider core", "text": text} for text in TEXTS]
    pd.testing.assert_frame_equal(loaded.predict(records)[list(expected)], expected)
    assert list(loaded.predict([])) == list(expected)
    assert "prediction_2" in loaded.predict(loaded.predict({"text": TEXTS}))


@pytest.mark.parametrize(
    ("rows", "options", "message"),
    [
        ({"txet": ["a"]}, {}, "no column 'text'"),
        ([("a", "b")], {}, "reads 1 text per row"),
        ([("a", "b"), ("c",)], {}, "differ in length"),
        (b"herd", {}, "is one text"),
        (["a", {"text": "b"}], {}, "records must come as a list"),
        (7, {}, "not rows of texts"),
        (["a"], {"coverage": 90}, "between 0 and 1"),
        (["a"], {"top_k": 0}, "1 or more"),
        (["a"], {"task": "lable"}, "Did you mean 'label'"),
    ],
)
def test_a_mistake_is_an_input_error(model, rows, options, message):
    with pytest.raises(embedpipe.InputError, match=message):
        embedpipe.load(model).predict(rows, **options)


def test_a_pair_model_of_an_earlier_release_takes_tuples():
    stored = ROOT / "tests/stored/format-1"
    loaded, expected = embedpipe.load(stored / "pair-model"), pd.read_csv(stored / "pairs-scored.csv")
    pairs = list(expected.iloc[:, :2].itertuples(index=False, name=None))
    for given in pairs, pd.Series(pairs, index=range(len(pairs), 0, -1)):
        np.testing.assert_allclose(loaded.predict(given).prediction, expected.prediction, atol=1e-4)


def test_a_path_may_start_at_home_and_a_url_is_refused(model, monkeypatch):
    monkeypatch.setenv("HOME", str(model.parent))
    assert repr(embedpipe.load("~/model")) == f"embedpipe.load({str(model)!r})"
    with pytest.raises(embedpipe.InputError, match="only the command line accepts"):
        embedpipe.load("s3://bucket/model")


def test_a_model_that_has_answered_still_answers_in_a_fork(model):
    loaded, context = embedpipe.load(model), multiprocessing.get_context("fork")
    expected, answers = list(loaded.predict(TEXTS).prediction), context.Queue()
    child = context.Process(target=lambda: answers.put(list(loaded.predict(TEXTS).prediction)), daemon=True)
    child.start()
    assert answers.get(timeout=60) == expected


def test_threads_get_their_own_answers_and_warnings(model):
    loaded = embedpipe.load(model)
    batches = [[*TEXTS[start : start + 1 + start % 5], *[""] * (start % 2)] for start in range(32)]
    alone = [loaded.predict(texts, coverage=0.9) for texts in batches]
    with ThreadPoolExecutor(8) as threads:
        together = list(threads.map(lambda texts: loaded.predict(texts, coverage=0.9), batches * 3))
    for ours, expected in zip(together, alone * 3, strict=True):
        pd.testing.assert_frame_equal(ours, expected, check_exact=True)
        assert ours.attrs == expected.attrs


def test_a_loaded_model_outlives_its_folder_and_never_mixes_with_the_next(model):
    loaded = embedpipe.load(shutil.copytree(model, "model"))
    shutil.rmtree("model")
    assert loaded.predict(TEXTS, coverage=0.9).prediction.notna().all()
    with pytest.raises(embedpipe.InputError, match="has changed since it was loaded"):
        loaded.predict(TEXTS, explain=True)


def test_warnings_go_to_the_logger(model, caplog):
    with caplog.at_level(logging.WARNING, "embedpipe"):
        embedpipe.load(model).predict([""])
    assert "empty_texts" in caplog.text


@pytest.mark.slow
def test_the_library_prints_nothing(encoder):
    write_csv("data.csv", ["text", "label"], [*labelled_rows(30), ["", "apple"]])
    program = f"""
import embedpipe
task = dict(train="data.csv", text="text", label="label")
done = embedpipe.run(dict(tasks=dict(t=task), encoders=dict(e=dict(model={str(encoder)!r}))), threads=1)
assert done["warnings"] and embedpipe.load(done["model"]).predict([""]).attrs["warnings"]
"""
    finished = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert (finished.returncode, finished.stdout, finished.stderr) == (0, "", "")
