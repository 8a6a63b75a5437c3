"""The kinds of extra columns, extra texts, and categories with many values."""

import json
import pickle
import random
import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from safetensors.numpy import load_file
from support import FILLERS, TOPICS, codes, embedpipe, labelled_rows, saved

from embedpipe import TextClassifier, TextRegressor
from embedpipe.features.categories import narrow_labels
from embedpipe.tables.extras import category_hash

LINEAR = "--set", "tasks.label.heads=[linear]", "--threads", "1"
VECTORS_ONLY = "--set", "tasks.label.heads=[mlp]", "--set", "heads.mlp.epochs=30"  # it reads no n-grams


def noise(count, seed=0):
    chance = random.Random(seed)
    return [" ".join(chance.choices(FILLERS, k=9)) for _ in range(count)]


def titled(count=240, seed=0):
    """Only the title gives the label away."""
    frame = pd.DataFrame(labelled_rows(count, seed), columns=["title", "label"])
    return frame.assign(text=noise(count, seed), size=np.random.default_rng(seed).integers(99, size=count))


def predictions(frame, *options):
    embedpipe("score", "model", saved(frame, "new.csv"), "--out", "scored.csv", *options)
    return pd.read_csv("scored.csv").prediction


def test_a_stated_kind_overrides_the_inferred_one(train):
    frame = titled(60).assign(zip=[10115, 20095, 80331] * 20, day=range(45000, 45060))
    data = saved(frame.assign(**{"a:b": 1, "when:date": ["x", "y"] * 30}))

    def kinds(*extras):
        options = [word for extra in extras for word in ("--extra", extra)]
        return train(data, *options, "--dry-run")["tasks"]["label"]["extras"]

    assert kinds("zip", "day", "title") == {"zip": "number", "day": "number", "title": "text"}
    assert kinds("zip:category", "day:date", "size:TEXT", "title:category") == {
        "zip": "category",
        "day": "date",
        "size": "text",
        "title": "category",
    }
    assert kinds("a:b", "when:date") == {"a:b": "number", "when:date": "category"}
    assert kinds("a:b:category", "when:date:text") == {"a:b": "category", "when:date": "text"}


@pytest.mark.parametrize(
    ("extra", "message"),
    [
        ("title:number", "100% of its cells are not numbers"),
        ("title:date", "100% of its cells are not dates"),
        ("empty:number", "has no values"),
        ("title:words", "'words' is not a kind of column"),
        ("tilte:text", "has no column 'tilte'"),
    ],
)
def test_a_kind_that_cannot_be_is_refused(train, extra, message):
    assert message in train(saved(titled(30).assign(empty="")), "--extra", extra, "--dry-run", code=2)


def test_only_identifiers_get_the_warning_of_rare_values(train):
    frame = titled(200).assign(id=[f"id-{n}x" for n in range(200)])
    data = saved(frame.assign(author=[f"w{n % 20 if n % 3 == 0 else n}x" for n in range(200)]))
    assert not codes(train(data, "--extra", "title", "--extra", "author", "--dry-run"))
    assert codes(train(data, "--extra", "id", "--dry-run")) == {"unreadable_extras"}


def test_an_extra_text_is_encoded_through_the_cache_and_may_be_empty(train):
    frame = titled()
    frame.loc[::20, "title"] = ""
    result = train(saved(frame), "--extra", "title:text", heads=VECTORS_ONLY)
    assert result["encoded"] == frame.text.nunique() + frame.title.nunique() - 1
    assert result["tasks"]["label"]["metrics"]["accuracy"] > 0.8
    assert embedpipe("score", "model", "data.csv", "--out", "all.csv")["encoded"] == 0

    new = titled(60, seed=1)
    together = predictions(new)
    assert (together == new.label).mean() > 0.85
    new.loc[0, "text"] = ""
    new.loc[1, "title"] = ""
    mixed = predictions(new)
    assert pd.isna(mixed[0]) and mixed[1] in TOPICS
    assert list(mixed[2:]) == list(together[2:])
    assert predictions(new.assign(title="")[1:]).notna().all()


