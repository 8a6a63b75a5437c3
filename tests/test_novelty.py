"""The novelty score, --scope, --none-label and drift."""

import json
import random
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from hypothesis import given
from hypothesis import strategies as st
from safetensors.numpy import load_file
from sklearn.metrics import roc_auc_score
from support import (
    FILLERS,
    TOPICS,
    codes,
    embeddings,
    embedpipe,
    foreign_rows,
    labelled_rows,
    read_csv,
    write_csv,
    write_labelled,
)

import embedpipe as library
from embedpipe.trust.cross_fitting import EmbeddedRows
from embedpipe.trust.distances import DistanceModel
from embedpipe.trust.drift import DriftTest, NoveltyCounts
from embedpipe.trust.prototypes import prototypes
from embedpipe.vectors import MIN_CLUSTER_SIZE

LINEAR = "--set", "tasks.label.heads=linear", "--threads", "1"
ROWS = labelled_rows(1500)
TRAINING_ROWS, NEW_ROWS = ROWS[:600], ROWS[600:]


def scored(model, rows, *options, header=("text", "label")):
    result = embedpipe("score", model, write_csv("new.csv", header, rows), *options, "--out", "out.csv")
    return pd.read_csv("out.csv"), result


@pytest.fixture(scope="module")
def topics(tmp_path_factory, encoder):
    folder = tmp_path_factory.mktemp("topics")
    options = "--text", "text", "--label", "label", "--encoder", encoder, "--no-cache", *LINEAR
    embedpipe(
        "train", write_labelled(folder / "data.csv", TRAINING_ROWS), *options, "--out", folder / "model"
    )
    return folder / "model"


@pytest.mark.parametrize("scope", [0.8, 0.95])
def test_scope_keeps_its_share_of_ordinary_rows_and_catches_the_others(topics, scope):
    frame, result = scored(topics, NEW_ROWS + foreign_rows(20), "--scope", scope)
    ordinary, foreign = frame[: len(NEW_ROWS)], frame[len(NEW_ROWS) :]
    assert 1 - ordinary.out_of_scope.mean() == pytest.approx(scope, abs=0.2 * (1 - scope) + 0.02)
    assert ordinary.novelty.mean() == pytest.approx(0.5, abs=0.08)
    assert foreign.out_of_scope.all()
    assert set(foreign.prediction) <= set(TOPICS)
    assert list(frame.out_of_scope) == list(frame.novelty > scope)
    assert result["counts"] == {"out_of_scope": frame.out_of_scope.sum(), "empty": 0}
    assert not result["warnings"]


def test_a_row_gets_the_same_novelty_in_any_file_and_in_python(topics):
    frame, _ = scored(topics, NEW_ROWS[:30], "--scope", 0.9)
    model = library.load(topics)
    alone = pd.concat([model.predict(text, scope=0.9) for text in frame.text[:5]], ignore_index=True)
    np.testing.assert_allclose(alone.novelty, frame.novelty[:5], atol=0.005)
    assert alone.out_of_scope.dtype == bool


def test_the_columns_come_only_with_their_option_and_their_file_can_be_replaced(topics):
    rows = [*NEW_ROWS[:5], ["", "zebra"]]
    plain, result = scored(topics, rows)
    assert not {"novelty", "out_of_scope"} & set(plain)
    assert result["counts"] == {"empty": 1}
    for _ in range(2):
        frame, _ = scored(topics, rows, "--scope", 0.95)
    assert list(frame.columns) == [*plain.columns, "novelty", "out_of_scope"]
    assert frame.iloc[-1][["novelty", "out_of_scope"]].isna().all()


@pytest.mark.parametrize("level", ["95", "0", "1", "nan"])
def test_a_scope_is_a_share(topics, data, level):
    assert "like 0.9" in embedpipe("score", topics, data, "--scope", level, "--out", "out.csv", code=2)


