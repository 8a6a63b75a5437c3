"""The scale on which a regression is learnt."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import TOPICS, embedpipe, labelled_rows, printed, saved

LINEAR = "--set", "tasks.label.heads=[linear]", "--threads", "1"
HEADS = "--set", "heads.forest.trees=10", "--set", "heads.mlp.epochs=30", "--threads", "1"


def levels(count, seed=0):
    """Texts, each with the number of its topic and some noise."""
    frame = pd.DataFrame(labelled_rows(count, seed), columns=["text", "label"])
    return frame.assign(label=frame.label.map(list(TOPICS).index), noise=_normal(count, seed))


def _normal(count, seed):
    return np.random.default_rng(seed).normal(size=count)


def prices(count, seed=0):
    frame = levels(count, seed)
    return frame.assign(label=20 * np.exp(1.5 * frame.label + 0.6 * frame.noise))


def is_log():
    task = json.loads(Path("model/model.json").read_text())["tasks"]["label"]
    return task["calibrator"]["scale"]["is_log"]


@pytest.mark.parametrize("options", [(), ("--finetune", "--set", "encoders.main.finetune.epochs=1")])
def test_skewed_prices_get_positive_intervals_that_grow(train, options):
    task = train(saved(prices(900)), *options, heads=HEADS)["tasks"]["label"]
    assert is_log()
    for metrics in task["metrics"], task["heads"]["linear"]:
        assert 80 < metrics["rmse"] < task["baseline"]["rmse"]

    embedpipe("score", "model", saved(prices(600, 1), "new.csv"), "--coverage", "0.9", "--out", "scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored.lower.min() > 0
    assert 0.83 < scored.label.between(scored.lower, scored.upper).mean() < 0.97
    np.testing.assert_allclose(scored.upper / scored.prediction, scored.prediction / scored.lower)
    assert (scored.label / scored.prediction).median() == pytest.approx(1, abs=0.15)
    (tested,) = embedpipe("test", "model", "--on", saved(scored[["text", "label"]]))["models"]
    assert tested["metrics"]["rmse"] == pytest.approx(np.std(scored.label - scored.prediction), rel=0.15)
    suspects = pd.read_csv("model.review/suspect-labels.csv")
    assert suspects.label[0] > 1000 and 200 < suspects.suggested_label.median() < 800


def test_the_log_scale_is_announced_and_takes_later_labels_of_zero(encoder):
    valid = prices(60, 1)
    valid.loc[:1, "label"] = 0, -5
    files = saved(prices(300)), "--valid", saved(valid, "valid.csv")
    columns = "--text", "text", "--label", "label", "--encoder", encoder
    assert "on a log scale" in printed("train", *files, *columns, *LINEAR, "--out", "model").stderr
    assert embedpipe("test", "model", "--on", "valid.csv")["models"][0]["metrics"]["r2"] > 0


def test_calibration_rows_that_no_positive_interval_can_cover_get_a_warning(train):
    traffic = prices(100, 1)
    traffic.loc[:29, "label"] = 0
    train(saved(prices(300)), "--calibrate-on", saved(traffic, "traffic.csv"), heads=LINEAR)
    result = embedpipe("score", "model", "traffic.csv", "--coverage", "0.9", "--out", "scored.csv")
    assert any("only for positive labels" in warning["message"] for warning in result["warnings"])


def test_intervals_are_not_checked_on_another_scale_than_the_models(train):
    valid = prices(60, 1)
    valid.loc[:29, "label"] = 0
    train(saved(prices(300)), "--valid", saved(valid, "valid.csv"), "--all-rows", heads=LINEAR)
    assert not is_log()
    result = embedpipe("score", "model", "data.csv", "--coverage", "0.9", "--out", "scored.csv")
    assert [gate["gate"] for gate in result["gates"]] == ["drift"]


def test_for_a_squared_error_the_predictions_add_up_to_the_labels(train):
    frame = levels(900).assign(size=_normal(900, 5))
    frame["label"] = np.exp(frame.label + frame["size"] + 0.6 * frame.noise)
    train(saved(frame), "--extra", "size", "--metric", "r2", heads=LINEAR)
    assert is_log()
    embedpipe("score", "model", "data.csv", "--out", "scored.csv")
    scored = pd.read_csv("scored.csv")
    assert scored.prediction.sum() == pytest.approx(scored.label.sum(), rel=0.1)
    assert (scored.prediction / scored.label).median() > 1.08


@pytest.mark.parametrize("case", ["additive", "with a zero", "not skewed"])
def test_other_labels_keep_their_scale(train, case):
    frame = levels(300).assign(amount=np.exp(_normal(300, 5)))
    frame["label"] = {
        "additive": 2 + 10 * frame.amount + frame.label + 0.1 * frame.noise,
        "with a zero": np.where(np.arange(300) < 5, 0, prices(300).label),
        "not skewed": 10 + frame.label + frame.noise,
    }[case]
    train(saved(frame), "--extra", "amount", heads=LINEAR)
    assert not is_log()


@pytest.mark.parametrize(("offset", "unit"), [(0, 1e-9), (1.7e9, 10)])
def test_every_head_learns_labels_of_any_size(train, offset, unit):
    frame = levels(300)
    frame["label"] = offset + unit * (frame.label + 0.1 * frame.noise)
    task = train(saved(frame), heads=HEADS)["tasks"]["label"]
    assert len(task["heads"]) == 4
    for name, metrics in task["heads"].items():
        assert metrics["r2"] > 0.7, name
