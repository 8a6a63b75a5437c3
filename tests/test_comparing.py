"""`test`, and the gates of `train`."""

import json
import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import stats
from support import (
    STORED,
    codes,
    contents,
    embedpipe,
    labelled_rows,
    make_evaluation,
    make_target,
    noisy_rows,
    printed,
    read_csv,
    write_csv,
)
from typer.testing import CliRunner

from embedpipe.cli.app import build_app

HEADER, LINEAR = ["text", "label"], ("--set", "tasks.label.heads=linear", "--threads", "1")
ROWS = noisy_rows(900)


def answers(is_right, metric="accuracy"):
    y, outputs = np.ones(len(is_right), int), np.empty((len(is_right), 2))
    return make_evaluation(make_target("classify", 2), metric, y, outputs, is_right * 1)


def off_by(gap, y):
    return make_evaluation(make_target("regress"), "rmse", y, y[:, None] + gap)


def test_an_interval_is_near_the_exact_one():
    exact = stats.binomtest(800, 1000).proportion_ci()
    assert answers(np.arange(1000) < 800).intervals["accuracy"] == pytest.approx(list(exact), abs=0.005)


@pytest.mark.parametrize(("wins", "losses"), [(4, 0), (30, 30), (40, 25), (45, 25), (25, 60)])
def test_the_paired_test_of_accuracy_is_mcnemars(wins, losses):
    new, old = np.array([[1, 0]] * wins + [[0, 1]] * losses + [[1, 1]] * 500 + [[0, 0]] * 400).T
    comparison = answers(new).compare(answers(old))
    assert comparison.gain == pytest.approx((wins - losses) / len(new))
    assert comparison.p_value == pytest.approx(stats.binomtest(wins, wins + losses).pvalue)


@given(st.integers(0, 30), st.integers(0, 30), st.integers(1, 60), st.sampled_from(["accuracy", "macro_f1"]))
@settings(max_examples=40)
def test_an_interval_leaves_out_0_exactly_when_the_difference_is_clear(wins, losses, ties, metric):
    rows = np.array([[1, 0]] * wins + [[0, 1]] * losses + [[1, 1]] * ties).T
    new, old = (answers(each, metric) for each in rows)
    comparison = new.compare(old)
    low, high = comparison.interval
    assert (low > 0 or high < 0) == comparison.is_significant
    assert low <= comparison.gain <= high


def test_the_interval_of_a_gain_in_accuracy_is_near_the_normal_one():
    new, old = np.array([[1, 0]] * 300 + [[0, 1]] * 100 + [[1, 1]] * 1600).T
    normal = stats.norm.interval(0.95, 0.1, stats.sem(new - old))
    assert answers(new).compare(answers(old)).interval == pytest.approx(normal, abs=0.001)
    assert answers(np.arange(8) < 5).compare(answers(np.zeros(8, bool))).interval[0] < 0  # p is 0.0625


@pytest.mark.parametrize("metric", ["accuracy", "macro_f1", "balanced_accuracy", "f1", "roc_auc", "log_loss"])
def test_a_weighted_row_counts_as_a_repeated_one(metric):
    chance = np.random.default_rng(0)
    outputs, repeats = chance.dirichlet([1, 1], 50).round(1), chance.integers(1, 4, 50)
    plain = make_evaluation(make_target("classify", 2), metric, chance.integers(2, size=50), outputs)
    repeated = plain.take(np.repeat(np.arange(50), repeats))
    assert replace(plain, weights=repeats * 0.5).score == pytest.approx(repeated.score)


def test_a_few_rows_prove_little():
    assert answers(np.ones(20, bool)).intervals["accuracy"] == pytest.approx(
        list(stats.binomtest(20, 20).proportion_ci())
    )
    near, far = (off_by(gap, np.zeros(3)) for gap in (1, 3))
    assert near.compare(far).p_value == 0.25


def test_a_lower_loss_is_a_gain():
    truths = np.arange(50.0)
    near, far = (off_by(gap, truths) for gap in (1, 3))
    assert near.compare(far).gain == 2


@pytest.fixture
def weak(train):
    """A model of a few rows, at `model`."""
    train(write_csv("few.csv", HEADER, ROWS[:15]), "--set", "tasks.label.valid_share=0", heads=LINEAR)
    write_csv("many.csv", HEADER, ROWS[5:400])
    write_csv("valid.csv", HEADER, ROWS[400:])
    return contents("model")