def test_a_scope_that_the_rows_cannot_support_says_how_many_it_needs(topics):
    _, result = scored(topics, NEW_ROWS[:5], "--scope", 0.9999)
    (warning,) = result["warnings"]
    assert (warning["code"], "9,999" in warning["message"]) == ("unreachable", True)


def test_a_model_of_too_few_texts_scores_and_says_what_scope_needs(train):
    train(write_labelled("data.csv", ROWS[:15]), heads=LINEAR)
    _, result = scored("model", NEW_ROWS[:5], "--coverage", 0.6)
    assert "cannot check that --coverage 0.6 will hold" in result["warnings"][0]["message"]
    assert "more rows" in embedpipe("score", "model", "new.csv", "--scope", 0.9, "--out", "out.csv", code=2)


LEVELS = {name: level for level, name in enumerate(TOPICS)}
FINETUNE = "--finetune", "--set", "encoders.main.finetune.epochs=1", "--set", "tasks.label.tuning_share=0.3"
KINDS = {
    "two classes": (lambda text, label: label == "zebra", ()),
    "regress": (lambda text, label: LEVELS[label] + len(text) / 100, ()),
    "ordinal": (lambda text, label: LEVELS[label], ("--kind", "ordinal")),
    "multilabel": (lambda text, label: label + "|old" * ("old" in text), ("--kind", "multilabel")),
    "fine-tuned": (lambda text, label: label, FINETUNE),
    "without stacking": (
        lambda text, label: label,
        ("--set", "stacking=none", "--set", "tasks.label.tuning_share=0.3"),
    ),
}


@pytest.mark.parametrize("kind", KINDS)
def test_every_kind_of_task_has_a_novelty_score(train, kind):
    relabel, options = KINDS[kind]
    train(
        write_labelled("data.csv", [[text, relabel(text, label)] for text, label in TRAINING_ROWS]),
        *options,
        heads=LINEAR,
    )
    frame, _ = scored("model", NEW_ROWS[:300] + foreign_rows(20), "--scope", 0.9)
    assert 0.8 < 1 - frame.out_of_scope[:300].mean() < 0.97
    assert frame.out_of_scope[300:].mean() > 0.9


@pytest.mark.parametrize(
    "options", [(), ("--set", "encoders.main.cross=true", *FINETUNE)], ids=["bi-encoder", "cross-encoder"]
)
def test_a_pair_is_out_of_scope_if_either_of_its_texts_is(train, options):
    chance = random.Random(0)

    def pairs(rows, count):
        drawn = (chance.sample(rows, 2) for _ in range(count))
        return [[first[0], second[0], int(first[1] == second[1])] for first, second in drawn]

    header = "a", "b", "label"
    # Each training text is in several pairs, and no new text is in any.
    train(write_csv("data.csv", header, pairs(ROWS[:200], 700)), "--pair", "a", "b", *options, heads=LINEAR)
    ordinary = pairs(NEW_ROWS, 300)
    half_foreign = [[text, pair[1], 0] for (text, _), pair in zip(foreign_rows(10), ordinary, strict=False)]
    half_foreign += [[second, first, 0] for first, second, _ in half_foreign]
    frame, _ = scored("model", ordinary + half_foreign, "--scope", 0.9, header=header)
    assert 0.75 < 1 - frame.out_of_scope[:300].mean() < 0.98
    assert frame.out_of_scope[300:].mean() > 0.6


def test_an_encoder_that_only_its_own_head_reads_gives_the_novelty(encoder):
    write_labelled("data.csv", TRAINING_ROWS)
    task = {
        "train": "data.csv",
        "text": "text",
        "label": "label",
        "heads": ["finetuned"],
        "tuning_share": 0.3,
    }
    encoders = {"frozen": {"model": encoder}, "tuned": {"model": encoder, "finetune": {"epochs": 1}}}
    library.run(
        {"tasks": {"label": task}, "encoders": encoders, "features": {"encoders": ["frozen"]}}, out="model"
    )
    frame, _ = scored("model", NEW_ROWS[:300] + foreign_rows(20), "--scope", 0.9)
    assert frame.out_of_scope[:300].mean() < 0.2 < 0.9 < frame.out_of_scope[300:].mean()


