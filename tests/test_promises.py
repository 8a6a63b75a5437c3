"""Review flags, the gates on --target-accuracy and --coverage, and --calibrate-on."""

import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import (
    codes,
    contents,
    embedpipe,
    failed_gates,
    foreign_rows,
    labelled_rows,
    noisy_rows,
    write_csv,
    write_labelled,
)

import embedpipe as library
from embedpipe.trust.held_out import HeldOutScores, rows_needed, rows_needed_for_accuracy
from embedpipe.trust.outcomes import Outcome

LINEAR = "--set", "tasks.label.heads=linear", "--threads", "1"
ROWS = labelled_rows(1200)
TRAINING_ROWS, NEW_ROWS = ROWS[:450], ROWS[450:]
PROMISES = [("--target-accuracy", 0.8), ("--coverage", 0.8)]


def traffic(seed):
    """Clear rows, unclear ones of which many are mislabelled, and rows of no class."""
    unclear = random.Random(0).sample(noisy_rows(1000), 1000)[300 * seed :][:300]
    return NEW_ROWS[200 * seed :][:200] + unclear + foreign_rows(300, seed)


@pytest.fixture(scope="module")
def trained(tmp_path_factory, encoder):
    """Train on clear rows, where the model beats any target. Each set of options is trained once."""
    folder = tmp_path_factory.mktemp("promises")
    data = write_labelled(folder / "data.csv", TRAINING_ROWS)
    files = {
        "--calibrate-on": write_labelled(folder / "calibration.csv", traffic(0)),
        "--valid": write_labelled(folder / "valid.csv", traffic(1)),
    }

    def model(*options):
        out = folder / "".join(["model", *options])
        if not out.exists():
            given_files = [word for option in options for word in (option, files[option])]
            columns = "--text", "text", "--label", "label"
            embedpipe(
                "train",
                data,
                *columns,
                *given_files,
                "--encoder",
                encoder,
                *LINEAR,
                "--no-cache",
                "--out",
                out,
            )
        return out

    return model


def test_a_model_that_beats_its_target_still_marks_novel_and_doubtful_rows(trained):
    frame = pd.DataFrame(traffic(2), columns=["text", "label"])
    scored = library.load(trained()).predict(frame, target_accuracy=0.6, scope=0.95)
    assert list(scored.needs_review) == list(scored.out_of_scope | (scored.confidence < 0.5))
    assert scored.needs_review[scored.label == "other"].all()
    assert [warning["code"] for warning in scored.attrs["warnings"]] == ["drift"]
    without_scope = library.load(trained()).predict(frame, target_accuracy=0.6)
    assert list(without_scope.needs_review) == list(scored.needs_review)


def test_an_ordinary_file_passes_and_gives_its_counts(trained):
    new = write_labelled("new.csv", [*NEW_ROWS, ["", "zebra"]])
    options = "--target-accuracy", 0.8, "--coverage", 0.8, "--scope", 0.99
    result = embedpipe("score", trained(), new, *options, "--out", "out.csv")
    scored = pd.read_csv("out.csv")
    assert result["counts"] == {
        "needs_review": scored.needs_review.sum(),
        "out_of_scope": scored.out_of_scope.sum(),
        "empty": 1,
    }
    assert result["counts"]["needs_review"] < 0.03 * len(scored)
    assert {gate["gate"]: gate["holds"] for gate in result["gates"]} == dict.fromkeys(
        ["target_accuracy", "coverage", "drift"], True
    )


@pytest.mark.parametrize("promise", PROMISES)
def test_a_promise_fails_on_a_drifted_file_and_leaves_the_output(trained, promise):
    embedpipe("score", trained(), write_labelled("new.csv", NEW_ROWS[:9]), "--out", "out.csv")
    before = Path("out.csv").read_bytes()
    result, failed = failed_gates(
        "score", trained(), write_labelled("new.csv", traffic(2)), *promise, "--out", "out.csv"
    )
    assert failed == ["drift"]
    assert "--calibrate-on" in result["error"]
    assert (result["rows"], result["counts"]["empty"]) == (800, 0)
    assert Path("out.csv").read_bytes() == before
    # The finished chunks are kept, and they must not let the same command pass the second time.
    assert failed_gates("score", trained(), "new.csv", *promise, "--out", "out.csv")[1] == ["drift"]
    assert embedpipe("score", trained(), "new.csv", "--scope", 0.95, "--out", "out.csv")["encoded"] == 0


