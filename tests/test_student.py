"""`--fast`: the student, and the cascade of it and the full model."""

import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    LINEAR_HEAD,
    codes,
    embedpipe,
    flip_bit,
    foreign_rows,
    labelled_rows,
    make_encoder,
    make_evaluation,
    make_target,
    noisy_rows,
    printed,
    write_csv,
)

from embedpipe import InputError, load
from embedpipe.evaluation.cascade import CascadeScores, StudentSummary, choose_share
from embedpipe.features.terms import Terms, TermVocabulary
from embedpipe.heads import discriminant
from embedpipe.heads.link import OutputShape
from embedpipe.heads.problem import Problem
from embedpipe.model import student

NEW = pd.DataFrame(noisy_rows(3500)[1500:], columns=["text", "label"])


@pytest.fixture
def score(fast_model):
    NEW.to_csv("new.csv", index=False)

    def run(*options, file="new.csv"):
        result = embedpipe("score", fast_model, file, "--out", "out.csv", "--no-cache", *options)
        return result, pd.read_csv("out.csv")

    return run


def test_each_row_is_answered_by_the_student_or_by_the_full_model(score):
    _, full = score()
    result, alone = score("--escalate", 0)
    assert result["counts"]["escalated"] == result["encoded"] == 0
    assert (alone.prediction == NEW.label).mean() > 0.6
    pd.testing.assert_frame_equal(score("--escalate", 1)[1], full, atol=1e-5)

    result, cascade = score("--fast", "--escalate", 0.3)
    assert list(cascade) == list(full) and not codes(result)
    is_kept = cascade.confidence == alone.confidence
    assert result["counts"]["escalated"] == result["encoded"] == (~is_kept).sum()
    assert (~is_kept).mean() == pytest.approx(0.3, abs=0.06)
    pd.testing.assert_frame_equal(cascade[~is_kept], full[~is_kept], atol=1e-5)
    assert alone.confidence[is_kept].mean() > alone.confidence[~is_kept].mean() + 0.15


@pytest.mark.parametrize("share", [0, 0.4])
def test_the_promises_hold_for_the_cascade(score, share):
    levels = "--coverage", 0.9, "--target-accuracy", 0.8, "--scope", 0.8
    result, scored = score("--escalate", share, *levels)
    assert not codes(result)
    covered = [
        label in labels.split("|") for label, labels in zip(NEW.label, scored.prediction_set, strict=True)
    ]
    assert np.mean(covered) == pytest.approx(0.9, abs=0.03)
    automated = scored[~scored.needs_review]
    assert len(automated) > 200 and (automated.prediction == automated.label).mean() > 0.77
    assert scored.out_of_scope.mean() == pytest.approx(0.2, abs=0.05)
    assert scored.confidence.mean() == pytest.approx((scored.prediction == NEW.label).mean(), abs=0.05)


def test_strange_rows_are_sent_on_and_the_student_alone_flags_them(score):
    file = write_csv("strange.csv", ["text", "label"], [*foreign_rows(99), ["", "other"]])
    result, _ = score("--fast", file=file)
    assert (result["counts"]["escalated"], result["counts"]["empty"]) == (99, 1)
    result, _ = score("--escalate", 0, "--scope", 0.95, file=file)
    assert result["counts"]["out_of_scope"] > 90 and "drift" in codes(result)


def test_the_student_alone_imports_neither_torch_nor_numba(fast_model, data):
    script = (
        "import atexit, sys; atexit.register(lambda: print({'torch', 'numba', 'sklearn'} & "
        "set(sys.modules)));import embedpipe.__main__"
    )
    command = [sys.executable, "-c", script, "score", fast_model, data, "--escalate", "0", "--out", "out.csv"]
    assert subprocess.run(command, capture_output=True, text=True, check=True).stdout.endswith("set()\n")


def test_python_and_test_agree_with_score(fast_model, score):
    _, scored = score("--fast")
    model = load(fast_model)
    pd.testing.assert_frame_equal(model.predict(NEW, fast=True), scored, atol=1e-5, check_dtype=False)
    alone = model.predict(NEW, escalate=0)
    (tested,) = embedpipe("test", fast_model, "--on", "new.csv", "--escalate", 0)["models"]
    assert tested["metrics"]["accuracy"] == pytest.approx((alone.prediction == NEW.label).mean(), abs=0.01)
    assert model.predict(NEW[:0], fast=True).empty