def test_a_text_that_is_repeated_many_times_does_not_set_the_scope(train):
    repeated = [[foreign_rows(1)[0][0], "zebra"]] * 200
    train(
        write_labelled("data.csv", TRAINING_ROWS + repeated),
        "--set",
        "tasks.label.valid_share=0",
        heads=LINEAR,
    )
    frame, _ = scored("model", NEW_ROWS, "--scope", 0.9)
    assert 0.85 < 1 - frame.out_of_scope.mean() < 0.95


@given(st.integers(0, 1000), st.integers(MIN_CLUSTER_SIZE, 60))
def test_each_text_is_in_one_prototype_with_enough_others(seed, count):
    """With one axis for each text, a prototype shows which texts it is the mean of."""
    vectors = np.diag(np.random.default_rng(seed).uniform(0.5, 2, count)).astype(np.float32)
    is_member = prototypes(vectors) > 0
    assert (is_member.sum(axis=0) == 1).all()
    assert (
        MIN_CLUSTER_SIZE <= is_member.sum(axis=1).min() <= is_member.sum(axis=1).max() < 2 * MIN_CLUSTER_SIZE
    )


@given(st.lists(st.integers(0, 7), min_size=1, max_size=40), st.integers(0, 8))
def test_a_small_class_is_never_stored_on_its_own(classes, none_texts):
    axes = np.eye(48, dtype=np.float32)
    model = DistanceModel.fit(axes[: len(classes)], np.array(classes), axes[40 : 40 + none_texts])
    if model:
        means = model.class_means @ np.linalg.inv(model.whitening)
        stored = np.vstack([model.prototypes, model.none_prototypes, means])
        assert (stored > 0.01).sum(axis=1).min() >= MIN_CLUSTER_SIZE


def test_a_text_of_several_pairs_is_held_out_of_all_of_them():
    vectors = np.eye(5, dtype=np.float32)[[[0, 1, 2], [3, 0, 0]]]
    rows = EmbeddedRows(vectors, np.zeros(3, int), np.arange(3), np.arange(3))
    assert rows.text_folds.tolist() == [[0, 1, 2], [0, 0, 0]]
    assert len(rows.sample().vectors) == 4


def test_the_model_folder_holds_no_vector_of_a_single_row(train, encoder):
    lone_rows = [[text, f"class {number}"] for number, (text, _) in enumerate(foreign_rows(3))]
    data = write_labelled("data.csv", ROWS[:90] + lone_rows + foreign_rows(3, seed=1))
    train(data, "--none-label", "other", heads=LINEAR)
    embedpipe("encode", data, "--text", "text", "--encoder", encoder, "--out", "vectors.parquet")
    vectors = embeddings("vectors.parquet")
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    stored = load_file("model/evidence/label/novelty.safetensors")
    means = stored["class_means"] @ np.linalg.inv(stored["whitening"])
    for vector in [*stored["prototypes"], *stored["none_prototypes"], *means]:
        assert np.linalg.norm(vectors - vector, axis=1).min() > 0.02


def chatter(count, seed):
    """Texts of no topic that are hard to tell from the topics' texts."""
    chance = random.Random(seed)
    topics = chance.choices(list(TOPICS.values()), k=count)
    texts = (["query", "query", *chance.choices(words, k=4), chance.choice(FILLERS)] for words in topics)
    return [[" ".join(chance.sample(text, len(text))), "other"] for text in texts]


