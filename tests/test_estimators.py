import copy
import gc
import shutil
from pathlib import Path

import joblib
import numpy as np
import pandas as pd
import pytest
from sklearn import config_context
from sklearn.base import clone
from sklearn.compose import ColumnTransformer
from sklearn.exceptions import NotFittedError
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from support import embeddings, embedpipe, labelled_rows, write_csv

from embedpipe import Embedder, InputError, TextClassifier, TextRegressor
from embedpipe.encoder.engine import Encoder

ROWS = pd.DataFrame(labelled_rows(90), columns=["text", "label"]).sample(frac=1, random_state=0)
LINEAR = {"tasks.label.heads": "linear", "heads.linear.penalty": 0.1}


@pytest.fixture
def classifier(encoder):
    return TextClassifier(encoder, settings=LINEAR, threads=1)


@pytest.fixture
def encoded(monkeypatch):
    """The number of texts in each call to an encoder."""
    counts, encode = [], Encoder.encode
    monkeypatch.setattr(Encoder, "encode", lambda *given: counts.append(len(given[1])) or encode(*given))
    return counts


def test_a_classifier_is_the_model_that_train_makes_and_saves_as_one(encoder, train):
    ROWS.to_csv("rows.csv", index=False)
    train(
        "rows.csv",
        "--valid",
        write_csv("valid.csv", ["text", "label"], labelled_rows(20, 1)),
        "--threads",
        1,
        heads=(),
    )
    fitted = TextClassifier(encoder, threads=1, artifacts="other").fit(ROWS.text, ROWS.label)
    fitted.save("saved")
    for model in "model", "saved":
        embedpipe("score", model, "valid.csv", "--out", "scored.csv")
        scored = pd.read_csv("scored.csv")
        assert list(fitted.predict(scored.text)) == list(scored.prediction)
        np.testing.assert_allclose(
            fitted.predict_proba(scored.text), scored[[f"proba_{c}" for c in fitted.classes_]], atol=1e-5
        )
    assert embedpipe("run", "saved/pipeline.toml", "--artifacts", "other")["stages"]["fit"] == "cached"


@pytest.mark.parametrize(
    "labels",
    [[10, 9, -1], [1.0, 2.0, 30.0], [True, False, False], ["b", "A", "10"], ["007", "7", "N/A"]],
    ids=str,
)
def test_labels_come_back_in_their_own_type_and_order(classifier, labels):
    y = ROWS.label.map(dict(zip(("zebra", "apple", "mango"), labels, strict=True))).to_numpy()
    predicted = classifier.fit(list(ROWS.text), y).predict(ROWS.text)
    assert predicted.dtype == y.dtype
    assert list(classifier.classes_) == sorted(set(labels))
    assert (predicted == y).mean() > 0.95
    assert list(classifier.classes_[classifier.predict_proba(ROWS.text).argmax(1)]) == list(predicted)


@pytest.mark.parametrize(("labels", "kind"), [((2**53, 2**53 + 1), "Int64"), ((False, True), "boolean")])
def test_nullable_labels_stay_whole_and_settings_need_not_know_their_name(classifier, labels, kind):
    y = pd.Series([labels[each == "apple"] for each in ROWS.label], dtype=kind, name="team")
    predicted = classifier.fit(ROWS.text, y).predict(ROWS.text)
    assert (predicted.dtype, set(predicted.tolist())) == (y.dtype.numpy_dtype, set(labels))


def test_a_row_with_no_text_gets_the_shares_of_training(classifier):
    classifier.fit([*ROWS.text, None], [*ROWS.label.replace("mango", "apple"), "lost"])
    np.testing.assert_allclose(classifier.predict_proba([None, " "]), [[2 / 3, 0, 1 / 3]] * 2)
    assert [each["code"] for each in classifier.warnings_] == ["skipped_rows"]
    assert classifier.predict([]).shape == (0,)


def test_a_matrix_of_flags_is_several_labels(classifier):
    flags = pd.DataFrame(
        {"zebra": ROWS.label == "zebra", "fruit": ROWS.label != "zebra", "apple": ROWS.label == "apple"}
    )
    assert (classifier.fit(ROWS.text, flags.astype(int)).predict(ROWS.text) == flags).all(axis=1).mean() > 0.9


