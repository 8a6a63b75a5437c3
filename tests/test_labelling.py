"""What `label` picks and estimates, and how `train` reads its file."""

import json
from collections import Counter
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from labeller import CLASSES, HEADER, ROWS, TRUTH, fill_in, read_labels, save_labels
from support import (
    LINEAR_HEAD,
    TOPICS,
    codes,
    embedpipe,
    foreign_rows,
    labelled_rows,
    make_evaluation,
    make_target,
    noisy_rows,
    printed,
    write_csv,
)

import embedpipe as package
from embedpipe.config.task import Task
from embedpipe.labelling.estimate import Gain, measure
from embedpipe.labelling.learner import Classes, Examples
from embedpipe.labelling.picking import Opinion, pick_informative
from embedpipe.pipeline.stages.prepare import prepare_task
from embedpipe.pipeline.task_files import open_task_tables
from embedpipe.reporting import Reporter
from embedpipe.tables.typed_labels import TypedLabels
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.vectors import unit_length


def test_each_call_keeps_the_rows_and_tops_up_the_batch(label):
    first = label(*CLASSES)
    assert (first["labelled"], first["waiting"], first["estimate"], first["warnings"]) == (0, 20, None, [])
    rows = read_labels()
    assert list(rows[0]) == HEADER
    assert all(row["text"] == ROWS[int(row["row"]) - 1][0] and not row["label"] for row in rows)
    assert {row["suggested_label"] for row in rows} <= set(TOPICS)
    assert Counter(row["picked"] for row in rows[:10]) == {"random": 2, "informative": 8}

    before = Path("labels.csv").read_bytes()
    assert label(*CLASSES)["encoded"] == 0
    assert Path("labels.csv").read_bytes() == before

    filled = fill_in(count=5)
    second = label(*CLASSES)
    assert (second["labelled"], second["waiting"]) == (5, 20)
    assert read_labels()[:20] == filled


def test_a_fifth_is_random_even_in_small_batches(label):
    for _ in range(5):
        label(*CLASSES, batch=2)
        rows = fill_in()
    assert Counter(row["picked"] for row in rows) == {"random": 2, "informative": 8}


def test_the_random_rows_do_not_depend_on_the_labels_or_the_order(label):
    def random_texts(truth):
        Path("labels.csv").unlink(missing_ok=True)
        for _ in range(2):
            label(batch=50)
            rows = fill_in(truth)
        return [row["text"] for row in rows if row["picked"] == "random"]

    first = random_texts(TRUTH)
    write_csv("pile.csv", ["text"], [[text] for text, _ in reversed(ROWS)])
    assert random_texts({text: "long" if len(text) > 35 else "short" for text in TRUTH}) == first


def test_no_text_comes_twice_and_the_pile_can_run_out(label):
    texts = [text for text, _ in ROWS[:30]]
    repeats = [*(f" {text.upper()}!" for text in texts), *texts, "", " "]
    write_csv("pile.csv", ["text", "note"], [[text, "x"] for text in texts + repeats])
    for waiting in 20, 10, 0:
        assert label(*CLASSES)["waiting"] == waiting
        rows = fill_in()
    assert sorted(row["text"] for row in rows) == sorted(texts)


def test_with_no_classes_they_are_what_people_type(label):
    label()
    assert {row["suggested_label"] for row in read_labels()} == {""}
    assert {row["label"] for row in fill_in()} == set(TOPICS)  # the first batch is spread over them all
    label()
    assert np.mean([row["suggested_label"] == TRUTH[row["text"]] for row in read_labels()[20:]]) > 0.7


def test_one_class_is_not_measured(label):
    label(batch=110)
    fill_in(dict.fromkeys(TRUTH, "same"))
    assert label()["estimate"] is None


def test_only_the_random_rows_measure(label, encoder):
    label(*CLASSES, batch=200)
    rows = fill_in()
    estimate = label(*CLASSES)["estimate"]
    assert estimate["rows"] == 40
    assert 0.8 < estimate["interval"][0] < estimate["accuracy"] <= estimate["interval"][1]

    wrong = {"zebra": "apple", "apple": "mango", "mango": "zebra"}
    save_labels([row | {"label": wrong[row["label"]]} if row["picked"] == "random" else row for row in rows])
    assert label(*CLASSES)["estimate"]["accuracy"] < 0.2
    shown = printed("label", "pile.csv", "--text", "text", "--encoder", encoder, "--out", "labels.csv").stdout
    assert "from 40 random rows" in shown
    assert "embedpipe train labels.csv --text text --label label" in shown


