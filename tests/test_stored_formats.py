"""What a release stored must open in every later one. Add a folder for a new format, and never edit one."""

import shutil
import tomllib
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from support import STORED, codes, embeddings, embedpipe, failed_gates, foreign_rows, read_csv, write_csv

from embedpipe.encoder.int8.tile import IS_SUPPORTED

needs_int8 = pytest.mark.skipif(not IS_SUPPORTED, reason="needs an x86 CPU with AVX2")


@pytest.fixture(params=sorted(STORED.glob("format-*/")), ids=lambda path: path.name)
def stored(request, in_own_folder):
    shutil.copytree(request.param, ".", dirs_exist_ok=True)


def numbers(path):
    return [[float(row[name]) for name in row if name.startswith("proba_")] for row in read_csv(path)]


def test_the_model_scores_as_it_did(stored):
    embedpipe("score", "model", "data.csv", "--out", "now.csv", "--no-cache")
    now, then = read_csv("now.csv"), read_csv("scored.csv")
    assert list(now[0]) == list(then[0])
    assert [row["prediction"] for row in now] == [row["prediction"] for row in then]
    np.testing.assert_allclose(numbers("now.csv"), numbers("scored.csv"), atol=1e-4)


def test_the_pair_model_scores_as_it_did(stored):
    embedpipe("score", "pair-model", "pairs.csv", "--out", "now.csv", "--no-cache")
    now, then = ([float(row["prediction"]) for row in read_csv(f)] for f in ("now.csv", "pairs-scored.csv"))
    assert now == pytest.approx(then, abs=1e-4)


@pytest.mark.parametrize(("model", "file"), [("model", "data"), ("pair-model", "pairs")])
def test_the_evidence_says_what_it_did(stored, model, file):
    if not Path(f"{file}-trusted.csv").exists():
        pytest.skip("this format has no evidence")
    asked = "--coverage", "0.8", "--explain", *["--target-accuracy", "0.5"] * (model == "model")
    result = embedpipe("score", model, f"{file}.csv", *asked, "--out", "now.csv", "--no-cache")
    assert "drift" not in codes(result)
    now, then = (pd.read_csv(name, nrows=12) for name in ("now.csv", f"{file}-trusted.csv"))
    pd.testing.assert_frame_equal(now, then, atol=2e-4)
    (tested,) = embedpipe("test", model, "--on", f"{file}.csv")["models"]
    assert tested["seen"] == len(pd.read_parquet(next(Path(model).glob("evidence/*/examples.parquet"))))


def test_the_cache_is_read_and_holds_what_the_encoder_gives(stored):
    options = "data.csv", "--text", "text", "--encoder", "model/encoders/main", "--precision", "fp32"
    assert embedpipe("encode", *options, "--out", "warm.parquet", "--artifacts", "work")["encoded"] == 0
    embedpipe("encode", *options, "--out", "cold.parquet", "--no-cache")
    np.testing.assert_allclose(embeddings("warm.parquet"), embeddings("cold.parquet"), atol=1e-5)


def test_the_pipeline_file_runs(stored):
    task = embedpipe("run", "pipeline.toml", "--threads", "1")["tasks"]["label"]
    assert set(task["heads"]) == set(tomllib.loads(Path("pipeline.toml").read_text())["heads"])
    assert task["rows"]["train"] + task["rows"]["valid"] == len(read_csv("data.csv"))


@needs_int8
@pytest.mark.parametrize("sample", ["int8-model-2", "int8-model-3"])
def test_an_int8_model_with_extra_columns_scores_as_it_did(sample):
    shutil.copytree(STORED / sample, ".", dirs_exist_ok=True)
    asked = "--coverage", "0.8", "--explain", "--target-accuracy", "0.5"
    for expected, options in ("scored.csv", ()), ("data-trusted.csv", asked):
        assert not codes(embedpipe("score", "model", "data.csv", *options, "--out", "now.csv", "--no-cache"))
        then = pd.read_csv(expected)
        pd.testing.assert_frame_equal(pd.read_csv("now.csv", nrows=len(then)), then, atol=1e-3)


def test_a_model_reads_cells_as_its_training_file_wrote_them():
    """No cell of later.csv shows its decimal mark or its order of day and month."""
    shutil.copytree(STORED / "model-4", ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3)
    (result,) = embedpipe("test", "model", "--on", "later.csv", "--no-cache")["models"]
    assert result["metrics"]["micro_f1"] == 1


