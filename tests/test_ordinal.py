"""`--kind ordinal`."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.metrics import cohen_kappa_score, mean_absolute_error
from support import FILLERS, TOPICS, codes, embedpipe, read_csv, write_labelled

from embedpipe.targets import Decision
from embedpipe.targets.ordinal import Ordinal

LINEAR = "--set", "tasks.label.heads=linear", "--threads", "1"
ORDINAL = "--kind", "ordinal"
NAMES = ["trivial", "minor", "major", "critical", "blocker"]


def rated_rows(count, levels=(1, 2, 3, 4, 5)):
    """The more of a text's words are about apples, the higher its level tends to be."""
    rng, rows = random.Random(0), {}
    while len(rows) < count:
        index = rng.randrange(len(levels))
        share = (index + 0.5) / len(levels)
        words = [rng.choice(TOPICS["apple" if rng.random() < share else "zebra"]) for _ in range(5)]
        rows[" ".join(words + rng.choices(FILLERS, k=2))] = levels[index]
    return [list(row) for row in rows.items()]


def stored_classes():
    return json.loads(Path("model/model.json").read_text())["tasks"]["label"]["classes"]


def scored(file, *options):
    embedpipe("score", "model", file, *options, "--out", "scored.csv")
    return pd.read_csv("scored.csv", dtype={"prediction_set": str})


@pytest.mark.parametrize("metric", ["auto", "mae"])
def test_it_beats_a_classifier_in_its_metric_and_reports_what_scoring_gives(train, metric):
    rows = rated_rows(2500)
    data, valid = write_labelled("data.csv", rows[:1000]), write_labelled("valid.csv", rows[1000:])
    train(data, "--valid", valid, "--kind", "classify", heads=LINEAR)
    classes = scored(valid)
    task = train(data, "--valid", valid, *ORDINAL, "--metric", metric, heads=LINEAR)["tasks"]["label"]
    levels = scored(valid)

    def scores(frame):
        kappa = cohen_kappa_score(frame.label, frame.prediction, weights="quadratic")
        accuracy = (frame.label == frame.prediction).mean()
        return {"qwk": kappa, "mae": mean_absolute_error(frame.label, frame.prediction), "accuracy": accuracy}

    assert (task["kind"], task["metric"]) == ("ordinal", "qwk" if metric == "auto" else metric)
    assert task["metrics"] == pytest.approx(scores(levels), abs=0.002)
    assert embedpipe("test", "model", "--on", valid)["models"][0]["metrics"] == pytest.approx(scores(levels))
    if metric == "mae":
        assert scores(levels)["mae"] < scores(classes)["mae"]
    else:
        assert scores(levels)["qwk"] > scores(classes)["qwk"]


@pytest.mark.charts
def test_sets_are_runs_of_named_levels_with_the_coverage_asked_for(train):
    rows = rated_rows(1600, NAMES)
    train(write_labelled("data.csv", rows[:800]), *ORDINAL, "--classes", ",".join(NAMES))
    assert "quadratic weighted kappa" in Path("model/report.html").read_text()
    new = write_labelled("new.csv", rows[800:])
    frame = scored(new, "--coverage", "0.8")
    assert list(frame.filter(like="proba_")) == [f"proba_{name}" for name in NAMES]
    assert all(levels in "|".join(NAMES) for levels in frame.prediction_set)
    assert all(row.prediction in row.prediction_set for row in frame.itertuples())
    assert 0.76 < sum(row.label in row.prediction_set for row in frame.itertuples()) / len(frame) < 0.85
    frame = scored(write_labelled("few.csv", rows[800:830]), "--top-k", "2", "--explain")
    assert list(frame.top_1) == list(frame.prediction)
    assert list(frame.top_1_proba) == list(frame.confidence)


@pytest.mark.parametrize(
    "levels",
    [
        ["-1", "0", "2", "10"],
        ["0.5", "1", "1.5"],
        ["0,5", "1,5", "10,5"],
        ["1 star", "2 stars", "10 stars"],
        ["P0", "P1", "P2", "P10"],
        ["1 - poor", "2 - fair", "10 - superb"],
        ["Sev 1: outage", "Sev 2: degraded", "Sev 10: cosmetic"],
        ["5%", "10%", "100%"],
    ],
)
def test_the_order_comes_from_the_numbers(train, levels):
    train(write_labelled("data.csv", rated_rows(150, levels)), *ORDINAL, heads=LINEAR)
    assert stored_classes() == levels


def test_distances_are_in_the_labels_numbers_even_for_a_level_that_training_lacks(train):
    rows = rated_rows(400, [10, 20, 40])
    valid = write_labelled("valid.csv", [*rows[300:], ["core core cider pie", 80]])
    result = train(write_labelled("data.csv", rows[:300]), "--valid", valid, *ORDINAL, heads=LINEAR)
    assert "unseen_labels" in codes(result)
    frame = scored(valid)
    expected = pytest.approx(mean_absolute_error(frame.label, frame.prediction))
    assert result["tasks"]["label"]["metrics"]["mae"] == expected
    assert embedpipe("test", "model", "--on", valid)["models"][0]["metrics"]["mae"] == expected