def test_none_rows_teach_the_novelty_and_are_no_class(train):
    new = NEW_ROWS[:400] + chatter(200, seed=1) + [[text, "foreign"] for text, _ in foreign_rows(20)]
    train(write_labelled("data.csv", TRAINING_ROWS), heads=LINEAR)
    before, _ = scored("model", new, "--scope", 0.95)
    result = train(
        write_labelled("data.csv", TRAINING_ROWS + chatter(60, seed=0)), "--none-label", "Other", heads=LINEAR
    )
    after, _ = scored("model", new, "--scope", 0.95)
    assert (result["tasks"]["label"]["rows"]["none"], result["warnings"]) == (60, [])
    assert list(after.columns) == list(before.columns)
    np.testing.assert_allclose(after.confidence, before.confidence, atol=1e-3)

    def area(frame):
        return roc_auc_score(frame.label[:600] == "other", frame.novelty[:600])

    assert 1 - area(after) < (1 - area(before)) / 2
    assert 0.9 < 1 - after.out_of_scope[:400].mean() < 0.99
    assert after.out_of_scope[600:].all()


NONE_LABELS = {
    "a gap's spelling among numbers": ("N/A", lambda label: LEVELS.get(label, "N/A"), ()),
    "ordinal": ("none", lambda label: LEVELS.get(label, "none"), ("--kind", "ordinal")),
    "not in --classes": (
        "other",
        lambda label: label,
        ("--kind", "ordinal", "--classes", "zebra,apple,mango"),
    ),
    "the name of a code": (
        "rest",
        lambda label: LEVELS.get(label, 3),
        ("--classes", "zebra,apple,mango,rest"),
    ),
    "the code -1": ("-1", lambda label: LEVELS.get(label, -1), ("--classes", "zebra,apple,mango")),
    "merged into it": ("none", lambda label: label, ("--relabel", "other=none")),
    "multilabel": ("none", {"zebra": "zebra|none", "other": "none"}.get, ("--kind", "multilabel")),
}


@pytest.mark.parametrize("case", NONE_LABELS)
def test_the_none_label_may_be_written_as_any_label_is(train, case):
    none_label, spell, options = NONE_LABELS[case]

    def spelt(rows):
        return [[text, label if spell(label) is None else spell(label)] for text, label in rows]

    data = write_labelled("data.csv", spelt(ROWS[:150] + foreign_rows(20)))
    later = write_labelled("later.csv", spelt(NEW_ROWS[:60] + foreign_rows(15, seed=1)))
    result = train(data, f"--none-label={none_label}", "--valid", later, *options, heads=LINEAR)
    counts = {"train": 150, "valid": 75, "skipped": 0, "none": 20}
    if "--classes" in options and "ordinal" not in options:
        counts["names"] = 6  # two for each class, and none for the none label
    assert result["tasks"]["label"]["rows"] == counts
    assert len(json.loads(Path("model/model.json").read_text())["tasks"]["label"]["classes"]) == 3
    tested = embedpipe("test", "model", "--on", later, "--scope", 0.9)
    scope = tested["models"][0]["scope"]
    assert (scope["in_scope_rows"], scope["out_of_scope_rows"], scope["caught"]) == (60, 15, 1)
    assert tested["models"][0]["metrics"] == pytest.approx(result["tasks"]["label"]["metrics"])
    assert not result["warnings"] + tested["warnings"]


def test_none_rows_count_as_trained_on_and_as_errors_of_a_test(train):
    train(write_labelled("data.csv", ROWS[:150] + foreign_rows(20)), "--none-label", "other", heads=LINEAR)
    later = write_labelled("later.csv", NEW_ROWS[:30] + foreign_rows(30))
    (result,) = embedpipe("test", "model", "--on", later)["models"]
    assert (result["seen"], result["rows"], result["metrics"]["accuracy"]) == (20, 40, 0.75)


def test_a_none_label_that_cannot_work_is_refused_or_warned_of(train):
    data = write_labelled("data.csv", ROWS[:150] + foreign_rows(4))
    assert "Did you mean 'other'" in train(data, "--none-label", "others", code=2)
    assert "rare_classes" in codes(train(data, "--none-label", "other", heads=LINEAR))
    assert "every row" in train(write_labelled("none.csv", foreign_rows(30)), "--none-label", "other", code=2)
    numbers = write_labelled(
        "numbers.csv", [[text, number / 7] for number, (text, _) in enumerate(ROWS[:150])]
    )
    assert "numbers to predict" in train(numbers, "--none-label", "0", code=2)


