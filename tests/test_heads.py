from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
from sklearn.ensemble import RandomForestClassifier, RandomForestRegressor
from sklearn.linear_model import LogisticRegression

from embedpipe.config.heads import Boosting, Forest, Linear
from embedpipe.features.blocks import assemble
from embedpipe.heads import boosting, forest, linear
from embedpipe.heads.link import OutputShape
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Head

FITS = {
    "forest": lambda problem: forest.fit(problem, Forest(trees=20, min_leaf=10)).head,
    "boosting": lambda problem: boosting.fit(problem, Boosting(trees=60)).head,
    "linear": lambda problem: linear.fit(problem, Linear()).head,
}


def make_problem(classes, rows=400, width=16, seed=0):
    features = np.random.default_rng(seed).normal(size=(rows, width)).astype(np.float32)
    signal = (features[:, 0] + features[:, 1]).astype(float)
    targets = np.digitize(signal, np.quantile(signal, np.arange(1, classes) / classes)) if classes else signal
    folds = np.where(np.arange(rows) % 5 == 4, 0, -1)
    output = OutputShape("softmax", classes) if classes else OutputShape("identity", 1)
    return Problem(features, [width], targets, output, np.ones(rows), folds)


def stored(head):
    head.save(Path("head.safetensors"))
    return Head.load(Path("head.safetensors"))


def probes(head):
    """Random rows, and rows that lie on each threshold and on the next float above it."""
    edges = head.body.thresholds[:500]
    on_edges = np.concatenate([edges, np.nextafter(edges, np.float32(np.inf))])
    on_edges = on_edges[np.abs(on_edges) > 1e-30]
    return np.vstack([make_problem(0, seed=1).features, np.tile(on_edges[:, None], (1, 16))])


@pytest.mark.parametrize("group_bytes", [10**9, 100_000])
@pytest.mark.parametrize("classes", [0, 2, 5])
def test_a_stored_forest_predicts_what_scikit_learn_does(classes, group_bytes, monkeypatch):
    monkeypatch.setattr(forest, "_BYTES_PER_GROUP", group_bytes)
    problem = make_problem(classes)
    head = stored(forest.fit(problem, Forest(trees=20, min_leaf=2)).head)
    kind = RandomForestClassifier if classes else RandomForestRegressor
    theirs = kind(20, max_features="sqrt", min_samples_leaf=2, random_state=0).fit(
        problem.features, problem.y
    )
    expected = theirs.predict_proba(probes(head)) if classes else theirs.predict(probes(head))[:, None]
    np.testing.assert_allclose(head.predict(probes(head)), expected, atol=1e-12)


@pytest.mark.parametrize("classes", [0, 2, 5])
def test_stored_boosting_predicts_what_lightgbm_does(classes):
    booster = boosting.boost(make_problem(classes), Boosting(trees=30))[0]
    head = stored(boosting.convert([booster], make_problem(classes)))
    ours = head.predict(probes(head))
    np.testing.assert_allclose(
        ours if classes > 2 else ours[:, -1], booster.predict(probes(head)), atol=1e-12
    )


def test_the_linear_head_folds_its_scaling_in():
    problem = make_problem(3)
    problem = replace(problem, features=problem.features * 50 + 7)
    scaled = (problem.features - problem.features.mean(0)) / np.sqrt(problem.features.var(0).sum())
    expected = LogisticRegression(C=0.5, tol=1e-6).fit(scaled, problem.y).predict_proba(scaled)
    head = stored(linear.fit(problem, Linear(penalty=2.0)).head)
    np.testing.assert_allclose(head.predict(problem.features), expected, atol=1e-3)


@pytest.mark.parametrize(
    ("setting", "count"),
    [("sqrt", 39), ("log2", 10), ("all", 1536), (1, 1), (1.0, 1536), (0.25, 384), (9999, 1536)],
)
def test_max_features_means_the_same_in_both_tree_heads(setting, count):
    problem = make_problem(2, rows=20, width=1536)
    tree = next(forest._grow(problem, Forest(trees=1, max_features=setting)))
    parameters = boosting.parameters_for(problem, Boosting(max_features=setting))
    assert tree.max_features_ == round(parameters["feature_fraction_bynode"] * 1536) == count
    assert "feature_fraction" not in parameters


@pytest.mark.parametrize("name", FITS)
def test_heads_learn_and_follow_sample_weights(name):
    problem, unseen = make_problem(2), make_problem(2, seed=1)
    plain = FITS[name](problem).predict(unseen.features)
    assert np.mean(plain.argmax(1) == unseen.y) > 0.8
    noisy = replace(problem, features=np.roll(problem.features, 1, axis=0), weights=1 + 9 * problem.y)
    assert FITS[name](noisy).predict(unseen.features)[:, 1].mean() > 0.7


@pytest.mark.parametrize("name", FITS)
def test_heads_learn_a_number(name):
    unseen = make_problem(0, seed=1)
    predictions = FITS[name](make_problem(0)).predict(unseen.features)[:, 0]
    assert np.mean((predictions - unseen.y) ** 2) < 0.5 * unseen.y.var()


@pytest.mark.parametrize("name", FITS)
def test_heads_learn_independent_labels(name):
    problem, unseen = make_problem(0), make_problem(0, seed=1)
    problem = replace(problem, y=problem.features[:, :3] > 0, output=OutputShape("sigmoid", 3))
    probabilities = FITS[name](problem).predict(unseen.features)
    assert probabilities.min() >= 0 and probabilities.max() <= 1
    assert np.mean((probabilities > 0.5) == (unseen.features[:, :3] > 0)) > 0.8


@pytest.mark.parametrize("name", FITS)
@pytest.mark.parametrize("classes", [0, 2, 3])
def test_heads_cope_with_few_rows_and_constant_features(name, classes):
    problem = make_problem(classes, rows=3)
    for features in problem.features, np.ones_like(problem.features):
        assert np.isfinite(stored(FITS[name](replace(problem, features=features))).predict(features)).all()


@pytest.mark.parametrize(
    ("array", "value"), [("children", 0), ("children", 10**6), ("split_features", 16), ("leaf_outputs", 2)]
)
def test_a_tree_with_a_wild_index_is_refused_at_load(array, value):
    head = FITS["forest"](make_problem(2))
    getattr(head.body, array)[3] = value
    with pytest.raises(ValueError, match="out of range"):
        stored(head)


def test_pair_features():
    pair = np.array([[[3, 0]], [[3, 4]]], np.float32)
    matrix, widths = assemble(
        [f"e.{name}" for name in ("concat", "absdiff", "product", "sum", "cosine")], {"e": pair}
    )
    assert widths == [4, 2, 2, 2, 1]
    np.testing.assert_allclose(matrix, [[3, 0, 3, 4, 0, 4, 9, 0, 6, 4, 0.6]])
