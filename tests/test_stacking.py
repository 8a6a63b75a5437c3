"""The default ensemble: lexical blocks, pair features, weights and metrics."""

import json
import random
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.sparse import csr_array
from scipy.special import logit
from sklearn.feature_extraction.text import TfidfVectorizer
from support import FILLERS, LONG, codes, embedpipe, labelled_rows, read_csv, write_csv
from test_heads import make_problem

from embedpipe.config.heads import Boosting, Forest, Linear, Mlp
from embedpipe.config.pipeline_file import validate
from embedpipe.features import blocks
from embedpipe.features.lexicon import Lexicon
from embedpipe.features.ngrams import Vocabulary
from embedpipe.heads import boosting, forest, linear
from embedpipe.heads.link import OutputShape
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import mean_network
from embedpipe.model.weighting import select_weights
from embedpipe.pipeline.stages import mlp
from embedpipe.tables import splits

PAIR = "--pair", "a", "b"
LEXICON = Lexicon.fit([["a b 0", "a b 1", "0 1 a"]], 2)


def task_of(result):
    return result["tasks"]["label"]


def stored_task():
    return json.loads(Path("model/model.json").read_text())["tasks"]["label"]


def scored(file, *options):
    embedpipe("score", "model", file, "--out", "scored.csv", *options)
    return read_csv("scored.csv")


def filler(chance, words=4):
    return " ".join(chance.choices(FILLERS, k=words))


def test_lexical_blocks_see_words_that_the_encoder_cannot(train):
    chance = random.Random(0)  # the tiny encoder has one token for any Greek word
    rows = [[f"{filler(chance)} {word}", word] for word in ["πλοίο", "δέντρο", "ψωμί"] * 60]
    data = write_csv("data.csv", ["text", "label"], rows)
    assert task_of(train(data, "--set", "features.text=vector"))["metrics"]["accuracy"] < 0.6
    assert task_of(train(data))["metrics"]["accuracy"] == 1
    assert [row["prediction"] for row in scored(data)] == [label for _, label in rows]


def test_word_weights_are_those_of_scikit_learn():
    texts = [text for text, _ in labelled_rows(30)] * 2
    theirs = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True, token_pattern=r"\S+")
    marked = theirs.fit_transform([f"^ {text}" for text in texts])
    expected = marked[:, theirs.get_feature_names_out() != "^"].toarray()
    expected /= np.linalg.norm(expected, axis=1, keepdims=True)
    weighed = Vocabulary.fit("words", texts, 10**6).tfidf(texts)
    np.testing.assert_allclose((weighed @ weighed.T).toarray(), expected @ expected.T, atol=1e-5)


@given(st.lists(st.tuples(st.text(min_size=1), st.text(min_size=1)), min_size=1, max_size=4))
def test_pair_blocks_are_finite_and_only_one_knows_the_order(pairs):
    first, second = map(list, zip(*pairs, strict=True))
    forward, backward = LEXICON.blocks([first, second]), LEXICON.blocks([second, first])
    for name in forward:
        one, other = (
            each[name].data if name in blocks.SPARSE else each[name] for each in (forward, backward)
        )
        assert np.isfinite(one).all()
        np.testing.assert_allclose(one, -other if name == blocks.ORDER else other, atol=1e-6)


def test_a_match_on_a_model_number_is_learnt_and_ignores_the_order(train):
    chance, rows = random.Random(0), []
    for is_match in [0, 1] * 150:
        code, other = (f"kx-{chance.randrange(10_000, 99_999)}" for _ in "ab")
        rows.append([f"{filler(chance)} {each}" for each in (code, code if is_match else other)] + [is_match])
    data = write_csv("data.csv", ["a", "b", "label"], rows)
    assert task_of(train(data, *PAIR))["metrics"]["accuracy"] > 0.95
    as_given, swapped = scored(data), scored(data, "--pair", "b", "a")
    assert [row["proba_1"] for row in as_given] == [row["proba_1"] for row in swapped]


