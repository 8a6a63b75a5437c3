"""A reported score is one that fresh rows would give."""

import random
from collections import defaultdict
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import FILLERS, codes, embedpipe, labelled_rows, noisy_rows, read_csv, write_csv

from embedpipe.config.task import Task
from embedpipe.pipeline.stages.prepare import prepare_task
from embedpipe.pipeline.task_files import open_task_tables
from embedpipe.reporting import Reporter
from embedpipe.tables.near_copies import originals

HEADER, LINEAR = ["text", "label"], ("--set", "tasks.label.heads=linear", "--threads", "1")
FINETUNE = "--finetune", "--set", "encoders.main.finetune.epochs=1"
SIGNATURE = "\n--\nBest regards, Customer Operations. This message is meant only for its addressee."
ENDINGS = "", " Thanks", "!!", SIGNATURE


def sentences(count, seed=0):
    chance = random.Random(seed)
    words = ["".join(chance.choices("abcdefghijklmnop", k=6)) for _ in range(2000)]
    return [" ".join(chance.choices(words, k=8)) for _ in range(count)]


def accuracy_on(rows):
    write_csv("fresh.csv", HEADER, rows)
    return embedpipe("test", "model", "--on", "fresh.csv")["models"][0]["metrics"]["accuracy"]


def prepared(header, rows, **keys):
    task = Task(train="data.csv", text="text", label="label", **keys)
    tables = open_task_tables(task, {"train": write_csv("data.csv", header, rows)}, Reporter())
    return prepare_task("label", task, tables, 0, "auto", Reporter())


@pytest.mark.parametrize(
    ("rows_a_class", "options"),
    [(4, ()), pytest.param(1, (), marks=pytest.mark.slow), pytest.param(4, FINETUNE, marks=pytest.mark.slow)],
)
def test_rare_classes_count_at_their_share_of_the_file(train, rows_a_class, options):
    """Half of the rows are easy. The other half are of rare classes, which nothing in their texts tells."""

    def rows(seed):
        rare = [[text, f"rare {n // rows_a_class}"] for n, text in enumerate(sentences(150, seed))]
        return labelled_rows(150, seed) + rare

    options = write_csv("data.csv", HEADER, rows(0)), *options
    task = train(*options, heads=LINEAR)["tasks"]["label"]
    low, high = task["intervals"]["accuracy"]
    assert low < accuracy_on(rows(1)) < high < 0.7
    assert task["metrics"]["accuracy"] == pytest.approx(0.5, abs=0.06)
    assert task["rows"]["train"] + task["rows"]["valid"] == 300
    assert task["rows"]["out_of_fold"] in (range(5, 30) if "--finetune" in options else [150])
    assert "below it" in train(*options, "--require", "accuracy=0.9", heads=LINEAR, code=3)


def test_classes_of_one_row_count_in_the_promise_of_coverage(train):
    def rows(seed):
        return labelled_rows(150, seed) + [[text, f"rare {n}"] for n, text in enumerate(sentences(50, seed))]

    train(write_csv("data.csv", HEADER, rows(0)), heads=LINEAR)
    embedpipe(
        "score", "model", write_csv("new.csv", HEADER, rows(1)), "--coverage", "0.9", "--out", "sets.csv"
    )
    assert np.mean([row["label"] in row["prediction_set"].split("|") for row in read_csv("sets.csv")]) >= 0.9


def test_a_file_of_rare_classes_alone_is_measured_out_of_fold(train):
    chance = random.Random(0)
    rows = [[f"topic{n}x {' '.join(chance.choices(FILLERS, k=3))}", f"c{n}"] for n in list(range(12)) * 4]
    result = train(write_csv("data.csv", HEADER, rows), "--require", "accuracy=0.3", heads=LINEAR)
    assert result["tasks"]["label"]["rows"] == {"train": 48, "valid": 0, "skipped": 0, "out_of_fold": 48}
    assert codes(result) == {"rare_classes"}


def test_an_interval_allows_for_the_row_that_a_fold_lacks(train):
    """Each class has two kinds of text. One has a single row, which only the final head has met."""
    rows = []
    for label, words in enumerate(map(str.split, sentences(40))):
        rows += [[f"{words[0]} {other}", f"c{label}"] for other in words[1:4]] + [[words[4], f"c{label}"]]
    task = train(write_csv("data.csv", HEADER, rows), heads=LINEAR)["tasks"]["label"]
    accuracy, (low, high) = task["metrics"]["accuracy"], task["intervals"]["accuracy"]
    assert accuracy <= 0.8
    assert high - accuracy > accuracy - low + 0.03


def test_valid_rows_that_repeat_training_rows_are_left_out_and_counted(train):
    rows = noisy_rows(200)
    write_csv("valid.csv", HEADER, [[text.upper(), label] for text, label in rows])
    task = train(write_csv("data.csv", HEADER, rows[:100]), "--valid", "valid.csv")["tasks"]["label"]
    assert task["rows"] == {"train": 100, "valid": 100, "skipped": 0, "seen": 100}
    assert task["metrics"]["accuracy"] == accuracy_on(rows[100:])
    result = train("data.csv", "--valid", "data.csv", "--out", "unmeasured", heads=LINEAR)
    assert (result["tasks"]["label"]["metrics"], codes(result)) == ({}, {"shared_texts", "no_valid_rows"})