@pytest.mark.parametrize("options", [(), ("--finetune", "--set", "encoders.main.finetune.epochs=1")])
def test_extra_texts_and_many_categories_work_with_the_other_options(train, options):
    def rows(count, seed):
        frame = titled(count, seed).assign(shop=[f"s{n % 40}x" for n in range(count)])
        frame.loc[::15, ["title", "label"]] = "77 88 99", "other"
        return frame

    extras = "--extra", "title:text", "--extra", "shop", "--extra", "size", "--none-label", "other"
    traffic = "--calibrate-on", saved(rows(90, 1), "traffic.csv")
    assert (
        train(saved(rows(300, 0)), *extras, *traffic, *options)["tasks"]["label"]["metrics"]["accuracy"] > 0.9
    )
    new = titled(12, seed=2).assign(shop="s1x")
    assert list(predictions(new, "--explain")) == list(new.label)
    (tested,) = embedpipe("test", "model", "--on", "new.csv")["models"]
    assert tested["metrics"]["accuracy"] == 1
    ranked = re.findall(r'"words">Column (\w+)<', Path("model/report.html").read_text())
    assert ranked[0] == "title" and set(ranked) == {"title", "shop", "size"}


def test_an_extra_text_with_no_cells_does_no_harm(train):
    frame = titled(90).assign(note="")
    result = train(saved(frame), "--text", "title", "--extra", "note:text", heads=LINEAR)
    assert result["tasks"]["label"]["metrics"]["accuracy"] == 1
    assert list(predictions(frame.assign(note="old"))) == list(frame.label)


def test_a_budget_and_a_gate_read_extra_texts(train):
    data = saved(titled(90))
    train(data, "--extra", "size", heads=LINEAR)
    result = train(data, "--extra", "title:text", "--budget", "0.01s", "--only-if-better")
    (gate,) = result["gates"]
    assert gate["score"] > 0.9 > gate["old_score"]


def test_a_plan_counts_the_tokens_of_extra_texts(train):
    train(saved(titled(90)), heads=LINEAR)
    plan = "plan", "run", "model/pipeline.toml", "--set", "tasks.label.extra=['title:text']"
    assert embedpipe(*plan)["tokens"] >= 90 * 7


def shops(count=1500, shop_count=300):
    """Each shop has its own level."""
    rng = np.random.default_rng(0)
    shop = rng.integers(shop_count, size=count)
    label = rng.normal(size=shop_count)[shop] + rng.normal(scale=0.2, size=count)
    return pd.DataFrame({"text": noise(count), "shop": [f"s{n}x" for n in shop], "label": label})


ON_VECTORS = "--set", "stacking.trees_read=vectors", "--set", "heads.forest.max_features=all"
ENOUGH_TREES = "--set", "heads.boosting.trees=80", "--set", "heads.forest.trees=10", "--threads", "1"


def test_every_head_learns_from_hundreds_of_categories(train):
    result = train(saved(shops()), "--extra", "shop", *ON_VECTORS, heads=ENOUGH_TREES)
    assert not codes(result)
    for head, metrics in result["tasks"]["label"]["heads"].items():
        assert metrics["pearson"] > 0.7, head


@pytest.mark.parametrize("shop_count", [30, 500, 5000])
@pytest.mark.slow
def test_a_random_identifier_predicts_nothing_out_of_fold(train, shop_count):
    frame = shops(shop_count=shop_count).assign(label=np.random.default_rng(1).normal(size=1500))
    train(saved(frame), "--extra", "shop", *ON_VECTORS, heads=ENOUGH_TREES)
    (labels,) = Path("artifacts").rglob("train-labels.safetensors")
    heads = list(Path("artifacts").rglob("out-of-fold.npy"))
    assert len(heads) == 4
    for head in heads:
        assert np.corrcoef(np.load(head)[:, 0], load_file(labels)["y"])[0, 1] < 0.1, head