def test_entailment_keeps_the_order(train):
    chance, rows = random.Random(0), []
    for entails in [0, 1] * 150:
        part = filler(chance)
        whole = f"{part} {filler(chance, 3)}"
        rows.append([whole, part, "yes"] if entails else [part, whole, "no"])
    data = write_csv("data.csv", ["a", "b", "label"], rows)
    assert task_of(train(data, *PAIR))["metrics"]["accuracy"] > 0.95
    symmetric = train(data, *PAIR, "--set", "features.pair=[absdiff,distances,lexical]", "--overwrite")
    assert task_of(symmetric)["metrics"]["accuracy"] < 0.7


def test_only_heads_that_count_are_shipped_and_they_score_as_reported(train, data):
    valid = write_csv(
        "valid.csv", ["text", "label"], [[text[:9], label] for text, label in labelled_rows(60, 1)]
    )
    task = task_of(train(data, "--valid", valid))
    assert set(task["heads"]) == set(task["weights"]) == {"boosting", "forest", "linear", "mlp"}
    assert sum(task["weights"].values()) == pytest.approx(1)
    assert 0 in task["weights"].values()
    stored = stored_task()
    assert {m["name"]: m["weight"] for m in stored["members"]} == {
        k: w for k, w in task["weights"].items() if w
    }
    read = {block for member in stored["members"] for block in member["blocks"]}
    assert all(f"head:{feeder['name']}" in read for feeder in stored["feeders"])
    shipped = {path.stem for path in Path("model/heads/label").iterdir()}
    assert shipped == {member["name"] for member in stored["members"] + stored["feeders"]}
    assert (
        np.mean([row["prediction"] == row["label"] for row in scored(valid)]) == task["metrics"]["accuracy"]
    )


def test_valid_labels_do_not_change_the_model(train, data):
    rows, models = labelled_rows(30, 1), []
    for labels in [label for _, label in rows], ["zebra"] * 30:
        valid = write_csv(
            "valid.csv", ["text", "label"], zip([text for text, _ in rows], labels, strict=True)
        )
        models.append(
            (
                train(data, "--valid", valid, "--overwrite")["stages"]["fit"],
                stored_task() | {"metrics": None, "beats_baseline": None},
            )
        )
    assert models[1] == ("cached", models[0][1])


@pytest.mark.parametrize(
    "fit",
    [
        lambda problem: forest.fit(problem, Forest(trees=20)),
        lambda problem: boosting.fit(problem, Boosting(trees=20, min_leaf=1)),
        lambda problem: linear.fit(problem, Linear(penalty=1e-3)),
    ],
)
def test_held_out_predictions_have_not_seen_their_rows(fit):
    problem = make_problem(2, rows=200, width=150)
    problem.y[:] = np.random.default_rng(1).permutation(problem.y)
    problem.folds[:] = np.arange(200) % 4
    fitted = fit(problem)
    assert np.mean(fitted.out_of_fold(problem).argmax(1) == problem.y) < 0.62
    assert np.mean(fitted.head.predict(problem.features, problem.sparse).argmax(1) == problem.y) > 0.62


def test_selection_blends_heads_that_err_apart_and_drops_a_useless_one():
    truths, *errors = np.random.default_rng(0).normal(size=(4, 5000, 1))
    outputs = {"useless": errors[0], "one": truths + errors[1] / 2, "other": truths + errors[2] / 2}
    weights = select_weights(outputs, loss=lambda blend: np.square(blend - truths).sum())
    assert weights["useless"] < 0.1
    assert weights["one"] == pytest.approx(weights["other"], abs=0.1)