def test_a_flags_name_may_hold_a_separator(classifier):
    flags = pd.get_dummies(ROWS.label).set_axis(["Food, drink", "a;b", "(none)"], axis=1).astype("Int64")
    predicted = classifier.fit(ROWS.text, flags).predict(ROWS.text)
    assert predicted.dtype == np.int64
    assert (predicted == flags.to_numpy(int)).mean() > 0.9


def test_a_regressor_reads_pairs_by_name_or_as_tuples(encoder):
    pairs = pd.DataFrame({"a": ROWS.text, "b": ROWS.text.to_numpy()[::-1]})
    y = (ROWS.label.to_numpy() == ROWS.label.to_numpy()[::-1]) * 2.0 - 1e-3
    fitted = TextRegressor(encoder, pair=True, settings=LINEAR, threads=1).fit(pairs, y)
    assert fitted.score(pairs, y) > 0.8
    for other in pairs.assign(c=1)[["b", "c", "a"]], list(pairs.itertuples(index=False, name=None)):
        np.testing.assert_array_equal(fitted.predict(other), fitted.predict(pairs))
    with pytest.raises(ValueError, match="`fit` had 'a', 'b'"):
        fitted.predict(pairs.rename(columns={"b": "c"}))


def test_weights_go_by_position_and_a_weight_of_zero_is_an_absent_row(classifier):
    texts, labels = [*ROWS.text] * 2, [*ROWS.label, *["apple"] * len(ROWS)]
    plain = clone(classifier).fit(ROWS.text, ROWS.label).predict_proba(ROWS.text)
    absent = classifier.fit(texts, labels, pd.Series([3] * 90 + [0] * 90, range(180, 0, -1)))
    np.testing.assert_allclose(absent.predict_proba(ROWS.text), plain, atol=1e-6)
    assert set(classifier.fit(texts, labels, [1] * 90 + [20] * 90).predict(ROWS.text)) == {"apple"}


def test_a_weight_column_names_a_cell_that_is_no_weight(train):
    rows = [[*row, "heavy" if place == 6 else "1,5"] for place, row in enumerate(labelled_rows(30))]
    data = write_csv("data.csv", ["text", "label", "w"], rows)
    assert "data row 7: 'heavy' is not a valid weight" in train(data, "--set", "tasks.label.weight=w", code=2)


@pytest.mark.parametrize("kind", ["classifier", "embedder"])
def test_five_folds_encode_each_text_once(classifier, encoder, encoded, kind):
    classifier.set_params(settings=LINEAR | {"encoders.main.precision": "fp32"})
    piped = make_pipeline(Embedder(encoder, precision="fp32"), LogisticRegression(max_iter=1000))
    scores = cross_val_score(classifier if kind == "classifier" else piped, ROWS.text, ROWS.label, cv=5)
    assert scores.mean() > 0.8
    assert sum(encoded) == len(ROWS)


def test_a_grid_search_reaches_the_settings(classifier):
    grid = {
        "settings": [
            LINEAR | {"heads.linear.penalty": each, "tasks.label.calibrate": False}
            for each in np.array([1e6, 0.1])
        ]
    }
    search = GridSearchCV(classifier, grid, scoring="neg_log_loss", cv=2, refit=False).fit(
        ROWS[["text"]], ROWS.label
    )
    assert search.best_index_ == 1


def test_an_embedder_gives_the_encoded_file_inside_a_column_transformer(encoder):
    frame = ROWS.assign(size=range(90))
    frame.to_csv("rows.csv", index=False)
    embedpipe(
        "encode",
        "rows.csv",
        "--text",
        "label",
        "--text",
        "text",
        "--encoder",
        encoder,
        "--set",
        "pooling=cls",
        "--out",
        "v.parquet",
    )
    steps = [
        ("v", Embedder(encoder, settings={"pooling": "cls"}), ["label", "text"]),
        ("one", Embedder(encoder), "text"),
    ]
    out = (
        ColumnTransformer(steps, remainder="passthrough").set_output(transform="pandas").fit_transform(frame)
    )
    assert out.index.equals(frame.index)
    assert list(out)[31:33] == ["v__embedder31", "one__embedder0"]
    np.testing.assert_array_equal(out.iloc[:, :32], embeddings("v.parquet"))
    pairs = Embedder(encoder, pair=True).fit_transform(frame[["text", "text"]])
    np.testing.assert_allclose(
        pairs[:, [0, 32, 64, 128]].T, [out.one__embedder0] * 2 + [[0] * 90, [1] * 90], atol=1e-5
    )