@pytest.mark.parametrize(("option", "level"), PROMISES)
def test_a_promise_that_the_validation_rows_broke_fails_on_any_file(train, data, option, level):
    relabelled = [[text, "zebra" if label == "apple" else label] for text, label in NEW_ROWS[100:250]]
    train(data, "--valid", write_labelled("valid.csv", relabelled), heads=LINEAR)
    model = "model"
    name = option[2:].replace("-", "_")
    result, failed = failed_gates(
        "score", model, write_labelled("new.csv", NEW_ROWS[:9]), option, level, "--out", "out.csv"
    )
    assert failed == [name]
    assert "--calibrate-on" in result["error"]
    assert not Path("out.csv").exists()
    (warning,) = library.load(model).predict("herd hoof stripe", **{name: level}).attrs["warnings"]
    assert "calibrate_on" in warning["message"]


def test_a_level_that_nothing_reaches_marks_every_row_and_passes(trained):
    levels = "--target-accuracy", 0.9999, "--coverage", 0.9999
    result = embedpipe(
        "score", trained("--valid"), write_labelled("new.csv", traffic(2)), *levels, "--out", "out.csv"
    )
    assert result["counts"]["needs_review"] == 800
    assert codes(result) == {"unreachable", "drift"}


@pytest.mark.parametrize("options", [("--calibrate-on",), ("--calibrate-on", "--valid")])
@pytest.mark.parametrize("level", [0.8, 0.9])
def test_calibration_makes_the_target_hold_on_such_traffic(trained, options, level):
    new = write_labelled("new.csv", traffic(2))
    result = embedpipe("score", trained(*options), new, "--target-accuracy", level, "--out", "out.csv")
    automated = pd.read_csv("out.csv").query("not needs_review")
    assert level - 0.04 < (automated.prediction == automated.label).mean() < level + 0.1
    assert len(automated) > 180
    assert not result["warnings"]


def test_calibration_sets_the_scope_and_the_sets_for_the_rows_that_have_a_class(trained):
    options = "--coverage", 0.9, "--scope", 0.9, "--out", "out.csv"
    result = embedpipe(
        "score", trained("--calibrate-on", "--valid"), write_labelled("new.csv", traffic(2)), *options
    )
    known = pd.read_csv("out.csv").query("label != 'other'")
    assert 0.86 < np.mean([row.label in row.prediction_set.split("|") for row in known.itertuples()]) < 0.94
    assert 0.85 < 1 - known.out_of_scope.mean() < 0.95
    (warning,) = result["warnings"]
    assert "only for rows that belong to a class" in warning["message"]


def test_a_calibrated_model_notices_traffic_that_has_drifted_further(trained):
    new = write_labelled("new.csv", NEW_ROWS[:50] + foreign_rows(300, seed=5))
    command = "score", trained("--calibrate-on"), new, "--target-accuracy", 0.8, "--out", "out.csv"
    assert failed_gates(*command)[1] == ["drift"]


def test_calibration_rows_train_no_head(trained):
    plain, calibrated = trained(), trained("--calibrate-on")
    for folder in "heads", "lexicons":
        assert contents(plain / folder) == contents(calibrated / folder)


def test_new_calibration_rows_fit_no_head_again_and_a_saved_pipeline_finds_them(train, data):
    train(data, "--calibrate-on", write_labelled("traffic.csv", traffic(0)[150:250]), heads=LINEAR)
    write_labelled("traffic.csv", traffic(1)[150:260])
    result = embedpipe("run", "model/pipeline.toml", "--out", "model")
    assert (result["stages"]["fit"], result["stages"]["export"]) == ("cached", "ran")
    assert result["tasks"]["label"]["rows"]["calibration"] == 110
    assert "labelled rows" in embedpipe("score", "model", data, "--out", "traffic.csv", code=2)