def test_a_repeated_row_measures_once(label):
    label(*CLASSES, batch=110)
    rows = fill_in()
    once = label(*CLASSES)["estimate"]
    save_labels([*rows, *rows, rows[0] | {"label": "kiwi"}])
    twice = label(*CLASSES)
    assert (twice["estimate"], codes(twice)) == (once, {"conflicting_labels"})


def test_a_typo_is_pointed_out_and_not_learnt(label, train):
    label(*CLASSES)
    rows = fill_in()
    rows[0]["label"], rows[1]["label"], rows[2]["label"] = "mnago", " Zebra ", "kiwi"
    save_labels(rows)
    result = label(*CLASSES, batch=200)
    (warning,) = result["warnings"]
    assert warning["code"] == "mistyped_labels"
    assert "'mnago' may be mistyped. Did you mean 'mango'?" in warning["message"]
    assert read_labels()[0]["label"] == "mnago"
    trained = train("labels.csv", *CLASSES, heads=LINEAR_HEAD)
    assert "mistyped_labels" in codes(trained)
    assert package.load("model").classes == ["apple", "kiwi", "mango", "zebra"]
    assert "mnago" not in {row["suggested_label"] for row in read_labels()}


def test_what_counts_as_a_typo():
    named = ["card_arrival", "bug", "tier 1", "top_up_failed"]
    typed = [
        "Card Arrival",
        "card arival",
        "bgu",
        "tier 2",
        "top_up_limits",
        "biling",
        *["billing"] * 2,
        *["bugs"] * 3,
    ]
    labels = TypedLabels.read(typed, named)
    assert labels.typos == {"card arival": "card_arrival", "biling": "billing"}
    assert labels.class_of("Card Arrival") == "card_arrival"


def blobs(sizes):
    rng = np.random.default_rng(0)
    y = rng.permutation(np.repeat(np.arange(len(sizes)), sizes))
    centres = rng.normal(size=(len(sizes), 32))
    return unit_length((centres[y] + 0.3 * rng.normal(size=(len(y), 32))).astype("f4")), y, centres


@given(st.integers(0, 260), st.integers(0, 300), st.booleans())
def test_the_picks_are_distinct_and_as_many_as_possible(count, size, has_opinion):
    vectors, _, centres = blobs([100, 100, 100])
    logits = (vectors[:size] @ centres.T).astype("f4")
    opinion = Opinion(logits, np.array([0, 3, 90]), knows_all_classes=False) if has_opinion else None
    picks = pick_informative(vectors, np.arange(size), vectors[:0], opinion, count)
    assert len(set(picks)) == len(picks) == min(count, size)


def test_uncertain_texts_that_crowd_together_do_not_fill_the_batch():
    vectors, y, _ = blobs([100] * 5 + [3000])
    logits = np.column_stack([np.select([y == 0, y < 5], [0, 0.1], 5), np.zeros(len(y))]).astype("f4")
    opinion = Opinion(logits, np.array([30, 30]), knows_all_classes=True)
    assert sorted(y[pick_informative(vectors, np.arange(len(y)), vectors[:0], opinion, 5)]) == [0, 1, 2, 3, 4]


def test_an_empty_class_is_looked_for_even_if_the_model_is_sure_of_it():
    vectors, y, centres = blobs([2000, 2000, 12])
    logits = (vectors @ centres.T * [1, 1, 3]).astype("f4")

    def found(class_rows):
        opinion = Opinion(logits, np.array(class_rows), knows_all_classes=True)
        return np.sum(y[pick_informative(vectors, np.arange(len(y)), vectors[:0], opinion, 10)] == 2)

    assert found([30, 30, 30]) == 0 < found([30, 30, 0])


def test_the_gain_compares_the_model_with_its_earlier_self():
    vectors, y, _ = blobs([100] * 3)
    classes = Classes(["a", "b", "c"], 0, Examples(vectors[:0], y[:0]))

    def gain(order):
        return measure(Examples(vectors[order], y[order]), np.arange(300) % 5 == 0, classes, threads=1)[1]

    late_class = gain(np.argsort(y, kind="stable"))
    assert (late_class.labels, late_class.accuracy) == (100, pytest.approx(1 / 3))
    assert str(late_class).startswith("The last rounds helped:")
    assert str(gain(np.arange(300))).startswith("The last rounds helped little")
    assert "too early" in str(Gain(33, 0, [-0.2, 0.2]))