@given(st.lists(st.tuples(st.integers(0, 30), st.integers(0, 3)), min_size=1), st.integers(2, 5))
def test_folds_keep_a_unit_together_and_leave_every_class_to_learn_from(rows, count):
    units, classes = np.array(rows).T
    folds = splits.renumber_folds(splits.folds_by_hash(list(map(str, units)), classes, count, ""), classes)
    for unit in units:
        assert len(set(folds[units == unit]) - {-1}) <= 1
    for fold in range(folds.max() + 1):
        assert fold in folds
        assert set(classes[folds != fold]) == set(classes)


def test_costly_heads_are_skipped_on_many_classes_and_few_rows_are_enough(train):
    chance = random.Random(0)
    rows = [[f"{filler(chance)} topic{number}x", f"class {number}"] for number in list(range(25)) * 10]
    result = train(write_csv("data.csv", ["text", "label"], rows))
    assert not result["warnings"]
    assert set(task_of(result)["heads"]) == {"linear", "mlp"}
    assert task_of(result)["metrics"]["accuracy"] > 0.5


@pytest.fixture
def imbalanced():
    """A third of the rows with "pie" are rare, so the likeliest class is never the rare one."""
    chance = random.Random(0)
    words = ["herd"] * 15 + ["pie"] * 3
    rows = [
        [f"{filler(chance, 5)} {word}", "rare" if word == "pie" and chance.random() < 0.3 else "usual"]
        for word in words * 50
    ]
    return write_csv("data.csv", ["text", "label"], rows)


def test_a_warning_shows_what_macro_f1_gains_and_the_metric_gains_it(train, imbalanced):
    plain = train(imbalanced)
    assert "--metric macro_f1" in next(w["message"] for w in plain["warnings"] if w["code"] == "imbalanced")
    assert all(float(row["confidence"]) >= 0.5 for row in scored(imbalanced))
    tuned = train(imbalanced, "--metric", "macro_f1")
    assert "imbalanced" not in codes(tuned)
    assert task_of(tuned)["metrics"]["macro_f1"] > task_of(plain)["metrics"]["macro_f1"] + 0.05
    rows = scored(imbalanced, "--top-k", "1")
    assert sum(row["prediction"] == "rare" for row in rows) > 40
    assert all(row["prediction"] == row["top_1"] for row in rows)
    assert len(list(Path("artifacts/fit/label.linear").iterdir())) == 1


def test_an_imbalance_that_costs_nothing_is_no_warning(train):
    chance = random.Random(0)
    rows = [[f"{filler(chance, 5)} {word} {word}", word] for word in (["herd"] * 9 + ["pie"]) * 40]
    assert not train(write_csv("data.csv", ["text", "label"], rows))["warnings"]


def test_a_metric_of_another_kind_of_task_is_refused(train, data):
    assert "Choose from 'accuracy'" in train(data, "--metric", "pearson", code=2)
    assert "3 classes" in train(data, "--metric", "f1", code=2)
    assert "macro_f1" in train(data, "--metric", "best", code=2)


def test_windows_turn_on_for_long_texts_and_read_their_ends(train, data):
    short = "--set", "encoders.main.max_length=12", "--set", "features.text=vector"
    start = " ".join(LONG.split()[:10])
    rows = [[f"{start} {text}", label] for text, label in labelled_rows(150)]
    long = write_csv("long.csv", ["text", "label"], rows)
    cut = train(long, *short, "--set", "encoders.main.windows=1")
    assert "cut_texts" in codes(cut)
    assert task_of(cut)["metrics"]["accuracy"] < 0.6
    whole = train(long, *short)
    assert "cut_texts" not in codes(whole)
    assert task_of(whole)["metrics"]["accuracy"] > 0.75
    assert np.mean([row["prediction"] == row["label"] for row in scored(long)]) > 0.75
    train(data, *short)
    assert stored_task()["windows"] == {"main": 1}


def test_the_saved_pipeline_makes_the_same_model(train, data):
    train(data)
    again = embedpipe(
        "run", "model/pipeline.toml", "--threads", "1", "--artifacts", "other", "--out", "again"
    )
    assert again["stages"]["fit"] == "ran"
    assert Path("again/model.json").read_text() == Path("model/model.json").read_text()