@pytest.mark.parametrize("option", ["--target-accuracy", "--coverage"])
def test_too_few_calibration_rows_say_how_many_are_needed(train, data, option):
    train(data, "--calibrate-on", write_labelled("traffic.csv", NEW_ROWS[:12]), heads=LINEAR)
    (warning,) = embedpipe("score", "model", data, option, 0.98, "--out", "out.csv")["warnings"]
    assert "49 rows" in warning["message"]
    assert "12 calibration rows" in warning["message"]


def test_calibration_widens_the_intervals_of_a_regression(train):
    chance = random.Random(0)

    def numbers(rows, noise):
        return [[text, 10 * (label == "zebra") + chance.gauss(0, noise)] for text, label in rows]

    calibration = write_labelled("traffic.csv", numbers(NEW_ROWS[:350], 5))
    train(
        write_labelled("data.csv", numbers(TRAINING_ROWS, 0.1)), "--calibrate-on", calibration, heads=LINEAR
    )
    embedpipe(
        "score",
        "model",
        write_labelled("new.csv", numbers(NEW_ROWS[350:], 5)),
        "--coverage",
        0.8,
        "--out",
        "out.csv",
    )
    scored = pd.read_csv("out.csv")
    assert 0.73 < scored.label.between(scored.lower, scored.upper).mean() < 0.87


def test_calibration_rows_are_read_with_their_extra_columns(train):
    chance = random.Random(0)
    rows = [
        [text, price := chance.randrange(100), "dear" if price >= 50 else "cheap"] for text, _ in ROWS[:500]
    ]
    header = "text", "price", "label"
    options = "--extra", "price", "--calibrate-on", write_csv("traffic.csv", header, rows[300:])
    train(write_csv("data.csv", header, rows[:300]), *options, heads=LINEAR)
    result = embedpipe("score", "model", "traffic.csv", "--target-accuracy", 0.9, "--out", "out.csv")
    assert result["counts"]["needs_review"] < 40


def test_a_calibration_file_that_cannot_work_is_refused(train, data):
    assert "repeats a training row" in train(
        data, "--valid", write_labelled("valid.csv", NEW_ROWS[:20]), "--calibrate-on", data, code=2
    )
    assert "Check the label column" in train(
        data, "--calibrate-on", write_labelled("none.csv", foreign_rows(20)), code=2
    )
    assert "missing.csv" in train(data, "--calibrate-on", "missing.csv", code=2)


def messages(result, code):
    return " ".join(warning["message"] for warning in result["warnings"] if warning["code"] == code)


def test_calibration_labels_that_are_mistyped_or_left_empty_are_pointed_out(train, data):
    rows = NEW_ROWS[:60] + foreign_rows(10)
    assert not train(data, "--calibrate-on", write_labelled("traffic.csv", rows), heads=LINEAR)["warnings"]
    rows += [[NEW_ROWS[60][0], "Zebra."], [NEW_ROWS[61][0], ""]]
    result = train(data, "--calibrate-on", write_labelled("traffic.csv", rows), heads=LINEAR)
    assert "'Zebra.' count as out of scope. If you meant 'zebra'" in messages(result, "unseen_labels")
    assert "1 row with no label belong to no class" in messages(result, "skipped_rows")
    tested = embedpipe("test", "model", "--on", "traffic.csv", "--target-accuracy", 0.8)
    assert "belong to no class" in messages(tested, "skipped_rows")


def test_rows_that_set_the_thresholds_are_no_check_of_them(train, data):
    file = write_labelled("traffic.csv", NEW_ROWS[:60])
    assert codes(train(data, "--calibrate-on", file, "--valid", file, heads=LINEAR)) == {"shared_texts"}
    assert codes(embedpipe("test", "model", "--on", file, "--target-accuracy", 0.8)) == {"shared_texts"}
    assert not codes(embedpipe("test", "model", "--on", file))
    assert not codes(
        embedpipe("test", "model", "--on", write_labelled("other.csv", NEW_ROWS[50:200]), "--scope", 0.9)
    )


