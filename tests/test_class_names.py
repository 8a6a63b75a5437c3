"""Training from the names of classes, with no labels or beside them."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from support import LINEAR_HEAD, TOPICS, codes, embedpipe, labelled_rows, read_csv, shared, write_csv

import embedpipe as package
from embedpipe.heads.prototypes import self_train
from embedpipe.tables.class_names import as_words, name_examples


@pytest.fixture
def described():
    lines = (f"{name}: {' '.join(words)}\n" for name, words in TOPICS.items())
    Path("classes.txt").write_text("\ufeff" + "\n".join(lines), encoding="utf-8")
    return "--classes", "classes.txt"


@pytest.fixture
def from_names(encoder, data):
    def run(*options, code=0):
        common = "--text", "text", "--encoder", encoder, "--out", "model", "--threads", 1
        return embedpipe("train", data, *common, *options, code=code)

    return run


@pytest.mark.parametrize(
    "name", ["card_arrival", "CardArrival", "CARD-ARRIVAL", "card.arrival", " Card  arrival"]
)
def test_a_name_reads_as_words(name):
    assert as_words(name) == "card arrival"


def test_a_code_is_no_example_but_its_description_is():
    assert name_examples("B") == name_examples("17") == []
    assert name_examples("B", "about a bill") == ["about a bill"]
    assert name_examples("W2")[0] == "w2"
    assert name_examples("\u732b")[0] == "\u732b"


def test_names_alone_give_an_ordinary_model_that_says_it_is_unmeasured(from_names, described, data):
    result = from_names(*described)
    task = result["tasks"]["label"]
    assert (task["metrics"], task["rows"]["train"], task["rows"]["unlabelled"]) == ({}, 0, 150)
    assert codes(result) == {"no_valid_rows"}
    assert "has not been measured" in Path("model/report.html").read_text()
    assert package.load("model").classes == sorted(TOPICS)

    (tested,) = embedpipe("test", "model", "--on", data)["models"]  # it has not seen their labels
    assert tested["rows"] == 150
    assert tested["metrics"]["accuracy"] > 0.8
    for option in "--coverage", "--target-accuracy", "--scope":
        assert "never been measured" in embedpipe(
            "score", "model", data, option, 0.9, "--out", "s.csv", code=2
        )
    assert embedpipe("score", "model", data, "--explain", "--top-k", 2, "--out", "s.csv")["rows"] == 150
    assert set(embedpipe("run", "model/pipeline.toml", "--out", "again")["tasks"]) == {"label"}


def test_a_label_column_that_is_not_named_is_not_read(from_names, described, data):
    from_names(*described)
    head = Path("model/heads/label/prototypes.safetensors").read_bytes()
    write_csv(data, ["text"], [[text] for text, _ in reversed(labelled_rows(150))])
    from_names(*described)
    assert Path("model/heads/label/prototypes.safetensors").read_bytes() == head


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ((), "name the classes with --classes"),
        (("--classes", "A,B"), "has no words"),
        (("--classes", "bug,Bug"), "repeated name"),
        (("--classes", "bug,billing", "--finetune"), "needs labelled rows"),
        (("--classes", "bug,billing", "--fast"), "needs labelled rows"),
        (("--classes", "bug,billing", "--kind", "multilabel"), "needs labelled rows"),
        (("--classes", "bug,billing", "--valid", "data.csv"), "needs labelled rows"),
        (("--classes", "bug,billing", "--budget", "1m"), "on labelled rows"),
        (("--classes", "bug,billing", "--require", "accuracy=0.5"), "no validation rows"),
    ],
)
def test_what_needs_labels_is_refused(from_names, options, cause):
    assert cause in from_names(*options, code=2)
    assert not Path("model").exists()


def test_it_does_not_replace_a_measured_model(train, from_names, described, data):
    train(data, heads=LINEAR_HEAD)
    assert "could not be measured" in from_names(*described, code=3)


def test_a_dry_run_shows_the_classes(from_names, described):
    assert list(from_names(*described, "--dry-run")["tasks"]["label"]["labels"]) == sorted(TOPICS)


def test_a_class_with_no_row_can_be_predicted(train, described):
    rows = [[text, name.upper(), number % 7] for number, (text, name) in enumerate(labelled_rows(60))]
    data = write_csv("two.csv", ["text", "label", "size"], [row for row in rows if row[1] != "MANGO"])
    result = train(data, *described, "--extra", "size")
    counts = result["tasks"]["label"]["rows"]
    assert counts["train"] + counts["valid"] == 40
    assert "merged_labels" not in codes(result)
    model = package.load("model")
    assert model.classes == ["APPLE", "mango", "ZEBRA"]
    assert model.predict({"text": "tropic chutney lassi pulp mango", "size": ""}).prediction[0] == "mango"
    assert "0" not in {row["row"] for row in read_csv("model.review/suspect-labels.csv")}


def test_a_row_can_be_corrected_to_a_class_that_has_no_row_yet(train, data):
    options = "--classes", ",".join([*TOPICS, "plum"])
    train(data, *options, heads=LINEAR_HEAD)
    first = read_csv("model.review/suspect-labels.csv")[0] | {"correct_label": "plum"}
    corrections = write_csv("corrections.csv", list(first), [list(first.values())])
    preview = train(data, *options, "--corrections", corrections, "--dry-run")["tasks"]["label"]
    assert preview["labels"]["plum"] == {"train": 1, "valid": 0}


def test_a_dropped_class_and_the_none_label_do_not_come_back_by_their_names(train, data):
    names = ",".join([*TOPICS, "other"])
    write_csv(data, ["text", "label"], [*labelled_rows(90), ["one two", "other"]])
    train(data, "--classes", names, "--relabel", "mango=", "--none-label", "other", heads=LINEAR_HEAD)
    assert package.load("model").classes == ["apple", "zebra"]


def clusters(spread, seed=0):
    """Noisy names, and texts around ten centres."""
    rng = np.random.default_rng(seed)
    centres = rng.normal(size=(10, 64))
    y = rng.integers(10, size=2000)
    texts = centres[y] + spread * rng.normal(size=(2000, 64))
    names = centres + 2.5 * rng.normal(size=centres.shape)
    return names.astype("f4"), texts.astype("f4"), y


def test_self_training_follows_tight_clusters_and_doubts_loose_ones():
    names, texts, y = clusters(spread=1)
    probabilities = self_train(names, np.arange(10), texts).predict(texts)
    assert (probabilities.argmax(axis=1) == y).mean() > ((texts @ names.T).argmax(axis=1) == y).mean() + 0.05
    names, texts, y = clusters(spread=6)
    probabilities = self_train(names, np.arange(10), texts).predict(texts)
    assert probabilities.max(axis=1).mean() < (probabilities.argmax(axis=1) == y).mean() + 0.05


def test_a_few_texts_leave_no_trace_in_the_weights():
    names, texts, _ = clusters(spread=1)
    first, second = (self_train(names, np.arange(10), some).body.weights for some in (texts[:4], texts[4:8]))
    np.testing.assert_allclose(first / np.linalg.norm(first), second / np.linalg.norm(second), atol=1e-6)


@pytest.mark.slow
def test_the_names_of_real_intents_get_two_thirds_right():
    pool, test = shared("banking77/train.csv"), shared("banking77/test.csv")
    names = ",".join(pd.read_csv(pool).category.unique())
    embedpipe("train", pool, "--text", "text", "--classes", names, "--out", "model")
    rows = pd.read_csv(test)
    scored = package.load("model").predict(rows[["text"]])
    accuracy = (scored.prediction == rows.category).mean()
    assert accuracy > 0.67
    assert scored.confidence.mean() < accuracy