def test_near_copies_do_not_flatter_the_score_or_the_threshold_of_review(train):
    chance = random.Random(0)
    rows = [[text, chance.choice("ab")] for text in sentences(700)]
    copies = [[text + ending, label] for text, label in rows[:200] for ending in ENDINGS]
    low, high = train(write_csv("data.csv", HEADER, copies), heads=LINEAR)["tasks"]["label"]["intervals"][
        "accuracy"
    ]
    assert low < accuracy_on(rows[200:]) < high < 0.8
    assert high - low > 0.22  # that of 40 texts, and not of 160
    scored = embedpipe("score", "model", "fresh.csv", "--target-accuracy", "0.9", "--out", "scored.csv")
    assert codes(scored) == {"unreachable"}  # and no drift


@pytest.mark.parametrize("keys", [{}, {"group": "other"}, {"time": "other"}])
def test_near_copies_stay_on_one_side_of_every_split_and_fold(keys):
    texts = sentences(300)
    rows = [[text, "ab"[n % 2], n] for n, text in enumerate(texts)]
    rows += [[text + " Thanks", label, n + 150.5] for text, label, n in rows[::3]]
    done, places = prepared([*HEADER, "other"], rows, **keys), defaultdict(set)
    for text in done.valid.rows.sides[0]:
        places[text.removesuffix(" Thanks")].add("valid")
    for text, fold, is_judged in zip(
        done.train.rows.sides[0], done.folds, done.held_out.is_usable, strict=True
    ):
        places[text.removesuffix(" Thanks")].add(fold if is_judged else "trained only")
    assert {len(found) for found in places.values()} == {1}
    assert len(done.valid.rows) > 20
    assert bool(done.summary.rows.seen) == ("time" in keys)


@pytest.mark.parametrize(
    "copies",
    [
        lambda text: [text + ending for ending in ENDINGS],
        lambda text: [text, f"RE: {text.upper()}", f"Hello team, {text}?"],
        lambda text: [f"{text} (ref {len(text)}{number})" for number in range(3)],
        lambda text: [f"Hi, {text}", text + SIGNATURE],
        lambda text: [
            f"{text}\nRegards, {text[n::9]} {text[n::7]}, tel. {len(text)}{n} 0{n}" for n in range(3)
        ],
        lambda text: [f"{text} thanks {a}{b}" for a in "abcdefgh" for b in "abcdefgh"],
        lambda text: [text, f"{text[:20]}z{text[21:]}"],
    ],
)
def test_near_copies_are_found_and_unlike_texts_stay_apart(copies):
    families = list(map(copies, sentences(200)))
    found = originals([text for family in families for text in family])
    assert {len({found[text] for text in family}) for family in families} == {1}
    assert len(set(found.values())) == 200


def test_a_class_of_one_template_or_one_stock_text_is_not_counted_as_errors(train):
    shipped = [[f"Your order {n} has been shipped and will arrive soon", "shipped"] for n in range(15)]
    rows = [*labelled_rows(150), *shipped, *[["STOP", "stop"]] * 40]
    task = train(write_csv("data.csv", HEADER, rows), heads=LINEAR)["tasks"]["label"]
    assert (task["metrics"]["accuracy"], "out_of_fold" in task["rows"]) == (1, False)


def test_a_valid_file_that_is_mostly_near_copies_is_named(train, data):
    write_csv("valid.csv", HEADER, [[f"{text}!!", label] for text, label in labelled_rows(30)])
    (warning,) = train(data, "--valid", "valid.csv", heads=LINEAR)["warnings"]
    assert "30 of 30 validation rows are near copies" in warning["message"]


def test_words_that_differ_in_a_vowel_sign_are_not_copies():
    assert len(set(originals(["\u0915\u093e\u092e", "\u0915\u093f\u092e"]).values())) == 2


def test_classes_that_each_follow_a_template_are_still_measured():
    rows = [[f"{text} on host {host}", text[:6]] for text in sentences(20) for host in range(8)]
    counts = prepared(HEADER, rows).summary.rows.as_json()
    assert counts["valid"] > 15
    assert "out_of_fold" not in counts


@given(
    st.lists(st.lists(st.sampled_from(["a", "B", "c!", "dd", "字", "?"]), min_size=1).map(" ".join)),
    st.randoms(),
)
def test_the_order_of_the_texts_does_not_change_their_originals(texts, chance):
    found = originals(texts)
    assert originals(chance.sample(texts, len(texts))) == found
    assert all(
        found[text] == found[other] for text in texts for other in texts if other.casefold() == found[text]
    )


@pytest.mark.parametrize(
    ("metric", "constant", "score"), [("accuracy", "apple", 0.7), ("f1", "zebra", 0.6 / 1.3)]
)
def test_the_baseline_is_the_strongest_constant_on_the_valid_rows(train, metric, constant, score):
    def rows(seed, zebras, apples):
        return labelled_rows(300, seed)[0::3][:zebras] + labelled_rows(300, seed)[1::3][:apples]

    zebras, apples = (60, 40) if metric == "accuracy" else (40, 60)
    options = (
        "--valid",
        write_csv("valid.csv", HEADER, [[f"{text} 1", label] for text, label in rows(1, 30, 70)]),
    )
    task = train(
        write_csv("data.csv", HEADER, rows(0, zebras, apples)), *options, "--metric", metric, heads=LINEAR
    )
    assert task["tasks"]["label"]["baseline"][metric] == pytest.approx(score)
    assert (
        f"Always predicting &#39;{constant}&#39; gives {score:.3f}" in Path("model/report.html").read_text()
    )