def test_a_model_accepts_its_own_calibration_file_when_that_repeats_none_rows(train):
    file = write_labelled("traffic.csv", NEW_ROWS[:200] + foreign_rows(20) * 5)
    data = write_labelled("data.csv", TRAINING_ROWS + foreign_rows(20))
    train(data, "--none-label", "other", "--calibrate-on", file, heads=LINEAR)
    assert not codes(embedpipe("score", "model", file, "--target-accuracy", 0.8, "--out", "out.csv"))


def test_only_if_better_says_why_it_holds_back_a_calibration(train, data):
    train(data, heads=LINEAR)
    options = "--calibrate-on", write_labelled("traffic.csv", NEW_ROWS[:60]), "--only-if-better"
    assert "leave out --only-if-better" in train(data, *options, heads=LINEAR, code=3)


def test_the_report_gives_the_share_of_the_calibration_rows_that_is_automated(trained):
    model = trained("--calibrate-on")
    (result,) = embedpipe("test", model, "--on", model.parent / "calibration.csv", "--target-accuracy", 0.9)[
        "models"
    ]
    assert f"{result['automated']['share']:.1%} at a target of 90%" in (model / "report.html").read_text()


def scores_of(nonconformity, confidences=None, is_correct=None, novelty=None):
    zeros = np.zeros(len(nonconformity))
    columns = [zeros if column is None else column for column in (confidences, is_correct, novelty)]
    return HeldOutScores(np.array(nonconformity, float), *columns, zeros.astype(int))


@given(st.integers(1, 999))
def test_the_rows_that_a_level_needs_are_just_enough(thousandths):
    level = thousandths / 1000
    for missing in 0, 1:
        rows = rows_needed_for_accuracy(level) - missing
        scores = scores_of(np.zeros(rows), np.ones(rows), np.ones(rows, bool))
        assert scores.review_rule(level).is_reachable == (not missing)
        assert np.isinf(scores_of(np.zeros(rows_needed(level) - missing)).set_rule(level).margin) == missing


def test_a_lucky_run_of_confident_rows_is_no_basis():
    is_correct = np.array([True] * 8 + [False, True] * 100)
    assert not scores_of(np.zeros(208), np.linspace(1, 0.6, 208), is_correct).review_rule(0.8).is_reachable


def test_a_few_rows_out_of_scope_count_against_the_coverage():
    rule = scores_of([*range(1, 95), *[np.inf] * 5]).set_rule(0.9)
    assert (rule.margin, rule.counts_out_of_scope) == (90, True)
    rule = scores_of([*range(1, 50), *[np.inf] * 50]).set_rule(0.9)
    assert (rule.margin, rule.counts_out_of_scope) == (45, False)


def test_novelty_ranks_the_rows_where_confidence_misses_those_out_of_scope():
    chance = np.random.default_rng(0)
    is_known = np.arange(600) < 300
    novelty = np.where(is_known, chance.uniform(0, 1, 600), chance.uniform(0.6, 0.94, 600))
    confidences = chance.uniform(0.9, 1, 600)
    scores = scores_of(np.where(is_known, 0, np.inf), confidences, is_known, novelty)
    is_automated = scores.review_rule(0.9).is_automated(confidences, novelty)
    assert is_automated.sum() > 150
    assert is_known[is_automated].mean() >= 0.9


@pytest.mark.parametrize(
    ("right", "rows", "is_broken"),
    [(12, 30, True), (24, 30, False), (89_500, 100_000, False), (8600, 10_000, True)],
)
def test_a_promise_is_broken_only_by_a_shortfall_that_is_clear_and_matters(right, rows, is_broken):
    assert Outcome.of(np.arange(rows) < right, 0.9).is_broken == is_broken