def test_a_named_level_with_no_rows_keeps_its_place(train):
    rows = rated_rows(400, ["trivial", "blocker"])
    valid = write_labelled("valid.csv", rows[300:])
    options = "--valid", valid, *ORDINAL, "--classes", ",".join(NAMES)
    metrics = train(write_labelled("data.csv", rows[:300]), *options, heads=LINEAR)["tasks"]["label"][
        "metrics"
    ]
    assert metrics["mae"] == pytest.approx(4 * (1 - metrics["accuracy"]))


def test_classes_put_the_names_that_a_file_stores_in_order_and_do_not_rename_its_codes(train):
    stored = sorted(NAMES)
    texts, labels = zip(*rated_rows(300, NAMES), strict=True)
    features = {"info": {"features": {"label": {"names": stored, "_type": "ClassLabel"}}}}
    table = pa.table({"text": texts, "label": [stored.index(label) for label in labels]})
    pq.write_table(table.replace_schema_metadata({"huggingface": json.dumps(features)}), "data.parquet")
    train("data.parquet", *ORDINAL, "--classes", ",".join(NAMES), heads=LINEAR)
    assert stored_classes() == NAMES
    embedpipe(
        "score", "model", write_labelled("new.csv", [["pie cider core orchard pie", ""]]), "--out", "out.csv"
    )
    assert read_csv("out.csv")[0]["prediction"] in ("critical", "blocker")


@pytest.mark.parametrize(
    "levels", [NAMES, ["1", "2", "unsure"], ["500 ms", "2 s", "1 min"], ["A2", "B1", "C3"]]
)
def test_levels_with_no_order_are_refused(train, levels):
    assert "--classes" in train(write_labelled("data.csv", rated_rows(90, levels)), *ORDINAL, code=2)


def test_a_stray_cell_does_not_turn_numbered_levels_into_codes(train):
    rows = rated_rows(400)
    options = *ORDINAL, "--classes", "1,2,3,4,5"
    train(write_labelled("data.csv", [*rows[:300], ["pie pie", "NA"]]), *options, heads=LINEAR)
    assert stored_classes() == ["1", "2", "3", "4", "5"]
    clean = embedpipe("test", "model", "--on", write_labelled("clean.csv", rows[300:]))
    with_gap = embedpipe(
        "test", "model", "--on", write_labelled("gap.csv", [*rows[300:], ["core pie", "NA"]])
    )
    assert with_gap["models"][0]["metrics"] == clean["models"][0]["metrics"]
    with_zero = write_labelled("zero.csv", [*rows, ["core pie", 0]])
    (warning,) = embedpipe("test", "model", "--on", with_zero)["warnings"]
    assert "does not know '0'" in warning["message"]
    assert "'0' is not in --classes" in train(with_zero, *options, "--out", "other", code=2)


def test_merging_the_top_level_leaves_the_others_in_place(train):
    options = *ORDINAL, "--classes", "1,2,3,4", "--relabel", "5=4"
    train(write_labelled("data.csv", rated_rows(200)), *options, heads=LINEAR)
    assert stored_classes() == ["1", "2", "3", "4"]


@pytest.mark.parametrize("kind", ["ordinal", "classify"])
def test_levels_follow_the_decimal_mark(train, kind):
    data = write_labelled("data.csv", rated_rows(150, ["250", "500", "1.000", "2.000"]))
    train(data, "--kind", kind, "--decimal", "comma", heads=LINEAR)
    assert stored_classes() == ["250", "500", "1000", "2000"]


def test_a_level_that_the_model_is_sure_of_is_the_prediction():
    target = Ordinal(["1", "2", "5", "10"])
    decision = Decision(kind="cut_points", values=[2.1, 3.7, 7.0])
    outputs = np.array([[0, 1, 0, 0], [0.15, 0.8, 0.05, 0], [0.4, 0.6, 0, 0]])
    assert list(target.decide(outputs, decision)) == [1, 1, 0]


def test_gates_and_metrics_know_the_kind(train):
    data = write_labelled("data.csv", rated_rows(400))
    assert "Choose from 'qwk', 'mae'" in train(data, *ORDINAL, "--metric", "macro_f1", code=2)
    assert "has no metric qwk" in train(data, "--require", "qwk=0.1", code=2)
    assert "above it" in train(data, *ORDINAL, "--require", "mae=0.01", heads=LINEAR, code=3)
    assert train(data, *ORDINAL, "--require", "qwk=0.2", heads=LINEAR)["gates"][0]["holds"]
    assert "a gain of +0.0000" in train(data, *ORDINAL, "--only-if-better", heads=LINEAR, code=3)