def test_rows_that_any_model_saw_are_left_out_for_all(train, weak):
    train("many.csv", "--valid", "valid.csv", "--out", "strong", heads=LINEAR)
    write_csv("test.csv", ["Label ", "TEXT"], [[label.upper(), f" {text.title()}"] for text, label in ROWS])
    result = embedpipe("test", "model", "strong", "--on", "test.csv")
    assert [(each["model"], each["rows"], each["seen"]) for each in result["models"]] == [
        ("model", 500, 400),
        ("strong", 500, 400),
    ]
    for each in result["models"]:
        embedpipe("score", each["model"], "valid.csv", "--out", "out.csv")
        accuracy = np.mean([row["label"] == row["prediction"] for row in read_csv("out.csv")])
        low, high = each["intervals"]["accuracy"]
        assert low < each["metrics"]["accuracy"] == accuracy < high
    assert result["comparisons"][0]["p_value"] < 0.01
    assert "strong is better than model" in printed("test", "model", "strong", "--on", "test.csv").stdout
    assert "every one of its 15 rows" in embedpipe("test", "model", "--on", "few.csv", code=2)


@pytest.mark.parametrize(
    ("kind", "label"),
    [
        ("regress", lambda text, _: len(text)),
        ("multilabel", lambda text, label: label + ";old" * ("old" in text)),
    ],
)
def test_it_gives_the_figures_of_train(train, kind, label):
    rows = [[text, text[::-1], len(text) % 3, label(text, topic)] for text, topic in labelled_rows(120)]
    for name, some in ("data.csv", rows[:80]), ("valid.csv", rows[80:]):
        write_csv(name, ["a", "b", "size", "label"], some)
    options = "data.csv", "--valid", "valid.csv", "--pair", "a", "b", "--extra", "size", "--kind", kind
    task = train(*options, heads=LINEAR)["tasks"]["label"]
    (tested,) = embedpipe("test", "model", "--on", "valid.csv")["models"]
    assert tested["metrics"] == pytest.approx(task["metrics"], abs=1e-4)
    assert "a gain of +0.0000" in train(*options, "--only-if-better", heads=LINEAR, code=3).replace(
        "-0.0", "+0.0"
    )


def test_labels_that_a_model_does_not_know(model):
    rows = ROWS[:20]
    file = write_csv(
        "test.csv",
        ["text", "label", "id"],
        [[text, "kiwi" if n < 5 else label, n] for n, (text, label) in enumerate(rows)],
    )
    result = embedpipe("test", model, "--on", file)
    assert codes(result) == {"unseen_labels"}
    assert result["models"][0]["metrics"]["accuracy"] <= 0.75
    assert "Check the label column" in embedpipe("test", model, "--on", file, "--label", "id", code=2)
    assert "no metric rmse" in embedpipe("test", model, "--on", file, "--metric", "rmse", code=2)


def test_a_floor_that_is_missed_leaves_the_old_model(train, weak):
    for budget in (), ("--budget", "1s"):
        message = train(
            "many.csv",
            "--require",
            "accuracy=0.5",
            "--require",
            "macro_f1=0.99",
            *budget,
            heads=LINEAR,
            code=3,
        )
        assert "macro_f1=0.99: the new model is below it" in message
        assert "accuracy" not in message
        assert contents("model") == weak
    assert "above it" in train(
        "many.csv", "--require", "log_loss=0.01", "--out", "other", heads=LINEAR, code=3
    )
    assert not Path("other").exists()
    train("many.csv", "--require", "accuracy>=0.5", "--require", "log_loss=1", heads=LINEAR)
    assert contents("model") != weak


@pytest.mark.parametrize(
    ("given", "cause"),
    [
        ("accuracy", "METRIC=FLOOR"),
        ("acuracy=0.9", "'accuracy'?"),
        ("rmse=1", "has no metric rmse"),
        ("accuracy=90", "at most 1"),
        ("accuracy<=0.1", "a floor"),
    ],
)
def test_a_wrong_requirement_shows_before_any_text_is_encoded(train, data, given, cause):
    assert cause in train(data, "--require", given, code=2)
    assert not Path("artifacts/embed").exists()


def test_only_a_better_model_replaces_the_old_one(train, weak):
    options = "--valid", "valid.csv", "--only-if-better"
    train("many.csv", *options, heads=LINEAR)
    assert (strong := contents("model")) != weak
    for worse_or_same in "few.csv", "many.csv":
        assert "on 500 validation rows that neither" in train(worse_or_same, *options, heads=LINEAR, code=3)
        assert contents("model") == strong
    assert train("few.csv", *options, "--out", "first", heads=LINEAR)["model"] == "first"


