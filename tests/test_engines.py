"""A loaded model in other engines: its pickle, Arrow and Polars tables, and the manual's recipes."""

import os
import pickle
import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from support import LINEAR_HEAD, ROOT, STORED, labelled_rows

import embedpipe

TICKETS = pd.DataFrame({"id": range(30), "text": [text for text, _ in labelled_rows(30, seed=2)]})
PAGE = (ROOT / "docs/engines.md").read_text()


@pytest.fixture(scope="module")
def loaded(model):
    return embedpipe.load(model)


def test_a_model_tells_its_classes_columns_and_metrics(loaded):
    assert (loaded.classes, loaded.columns) == (["apple", "mango", "zebra"], ["text"])
    assert loaded.metrics["accuracy"] > 0.9
    expected = loaded.predict(TICKETS)[[f"proba_{name}" for name in loaded.classes]]
    np.testing.assert_array_equal(loaded.predict_proba(TICKETS), expected)
    regressor = embedpipe.load(STORED / "mixed-table-6/model")
    assert regressor.classes == [] and len(regressor.columns) > 2
    with pytest.raises(embedpipe.InputError, match="predicts a number"):
        regressor.predict_proba(TICKETS)


def test_a_dict_is_one_record_or_columns(loaded):
    pd.testing.assert_frame_equal(loaded.predict(TICKETS.iloc[0].to_dict()), loaded.predict(TICKETS[:1]))
    assert len(loaded.predict(TICKETS.to_dict("list"))) == 30
    assert list(loaded.predict({"text": "cider pie", "tags": ["a", "b"]}).prediction) == ["apple"]
    assert (
        len(loaded.predict({"Body": None, "tags": []}, text="body"))
        == len(loaded.predict(TICKETS.iloc[0]))
        == 1
    )


def test_unusual_column_types_are_no_obstacle(loaded):
    frame = pl.DataFrame(
        {"id": pl.Series([1], dtype=pl.Int128), "text": pl.Series(["pie"], dtype=pl.Categorical)}
    )
    assert loaded.predict(frame)["prediction"][0] == "apple"
    views = frame.drop("id").to_arrow(compat_level=pl.CompatLevel.newest())
    assert loaded.predict(views)["prediction"][0].as_py() == "apple"
    pairs = embedpipe.load(STORED / "format-2/pair-model")
    assert pairs.predict(pl.Series([["pie", "herd"]])).equals(pairs.predict([["pie", "herd"]]))


@pytest.mark.parametrize("rows", [30, 0])
@pytest.mark.parametrize(
    "convert", [pa.table, pa.record_batch, pl.from_pandas], ids=["table", "batch", "polars"]
)
def test_a_table_comes_back_in_its_own_library_with_its_own_types(loaded, convert, rows):
    frame = TICKETS.assign(id=TICKETS.id.astype("int8"), text=TICKETS.text.astype("category"))[:rows]
    table = convert(frame)
    scored = loaded.predict(table, scope=0.9)
    assert type(scored) is type(table) and scored.select(["id", "text"]).equals(table)
    expected = loaded.predict(frame, scope=0.9)
    pd.testing.assert_frame_equal(scored.to_pandas().iloc[:, 2:], expected.iloc[:, 2:])


def test_a_table_without_attrs_gets_its_warnings_from_python(loaded):
    with pytest.warns(UserWarning, match="empty_texts|column_renamed") as caught:
        scored = loaded.predict(pl.DataFrame({"text": ["pie", None], "prediction": [1, 2]}))
    assert {warning.filename for warning in caught} == {__file__} and len(caught) == 2
    assert scored["prediction_2"].to_list() == ["apple", None]
    with pytest.raises(embedpipe.InputError, match="Collect it"):
        loaded.predict(pl.LazyFrame({"text": ["pie"]}))


def test_typed_extra_columns_are_read_alike_from_every_library():
    model = embedpipe.load(STORED / "mixed-table-6/model")
    rows = pl.read_csv(STORED / "mixed-table-6/later.csv", try_parse_dates=True)
    expected = pd.read_csv(STORED / "mixed-table-6/scored.csv").prediction
    for table in rows, rows.to_arrow():
        np.testing.assert_allclose(model.predict(table)["prediction"], expected, rtol=1e-4)


def test_a_hugging_face_dataset_is_read_by_column_name(loaded):
    from datasets import Dataset

    scored = loaded.predict(Dataset.from_pandas(TICKETS))
    assert list(scored.prediction) == list(loaded.predict(TICKETS).prediction)


def test_a_pickle_is_small_loads_once_and_never_becomes_another_model(model, train, data):
    shutil.copytree(model, "model")
    content = pickle.dumps(embedpipe.load("model"))
    assert len(content) < 1000
    assert pickle.loads(content) is pickle.loads(content)
    train(data, "--set", "heads.linear.penalty=5", heads=LINEAR_HEAD)
    assert pickle.loads(content).metrics == embedpipe.load(model).metrics  # this process still has it
    newer = pickle.loads(pickle.dumps(embedpipe.load("model")))
    assert newer.predict("pie").confidence[0] != embedpipe.load(model).predict("pie").confidence[0]
    with pytest.raises(embedpipe.InputError, match="no longer holds the model"):
        pickle.loads(content)


@pytest.fixture
def recipe(model, loaded):
    """Run a recipe in a process of its own, and check its predictions."""
    Path("model").symlink_to(model)
    tickets = pd.concat([TICKETS, pd.DataFrame({"id": [30], "text": [""]})], ignore_index=True)
    tickets.to_parquet("tickets.parquet")

    def run(title, before="", environment=None):
        start, code = (
            re.search(r"```python\n(.*?)```", PAGE.partition(at)[2], re.DOTALL)[1]
            for at in ("#", f"## {title}")
        )
        end = "import pyarrow.parquet as pq, pyarrow; pq.write_table(pyarrow.table(scored), 'out.parquet')"
        done = subprocess.run(
            [sys.executable, "-c", "\n".join([before, start, code, end])],
            capture_output=True,
            text=True,
            timeout=250,
            env=os.environ | (environment or {}),
        )
        assert done.returncode == 0, done.stderr
        scored = pd.read_parquet("out.parquet").sort_values("id")
        assert list(scored.prediction.fillna("")) == list(loaded.predict(tickets).prediction.fillna(""))

    return run


@pytest.mark.slow
@pytest.mark.parametrize("title", ["Polars", "DuckDB"])
def test_the_recipe_runs(recipe, title):
    recipe(title)


@pytest.mark.slow
def test_the_dask_recipe_runs_in_other_processes(recipe):
    recipe("Dask", "import dask; dask.config.set(scheduler='processes', num_workers=1)")


@pytest.mark.slow
def test_the_spark_recipe_runs(recipe):
    if not shutil.which("java"):
        pytest.skip("Spark needs Java")
    options = "--master local[1] --conf spark.ui.enabled=false pyspark-shell"
    recipe(
        "Spark",
        environment={
            "PYSPARK_SUBMIT_ARGS": options,
            "PYSPARK_PYTHON": sys.executable,
            "SPARK_LOCAL_IP": "127.0.0.1",
        },
    )