@given(st.lists(st.text(max_size=30) | st.sampled_from(list(NEW.text[:9])), min_size=1, max_size=6))
def test_a_rows_answer_does_not_depend_on_its_batch(loaded, texts):
    together = loaded.predict(texts, escalate=0)
    alone = loaded.predict(texts[-1:], escalate=0)
    np.testing.assert_allclose(*(each.filter(like="proba_")[-1:] for each in (together, alone)), atol=1e-5)


@pytest.fixture(scope="module")
def loaded(fast_model):
    return load(fast_model)


def test_with_too_many_classes_for_dense_weights_the_answers_are_the_same(fast_model, loaded, monkeypatch):
    expected = loaded.predict_proba(NEW, escalate=0)
    monkeypatch.setattr(student, "_MAX_DENSE_WEIGHTS", 0)
    np.testing.assert_allclose(load(fast_model).predict_proba(NEW, escalate=0), expected, atol=1e-5)


def test_words_are_split_at_marks_and_not_inside_a_script():
    assert Terms.of(["Can't PAY\u2026 \u0915\u093f\u0924\u093e\u092c\U0001f600"]).words == [
        "can", "'", "t", "pay", ".", "\u0915\u093f\u0924\u093e\u092c", "\U0001f600",
    ]  # fmt: skip
    vocabulary = TermVocabulary.fit(["not good at all", "not good", "good not", "good not so"], 100)
    features = vocabulary.tfidf(["not good", "good not", "NOT  good"]).toarray()
    assert (features[0] == features[2]).all() and (features[0] != features[1]).any()


def test_train_says_what_the_student_gains_and_adding_one_repeats_no_work(train, encoder, data):
    train(data, heads=LINEAR_HEAD)
    assert "has no student" in embedpipe("score", "model", data, "--out", "o.csv", "--fast", code=2)
    with pytest.raises(InputError, match="has no student, which `escalate` needs"):
        load("model").predict("pie", escalate=0)
    result = train(data, "--fast", heads=LINEAR_HEAD)
    assert [stage for stage, state in result["stages"].items() if state == "ran"] == ["export"]
    summary = result["tasks"]["label"]["student"]
    assert 0.15 <= summary["escalate"] < 0.5 and summary["validation"]["metrics"]["accuracy"] == 1
    assert "score --escalate 0" in Path("model/report.html").read_text()
    assert "--fast saves" in printed("run", "model/pipeline.toml", "--threads", 1).stdout
    assert "gains little" in StudentSummary(0.7, None).verdict
    assert "lost 0.020" in StudentSummary(0.2, CascadeScores(0.2, 0.02, {}, {}, {})).verdict


def test_the_share_is_the_least_that_loses_under_half_a_point():
    y = np.arange(4000) % 2
    doubts = np.linspace(1, 0, len(y))
    target = make_target("classify", 2)
    full = make_evaluation(target, "accuracy", y, np.eye(2)[y])

    def share(wrong_rows):
        guesses = np.where(wrong_rows, 1 - y, y)
        return choose_share(full, full.with_outputs(np.eye(2)[guesses]), doubts)

    assert share(doubts > 0.6) == 0.4
    assert share(doubts > 0.99) == 0.15
    assert share(doubts < 0.01) == 1  # it is wrong where it is surest


def test_the_folds_never_learn_the_full_models_probabilities():
    """Those come from models that saw the held-out labels. Here they are the only trace of a pattern."""
    features = np.random.default_rng(0).normal(size=(90, 4)).astype(np.float32)
    y = np.arange(90) % 2
    problem = Problem(features, [4], y, OutputShape("softmax", 2), np.ones(90), np.arange(90) % 3)
    plain = discriminant.fit(problem, 0.0)
    taught = discriminant.fit(problem, 0.0, soft_labels=np.eye(2, dtype=np.float32)[1 * (features[:, 0] > 0)])
    np.testing.assert_array_equal(taught.out_of_fold(problem), plain.out_of_fold(problem))
    assert not np.allclose(taught.head.predict(features), plain.head.predict(features), atol=0.01)