def test_the_old_model_is_not_judged_on_rows_that_it_learnt(train, weak):
    write_csv("valid.csv", HEADER, ROWS[:5])
    assert "trained on every validation row" in train(
        "many.csv", "--valid", "valid.csv", "--only-if-better", heads=LINEAR, code=3
    )


def gates_of(*arguments, code):
    result = CliRunner().invoke(build_app(), [*map(str, arguments), "--json"], catch_exceptions=False)
    assert result.exit_code == code, result.stderr
    return json.loads(result.stdout)["gates"]


@pytest.mark.parametrize("how", ["file", "relabel", "merge", "valid", "leftover"])
def test_a_model_that_has_lost_a_class_counts_its_rows_as_errors(train, encoder, how):
    """Two classes are easier than three, so on its own rows the new model scores higher."""
    train(write_csv("all.csv", HEADER, ROWS[:600]), heads=LINEAR)
    before = contents("model")
    write_csv("two.csv", HEADER, two := [row for row in ROWS if row[1] != "mango"])
    options = {
        "file": ["two.csv"],
        "leftover": [write_csv("one.csv", HEADER, [*two, next(row for row in ROWS if row[1] == "mango")])],
        "relabel": ["all.csv", "--relabel", "mango="],
        "merge": ["all.csv", "--relabel", "mango=apple"],
        "valid": ["two.csv", "--valid", write_csv("valid.csv", HEADER, noisy_rows(1200)[900:])],
    }[how]
    common = "--text", "text", "--label", "label", "--encoder", encoder, "--out", "model", *LINEAR
    (gate,) = gates_of("train", *options, *common, "--only-if-better", code=3)
    assert gate["interval"][0] < gate["gain"] < gate["interval"][1] < 0
    assert gate["score"] < 0.67
    assert contents("model") == before


def test_a_better_model_may_lose_a_mistyped_class_or_gain_one(train):
    train(write_csv("few.csv", HEADER, [*ROWS[:40], ["pulp lassi", "mangoo"]]), heads=LINEAR)
    (gate,) = train(write_csv("many.csv", HEADER, ROWS), "--only-if-better", heads=LINEAR)["gates"]
    assert (gate["gate"], gate["holds"], gate["metric"]) == ("only_if_better", True, "accuracy")
    train("many.csv", "--relabel", "mango=", "--out", "two", heads=LINEAR)
    assert train("many.csv", "--only-if-better", "--out", "two", heads=LINEAR)["gates"][0]["gain"] > 0.1


def test_a_lost_class_with_no_rows_to_count_is_not_waved_through(train):
    train(write_csv("all.csv", HEADER, ROWS), heads=LINEAR)
    shutil.rmtree("model.review")
    assert "has lost 'mango'" in train(
        "all.csv", "--relabel", "mango=", "--only-if-better", heads=LINEAR, code=3
    )


def test_a_floor_gates_a_test_as_it_gates_training(model):
    test = "test", model, "--on", write_csv("test.csv", HEADER, ROWS[:300])
    accuracy = embedpipe(*test)["models"][0]["metrics"]["accuracy"]
    (gate,) = gates_of(*test, "--require", f"accuracy={accuracy}", code=0)
    assert gate["interval"][0] < gate["score"] == accuracy < gate["interval"][1]
    gates = gates_of(*test, "--require", "macro_f1=0.1", "--require", "accuracy=0.99", code=3)
    assert [gate["holds"] for gate in gates] == [True, False]
    assert "has no metric rmse" in embedpipe(*test, "--require", "rmse=1", code=2)


def test_a_model_of_the_first_format_leaves_out_the_rows_of_its_training_file():
    shutil.copytree(STORED / "format-1", ".", dirs_exist_ok=True)
    shutil.copy("data.csv", "model")
    trained = embedpipe("prepare", "pipeline.toml")["tasks"]["label"]["rows"]["train"]
    result = embedpipe("test", "model", "--on", "data.csv")
    assert (result["models"][0]["seen"], codes(result)) == (trained, set())


def test_a_model_of_the_first_format_whose_training_file_is_gone_is_tested_with_a_warning():
    shutil.copytree(STORED / "format-1", ".", dirs_exist_ok=True)
    assert "old_model" in codes(embedpipe("test", "model", "--on", "data.csv"))
    assert "Train it again" in embedpipe(
        "score", "model", "data.csv", "--coverage", "0.9", "--out", "o.csv", code=2
    )