def test_a_pickle_carries_its_model_and_leaves_nothing_behind(classifier, encoder):
    own = shutil.copytree(encoder, Path("encoder"))
    fitted = [
        classifier.set_params(encoder=own),
        make_pipeline(Embedder(own), LogisticRegression(max_iter=1000)),
    ]
    expected = [each.fit(ROWS.text, ROWS.label).predict_proba(ROWS.text) for each in fitted]
    (own / "model.safetensors").write_bytes(b"written over")
    shutil.rmtree(own)
    shutil.rmtree("artifacts")
    joblib.dump(fitted, "fitted.joblib")
    for each, probabilities in zip(
        [*joblib.load("fitted.joblib"), copy.deepcopy(fitted[0])], expected * 2, strict=False
    ):
        np.testing.assert_allclose(each.predict_proba(ROWS.text), probabilities, atol=1e-4)
    assert b"embedpipe.api" not in Path("fitted.joblib").read_bytes()
    assert not Path("artifacts").exists()
    folder = each._folder.path
    del each
    gc.collect()
    assert not folder.exists()


@pytest.mark.parametrize(
    ("X", "y", "weights", "message"),
    [
        ("one text", ["a"], None, "one text"),
        (iter("ab"), [0, 1], None, "an iterator"),
        ([], [], None, "0 rows"),
        (["a", "b"], ["x"], None, "inconsistent numbers"),
        (["a", "b"], ["x", None], None, "missing labels"),
        (["a", "b"], [0.5, 0.7], None, "Unknown label type"),
        (["a", "b"], [0, 1], [1, -1], "no negative weight"),
    ],
)
def test_bad_rows_are_a_value_error_and_fit_nothing(classifier, X, y, weights, message):
    with pytest.raises(ValueError, match=message):
        classifier.fit(X, y, weights)
    with pytest.raises(NotFittedError):
        classifier.predict(["a"])


def test_a_bad_parameter_is_named(classifier):
    with pytest.raises(InputError, match="max_features is 'half'"):
        classifier.set_params(max_features="half").fit(ROWS.text, ROWS.label)
    with pytest.raises(InputError, match="come from X and y"):
        classifier.set_params(settings={"tasks.label.relabel.apple": "pear"}).fit(ROWS.text, ROWS.label)


NOT_FOR_TEXT = {
    "check_fit1d": "a list of texts has one dimension",
    "check_fit2d_predict1d": "the same",
    "check_estimators_empty_data_messages": "it wants the words of a numeric check",
    "check_complex_data": "any cell is a text",
    "check_classifiers_train": "it wants numbers learnt from their digits",
    "check_regressors_train": "the same",
    "check_sample_weight_equivalence_on_dense_data": "folds and n-gram counts go by rows, not by weights",
}
UNWEIGHTED = "check_all_zero_sample_weights_error", "check_sample_weights_shape"  # Embedder learns nothing


def _checks():
    """Those that fit do so on numbers, which are texts too."""
    for kind in Embedder, TextClassifier, TextRegressor:
        for _, check in estimator_checks.estimator_checks_generator(kind()):
            name = check.func.__name__
            if name not in NOT_FOR_TEXT and not (kind is Embedder and name in UNWEIGHTED):
                marks = [pytest.mark.slow] if kind is TextRegressor else []  # it has the classifier's `fit`
                yield pytest.param(kind, check, marks=marks, id=f"{kind.__name__}-{name}")


@pytest.mark.parametrize(("kind", "check"), list(_checks()))
def test_scikit_learns_own_check(encoder, kind, check):
    check(kind(str(encoder), threads=1, **{} if kind is Embedder else {"settings": LINEAR}))


def test_a_pipeline_routes_weights_past_the_embedder(encoder):
    weights = np.where(ROWS.label == "zebra", 0, 1)
    with config_context(enable_metadata_routing=True):
        head = LogisticRegression().set_fit_request(sample_weight=True)
        pipeline = make_pipeline(Embedder(encoder), head).fit(ROWS.text, ROWS.label, sample_weight=weights)
        assert set(pipeline.predict(ROWS.text)) == {"apple", "mango"}