LEVELS = {"zebra": 1, "apple": 2, "mango": 3}
FINETUNING = "--finetune", "--set", "encoders.main.finetune.epochs=1"


@pytest.mark.parametrize(
    ("label_of", "options"),
    [
        (lambda n, label: f"{label}|any" if n % 2 else label, ()),
        (lambda n, label: LEVELS[label], ("--kind", "ordinal", "--all-rows")),
        (lambda n, label: f"rare{n}" if n < 3 else label, ("--extra", "size", "--metric", "macro_f1")),
        (lambda n, label: label, ("--none-label", "other", "--calibrate-on", "traffic.csv")),
        pytest.param(lambda n, label: label, FINETUNING, marks=pytest.mark.slow),
    ],
)
def test_a_student_works_with_the_other_options(train, label_of, options):
    rows = [[text, n, label_of(n, label)] for n, (text, label) in enumerate(labelled_rows(300))]
    if "--none-label" in options:
        rows = [[text, 0, label] for text, label in foreign_rows(30)] + rows
        write_csv("traffic.csv", ["text", "label"], labelled_rows(60, 5) + foreign_rows(9, 1))
    header = ["text", "size", "label"]
    train(write_csv("data.csv", header, rows[:-60]), "--fast", *options, heads=LINEAR_HEAD)
    new = pd.DataFrame(rows[-60:], columns=header)
    model = load("model")
    alone = model.predict(new, escalate=0)
    assert (
        np.mean(
            [
                str(label).split("|")[0] in prediction
                for label, prediction in zip(new.label, alone.prediction, strict=True)
            ]
        )
        > 0.9
    )
    assert model.predict(new, fast=True, coverage=0.8, scope=0.9).out_of_scope.mean() < 0.35


@pytest.mark.parametrize("family", ["modernbert", pytest.param("electra", marks=pytest.mark.slow)])
def test_other_encoders_and_a_prefix_give_token_vectors(train, data, family):
    options = "--encoder", make_encoder(family, family), "--set", "encoders.main.prefix=query "
    summary = train(data, "--fast", *options, heads=LINEAR_HEAD)["tasks"]["label"]["student"]
    assert summary["validation"]["student_metrics"]["accuracy"] > 0.9


def test_with_a_handful_of_rows_every_row_is_sent_on(train):
    data = write_csv("data.csv", ["text", "label"], labelled_rows(6))
    train(data, "--fast", heads=LINEAR_HEAD)
    assert embedpipe("score", "model", data, "--fast", "--out", "o.csv")["counts"]["escalated"] == 6


def test_what_a_student_cannot_do_is_refused_before_anything_is_encoded(train, fast_model, data):
    rows = [[text, text, n / 7] for n, (text, _) in enumerate(labelled_rows(60))]
    numbers = write_csv("numbers.csv", ["text", "other", "label"], rows)
    assert "for tasks with classes" in train(numbers, "--fast", code=2)
    assert "for single texts" in train(numbers, "--fast", "--pair", "text", "other", "--dry-run", code=2)
    assert not Path("artifacts/cache").exists()
    scoring = "score", fast_model, data, "--out", "o.csv"
    assert "Leave one out" in embedpipe(*scoring, "--fast", "--explain", code=2)
    for share in 20, -0.1, "nan":
        assert "not a share" in embedpipe(*scoring, "--escalate", share, code=2)


def test_a_damaged_student_is_refused(fast_model, data):
    shutil.copytree(fast_model, "model")
    flip_bit("model/students/label/weights.safetensors")
    assert "is damaged" in embedpipe("score", "model", data, "--escalate", 0, "--out", "o.csv", code=2)


def test_an_order_number_does_not_make_a_text_strange(loaded):
    numbered = [f"{text} #{70_000 + 37 * row}" for row, text in enumerate(NEW.text[:300])]
    assert loaded.predict(numbered, escalate=0, scope=0.95).out_of_scope.mean() < 0.15