def test_the_folds_networks_are_averaged_on_one_scale_though_one_has_an_outlier():
    problem = make_problem(0, rows=40)
    problem.y[0], problem.folds[:] = 1000, np.arange(40) % 2
    heads = [network.stored_head() for network in mlp._networks("task", problem, Mlp(init="kaiming"))]
    apart, joined = (
        [head.predict(problem.features) for head in heads],
        mean_network(heads).predict(problem.features),
    )
    shares = [(each - problem.y.min()) / np.ptp(problem.y) for each in (*apart, joined)]
    np.testing.assert_allclose(logit(shares[2]), (logit(shares[0]) + logit(shares[1])) / 2, atol=1e-4)


def test_an_encoder_that_is_set_on_the_command_line_is_the_only_one():
    document = {"tasks": {"t": {"train": "a.csv", "text": "text", "label": "label"}}}
    pipeline = validate(
        document, Path(), "", ["encoders.e5.model=intfloat/e5-small-v2", "heads.forest.trees=7"]
    )
    assert {name: (e.windows, e.known_prefix) for name, e in pipeline.encoders.items()} == {
        "e5": ("auto", "query: ")
    }
    assert (pipeline.heads.forest.trees, len(pipeline.heads_of("t"))) == (7, 4)


@pytest.mark.parametrize(("telling", "weight"), [("vectors", 0.5), ("n-grams", 1.0)])
def test_with_few_labels_the_folds_weigh_the_n_grams(telling, weight):
    chance, targets = np.random.default_rng(0), np.arange(120) % 10
    noise, signal = chance.normal(size=(120, 40)), np.eye(40)[targets] + chance.normal(0, 0.4, (120, 40))
    dense, ngrams = (signal, noise) if telling == "vectors" else (noise, signal)
    ngrams = csr_array((ngrams / np.linalg.norm(ngrams, axis=1, keepdims=True)).astype("f4"))
    problem = Problem(
        dense.astype("f4"),
        [40],
        targets,
        OutputShape("softmax", 10),
        np.ones(120),
        np.arange(120) // 30,
        sparse=ngrams,
    )
    fitted = linear.fit(problem, Linear())
    assert fitted.tuned["ngram_weight"] == weight
    halved = linear.fit_weighted(replace(problem, sparse=ngrams * weight), fitted.tuned["penalty"], 1.0).head
    np.testing.assert_allclose(
        linear.refit(problem, fitted.tuned).predict(problem.features, problem.sparse),
        halved.predict(problem.features, ngrams * weight),
        atol=0.02,
    )


@pytest.mark.parametrize("trees_help", [False, True])
def test_trees_are_fitted_on_a_large_file_only_if_they_help_on_a_sample(train, monkeypatch, trees_help):
    """A linear head cannot learn that the label tells whether two numbers have the same sign."""
    monkeypatch.setattr("embedpipe.pipeline.screening._MIN_ROWS", 500)
    monkeypatch.setattr("embedpipe.pipeline.screening._SAMPLE_ROWS", 400)
    chance = random.Random(0)
    rows = []
    for text, topic in labelled_rows(900):
        a, b = chance.uniform(-1, 1), chance.uniform(-1, 1)
        rows.append([text, f"{a:.2f}", f"{b:.2f}", a * b > 0 if trees_help else topic])
    file = write_csv("data.csv", ["text", "a", "b", "label"], rows)
    options = "--extra", "a", "--extra", "b", "--set", "tasks.label.heads=[linear,forest]", "--threads", "1"
    result = train(file, *options, heads=())
    assert not result["warnings"]
    assert ("forest" in task_of(result)["heads"]) == trees_help
    assert task_of(result)["metrics"]["accuracy"] > 0.9