@pytest.fixture
def picked_file():
    """Its informative rows are far harder than its random ones, and its suggestions are all wrong."""
    rows = [[text, "kiwi", name, "random"] for text, name in labelled_rows(120)]
    rows += [[text, "kiwi", name, "informative"] for text, name in noisy_rows(300)]
    rows += [[text, "kiwi", "", "informative"] for text, _ in labelled_rows(20, seed=1)]
    return write_csv("labels.csv", HEADER, [[number, *row] for number, row in enumerate(rows, 1)])


def test_train_measures_and_calibrates_on_random_rows_and_ships_all(train, picked_file):
    result = train(picked_file, heads=LINEAR_HEAD)
    task = result["tasks"]["label"]
    assert result["warnings"] == []
    assert 40 < task["rows"]["valid"] < 80
    assert task["metrics"]["accuracy"] > 0.95
    assert package.load("model").classes == sorted(TOPICS)
    scores = HeldOutScores.load(Path("model/evidence/label/held-out.safetensors"))
    assert (len(scores), scores.is_correct.mean() > 0.95) == (120, True)
    assert "trained on" in embedpipe("test", "model", "--on", picked_file, code=2)
    assert set(train(picked_file, heads=LINEAR_HEAD)["stages"].values()) == {"cached"}


def test_as_a_test_or_calibration_file_only_its_random_rows_count(train, picked_file):
    data = write_csv("other.csv", ["text", "label"], [[f"{text} query", name] for text, name in ROWS[-90:]])
    result = train(data, "--calibrate-on", picked_file, heads=LINEAR_HEAD)
    assert (result["tasks"]["label"]["rows"]["calibration"], result["warnings"]) == (120, [])
    tested = embedpipe("test", "model", "--on", picked_file)
    assert (tested["models"][0]["rows"], tested["warnings"]) == (120, [])


def test_a_pipeline_file_reads_it_in_the_same_way(train, picked_file, encoder):
    embedpipe("init", picked_file, "--text", "text", "--label", "label", "--encoder", encoder)
    embedpipe("run", "pipeline.toml", *LINEAR_HEAD, "--out", "from-file")
    train(picked_file, heads=LINEAR_HEAD)
    first, second = (json.loads(Path(name, "model.json").read_text()) for name in ("model", "from-file"))
    assert first["files"] == second["files"]


def test_train_takes_the_classes_that_people_have_added(train, picked_file):
    train(picked_file, "--classes", "apple,zebra,plum", heads=LINEAR_HEAD)
    assert package.load("model").classes == ["apple", "mango", "plum", "zebra"]
    new_rows = write_csv("new.csv", ["text", "label"], labelled_rows(30, 5))
    assert embedpipe("test", "model", "--on", new_rows)["models"][0]["metrics"]["accuracy"] > 0.9


def test_a_typed_digit_is_a_name_and_shifts_no_label(train, picked_file):
    numbers = {"zebra": "1", "apple": "2", "mango": "3", "": ""}
    rows = [row | {"label": numbers[row["label"]]} for row in read_labels()]
    rows[200]["label"], rows[201]["label"] = "0", "this, or that"
    save_labels(rows)
    train(picked_file, "--classes", "1,2,3,4,5", heads=LINEAR_HEAD)
    model = package.load("model")
    assert model.classes == ["0", "1", "2", "3", "this, or that"]
    assert list(model.predict(["stripe herd hoof", "cider pie core"]).prediction) == ["1", "2"]


@pytest.mark.parametrize("option", ["group", "time"])
def test_a_group_or_a_period_stays_on_one_side_and_only_its_random_rows_measure(picked_file, option):
    rows = [row | {"key": number % 40} for number, row in enumerate(read_labels())]
    save_labels([*rows, dict(zip(rows[0], rows[0], strict=True))])  # a header repeats where files were joined
    task = Task(train="labels.csv", text=["text"], label="label", **{option: "key"})
    tables = open_task_tables(task, {"train": picked_file}, Reporter())
    prepared = prepare_task("label", task, tables, 0, "auto", Reporter())
    valid = prepared.valid.rows
    assert valid.has_picks and all(valid.is_random)
    assert set(valid.split_cells).isdisjoint(prepared.file_rows.split_cells)