def test_the_labels_of_a_fold_do_not_reach_the_features_that_predict_it(train):
    """Neither those of its own rows, nor those of the rows that its heads are fitted on."""

    def prepared(frame, artifacts):
        train(saved(frame), "--extra", "shop", "--artifacts", artifacts, heads=LINEAR)
        (extras,) = Path(artifacts).rglob("train-extras.safetensors")
        rows = pd.read_parquet(extras.with_name("train-rows.parquet")).row.to_numpy() - 1
        return load_file(extras), rows[np.load(extras.with_name("folds.npy")) == 0]

    frame = shops(400, 60)
    before, first_fold = prepared(frame, "before")
    frame.loc[first_fold, "label"] = frame.label[first_fold].to_numpy()[::-1]
    after, _ = prepared(frame, "after")
    own, other = "columns:target in fold 0", "columns:target in fold 1"
    np.testing.assert_allclose(after[own], before[own], atol=1e-5)
    assert np.abs(after[other] - before[other]).max() > 0.1


def test_a_model_stores_nothing_of_a_category_that_one_row_has(train):
    frame = shops(300, 40)
    frame.loc[:19, "shop"] = [f"lone{n}x" for n in range(20)]
    train(saved(frame), "--extra", "shop", "--set", "tasks.label.valid_share=0", heads=LINEAR)
    stored = {f"{value:016x}" for value in load_file("model/extras/label.safetensors")["0.categories"]}
    (column,) = json.loads(Path("model/model.json").read_text())["tasks"]["label"]["extras"]
    counts = frame.shop.value_counts()
    assert stored | set(column["categories"]) == set(map(category_hash, counts.index[counts > 1]))
    lone, unknown = predictions(pd.DataFrame({"text": "old", "shop": ["lone0x", "never seen"]}))
    assert lone == unknown


@pytest.mark.parametrize("kind", ["classify", "multilabel"])
@pytest.mark.slow
def test_an_mlp_learns_many_classes_from_their_categories(train, kind):
    shop = np.arange(720) % 60
    frame = pd.DataFrame({"text": noise(720), "shop": shop, "label": [f"c{n % 24}" for n in shop]})
    heads = *VECTORS_ONLY, "--set", "heads.mlp.learning_rate=0.01"
    result = train(saved(frame), "--extra", "shop:category", "--kind", kind, heads=heads)
    assert result["tasks"]["label"]["metrics"]["macro_f1"] > 0.9


def test_target_encoding_stays_narrow_with_many_classes():
    encoded = narrow_labels(np.eye(150, dtype=bool))
    assert encoded.shape == (150, 16)
    assert len(np.unique(encoded, axis=0)) > 145


def test_the_estimators_read_columns_by_name(encoder):
    settings = {"tasks.label.heads": ["linear"]}
    frame = titled().assign(zip=pd.Categorical([10115, 20095] * 120), day=pd.date_range("2024", periods=240))
    extra = ["title:text", "zip", "size", "day"]
    classifier = TextClassifier(encoder, text="text", extra=extra, settings=settings).fit(frame, frame.label)
    assert classifier.n_features_in_ == 6
    new = titled(30, seed=1).assign(zip=10115, day=pd.Timestamp("2024-03-01"))
    reordered = new[["day", "zip", "size", "text", "title"]]
    assert list(pickle.loads(pickle.dumps(classifier)).predict(reordered)) == list(new.label)
    classifier.save("model")
    stored = json.loads(Path("model/model.json").read_text())["tasks"]["label"]["extras"]
    assert [column["kind"] for column in stored] == ["text", "category", "number", "date"]
    with pytest.raises(ValueError, match="no column 'title'"):
        classifier.predict(new.drop(columns="title"))

    X = frame[["text", "size"]].assign(size=frame["size"] / 8)
    regressor = TextRegressor(encoder, extra="size", settings=settings).fit(X, 3 * X["size"])
    assert regressor.score(X[::-1], 3 * X["size"][::-1]) > 0.98
    with pytest.raises(ValueError, match="no column 'size'"):
        regressor.predict(["old"])
    with pytest.raises(ValueError, match="Give a frame"):
        regressor.fit(list(frame.text), frame["size"])