def test_an_ordinal_model_keeps_its_order_and_its_cut_points():
    shutil.copytree(STORED / "ordinal-4", ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--coverage", "0.8", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3)


def test_a_calibrated_model_with_a_none_label_flags_the_same_rows():
    shutil.copytree(STORED / "model-5", ".", dirs_exist_ok=True)
    levels = "--scope", "0.9", "--target-accuracy", "0.8", "--coverage", "0.7"
    result = embedpipe("score", "model", "later.csv", *levels, "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3)
    assert [gate["gate"] for gate in result["gates"]] == ["target_accuracy", "coverage", "drift"]
    assert not codes(embedpipe("test", "model", "--on", "later.csv", "--no-cache"))


@pytest.mark.parametrize("sample", ["mixed-table-6", "many-classes-6"])
def test_a_model_with_a_middle_layer_and_sparse_features_scores_as_it_did(sample):
    """One has a log scale and every kind of extra column. The other has 101 classes."""
    shutil.copytree(STORED / sample, ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--coverage", "0.8", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3, rtol=1e-4)


def test_a_model_that_compares_every_kind_of_field_scores_as_it_did():
    shutil.copytree(STORED / "fields-7", ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--keep", "label", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-4)


def test_a_pickled_regressor_of_a_frame_answers_as_it_did():
    regressor = joblib.load(STORED / "estimators-3/estimator.joblib")
    answers = pd.read_csv(STORED / "estimators-3/answers.csv")
    np.testing.assert_allclose(regressor.predict(answers), answers.answer, rtol=1e-4)


def test_a_model_without_a_novelty_score_still_notices_drift():
    model = STORED / "ordinal-4/model"
    file = write_csv("new.csv", ["text", "label"], foreign_rows(60))
    assert "drift" in codes(embedpipe("score", model, file, "--out", "out.csv", "--no-cache"))
    assert failed_gates("score", model, file, "--coverage", "0.8", "--out", "out.csv", "--no-cache")[1] == [
        "drift"
    ]


def test_an_earlier_models_categories_and_amounts_keep_their_meaning():
    """Since then, n.a. has become a gap, and a column has one currency."""
    shutil.copytree(STORED / "extras-3", ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3)


def test_a_model_and_an_embedder_of_the_first_engine_keep_its_vectors():
    """Their checkpoint has stray weights, pad id 4, `truncate_dim`, `truncation_side` and `auto_map`."""
    shutil.copytree(STORED / "engine-1", ".", dirs_exist_ok=True)
    embedpipe("score", "model", "later.csv", "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv("scored.csv"), atol=1e-3)
    vectors = joblib.load("embedder.joblib").transform(pd.read_csv("later.csv").text)
    np.testing.assert_allclose(vectors, pd.read_csv("vectors.csv"), atol=1e-5)


def test_a_pickled_classifier_and_embedder_answer_as_they_did():
    classifier, embedder = joblib.load(STORED / "estimators-1/estimators.joblib")
    answers = pd.read_csv(STORED / "estimators-1/answers.csv")
    assert list(classifier.predict(answers.text)) == list(answers.prediction)
    np.testing.assert_allclose(embedder.transform(answers.text)[:, 0], answers["first"], atol=1e-4)


@needs_int8
@pytest.mark.parametrize("sample", ["int8-estimators-1", "int8-estimators-2"])
def test_a_pickled_regressor_and_multi_label_classifier_answer_as_they_did(sample):
    regressor, classifier = joblib.load(STORED / sample / "estimators.joblib")
    answers = pd.read_csv(STORED / sample / "answers.csv")
    np.testing.assert_allclose(regressor.predict(answers.text), answers.number, atol=1e-3)
    np.testing.assert_array_equal(classifier.predict(answers.text), answers[["zebra", "fruit", "apple"]])
    probabilities = classifier.predict_proba(answers.text)
    np.testing.assert_allclose(probabilities, answers.filter(like="proba_"), atol=1e-3)


def test_a_stored_review_folder_shows_what_was_edited(train, data):
    for name in "model", "model.review":
        shutil.copytree(STORED / "int8-model-3" / name, name)
    Path("model.review/suspect-labels.csv").write_text("mine")
    train(data)
    assert [path.read_text() for path in Path("model.review").glob("edited-*")] == ["mine"]


@pytest.mark.parametrize("share", ["0", "0.4"])
def test_a_student_answers_and_sends_on_the_same_rows(share):
    shutil.copytree(STORED / "student-8", ".", dirs_exist_ok=True)
    levels = "--scope", "0.9", "--target-accuracy", "0.7", "--coverage", "0.8"
    embedpipe("score", "model", "later.csv", "--escalate", share, *levels, "--out", "now.csv", "--no-cache")
    pd.testing.assert_frame_equal(pd.read_csv("now.csv"), pd.read_csv(f"scored-{share}.csv"), atol=1e-3)


def test_a_pickled_model_finds_its_folder():
    """Its paths were made relative, so that it can be moved."""
    shutil.copytree(STORED / "student-8", ".", dirs_exist_ok=True)
    scored = joblib.load("model.pickle").predict(pd.read_csv("later.csv"), escalate=0)
    np.testing.assert_allclose(scored.confidence, pd.read_csv("scored-0.csv").confidence, atol=1e-4)