def test_informative_none_rows_set_no_threshold(train, picked_file):
    strays = [[0, text, "", name, "informative"] for text, name in foreign_rows(200)]
    strays += [[0, text, "", name, "random"] for text, name in foreign_rows(6, seed=1)]
    save_labels(read_labels() + [dict(zip(HEADER, row, strict=True)) for row in strays])
    train(picked_file, "--none-label", "other", heads=LINEAR_HEAD)
    scores = HeldOutScores.load(Path("model/evidence/label/held-out.safetensors"))
    assert (len(scores), np.sum(~scores.is_in_scope)) == (126, 6)


def test_the_rows_of_an_ordinary_file_beside_it_count_as_random(train, picked_file):
    other = write_csv("other.csv", ["text", "label"], [[f"{text} query", name] for text, name in ROWS[-90:]])
    train(picked_file, other, heads=LINEAR_HEAD)
    assert len(HeldOutScores.load(Path("model/evidence/label/held-out.safetensors"))) == 120 + 90


def test_its_labels_are_not_ignored_for_want_of_the_option(picked_file):
    assert "--label label" in embedpipe(
        "train", picked_file, "--text", "text", *CLASSES, "--out", "m", code=2
    )


def test_with_no_random_label_the_model_is_unmeasured(train, picked_file):
    save_labels([row for row in read_labels() if row["picked"] != "random"])
    result = train(picked_file, heads=LINEAR_HEAD)
    assert (codes(result), result["tasks"]["label"]["metrics"]) == ({"no_valid_rows"}, {})


def test_a_few_labels_do_not_spoil_what_the_names_have_taught(train, label):
    lines = (f"{name}: {' '.join(words)}\n" for name, words in TOPICS.items())
    Path("classes.txt").write_text("".join(lines))
    label("--classes", "classes.txt", batch=100)
    rows = read_labels()
    for row in [row for row in rows if TRUTH[row["text"]] == "zebra"][:3]:
        row["label"] = "zebra"
    save_labels(rows)
    assert train("labels.csv", "--classes", "classes.txt", "--dry-run")["tasks"]["label"]["first_rows"]
    assert train("labels.csv", "--classes", "classes.txt")["tasks"]["label"]["weights"]["prototypes"] > 0.9
    predictions = package.load("model").predict(list(TRUTH)).prediction
    assert np.mean(predictions == list(TRUTH.values())) > 0.9


def test_rows_that_are_all_wrong_still_get_an_interval():
    evaluation = make_evaluation(make_target("classify", 2), "accuracy", np.array([0, 1]), np.eye(2)[::-1])
    assert evaluation.intervals["accuracy"] == pytest.approx([0, 0.842], abs=1e-3)


def test_suggestions_alone_train_nothing(train, label):
    label(*CLASSES)
    assert "Fill in some labels first" in train("labels.csv", code=2)


def test_another_column_named_picked_means_nothing(train):
    rows = [[text, name, "random" if number % 9 else "by hand"] for number, (text, name) in enumerate(ROWS)]
    counts = train(write_csv("d.csv", ["text", "label", "picked"], rows), heads=LINEAR_HEAD)["tasks"][
        "label"
    ]["rows"]
    assert "names" not in counts


@pytest.mark.slow
def test_a_plan_counts_the_second_fit_and_works_without_labels(picked_file, encoder):
    embedpipe("init", picked_file, "--text", "text", "--label", "label", "--encoder", encoder)
    steps = [node["name"] for node in embedpipe("plan", "run", "pipeline.toml")["nodes"]]
    assert sum(name.startswith("label.linear") for name in steps) == 2
    pile = write_csv("pile.csv", ["text"], [[text] for text in TRUTH])
    embedpipe("init", pile, "--text", "text", *CLASSES, "--encoder", encoder, "--out", "names.toml")
    assert embedpipe("plan", "run", "names.toml")["seconds"] > 0


@pytest.mark.slow
@pytest.mark.parametrize("options", [("--finetune",), ("--fast",), ("--budget", "20s")])
def test_other_ways_to_train_ship_all_rows_too(train, picked_file, options):
    assert train(picked_file, *options)["tasks"]["label"]["rows"]["valid"] < 80
    assert "trained on" in embedpipe("test", "model", "--on", picked_file, code=2)