def test_a_correction_can_give_a_row_the_none_label(train):
    data = write_labelled("data.csv", ROWS[:150] + foreign_rows(20))
    corrections = write_csv("fixes.csv", ["row", "label"], [[1, "other"], [2, "other"], [151, "zebra"]])
    result = train(data, "--none-label", "other", "--corrections", corrections, heads=LINEAR)
    assert result["tasks"]["label"]["rows"]["none"] == 21
    assert sum(bool(row["correct_label"]) for row in read_csv("model.review/suspect-labels.csv")) == 3


def test_drift_sees_a_file_of_which_15_percent_is_out_of_scope(topics):
    assert codes(scored(topics, NEW_ROWS[:340] + foreign_rows(60))[1]) == {"drift"}
    assert not codes(scored(topics, NEW_ROWS)[1])


def drawn_counts(chance, rows, classes):
    """The counts of rows whose novelty is uniform, as that of ordinary rows is."""
    by_class = chance.multinomial(rows, np.full(classes, 1 / classes))
    novel, borderline, _ = chance.multinomial(by_class, [0.05, 0.2, 0.75]).T
    return NoveltyCounts(by_class, novel, borderline)


@pytest.mark.parametrize("rows", [1, 10, 200, 10**9])
@pytest.mark.parametrize(("usual_rows", "classes"), [(300, 1), (50, 77), (100, 150)])
def test_drift_is_rare_on_ordinary_files_of_any_size(rows, usual_rows, classes):
    chance = np.random.default_rng(0)
    tests = (DriftTest(drawn_counts(chance, usual_rows, classes)) for _ in range(500))
    assert sum(test(drawn_counts(chance, rows, classes)).is_clear for test in tests) <= 1


def counts(rows, novel, borderline):
    return NoveltyCounts(np.array(rows), np.array(novel), np.array(borderline))


def test_drift_allows_for_a_class_that_always_looks_novel():
    test = DriftTest(counts([1800, 200, 1], [40, 60, 1], [0, 0, 0]))
    assert not test(counts([0, 10_000, 0], [0, 3000, 0], [0, 0, 0])).is_clear
    assert test(counts([9000, 1000, 0], [2700, 300, 0], [0, 0, 0])).is_clear
    assert test(counts([0, 0, 100], [0, 0, 100], [0, 0, 0])).is_clear


def test_many_novel_rows_among_the_usual_ones_do_not_hide_a_harder_file():
    test = DriftTest(counts([800], [330], [100]))
    assert not test(counts([1000], [410], [130])).is_clear
    drift = test(counts([1000], [240], [400]))
    assert (drift.is_clear, drift.is_borderline, drift.share) == (True, True, 400 / 760)


def test_none_rows_count_in_the_thresholds_by_their_share_of_the_file(train):
    data = write_labelled("data.csv", ROWS[:900] + foreign_rows(100))
    train(data, "--none-label", "other", "--set", "tasks.label.max_rows=200", heads=LINEAR)
    nonconformity = load_file("model/evidence/label/held-out.safetensors")["nonconformity"]
    assert np.isinf(nonconformity).mean() == pytest.approx(0.1, abs=0.01)
    _, result = scored(
        "model", ROWS[900:] + foreign_rows(66, seed=1), "--coverage", 0.85, "--target-accuracy", 0.9
    )
    assert not result["warnings"]


def test_an_estimator_takes_a_none_label_in_its_settings(encoder):
    texts, labels = zip(*ROWS[:150], *foreign_rows(20), strict=True)
    settings = {"tasks.label.heads": ["linear"], "tasks.label.none_label": "other"}
    classifier = library.TextClassifier(encoder=encoder, settings=settings, threads=1).fit(texts, labels)
    assert set(classifier.predict(texts)) == set(TOPICS)
    classifier.save("model")
    frame = library.load("model").predict(["herd hoof stripe the", "", "123 456 789"], scope=0.95)
    assert list(frame[frame.out_of_scope].index) == [2]
