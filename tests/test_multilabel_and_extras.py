import json
import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from support import FILLERS, TOPICS, codes, embedpipe, read_csv, write_csv

from embedpipe.reporting import Reporter
from embedpipe.tables.extras import ExtraColumn

MULTILABEL = "--kind", "multilabel"
SPELLINGS = {
    "commas": ", ".join,
    "pipes": "|".join,
    "semicolons": lambda labels: "; ".join(labels) + ";",
    "json": json.dumps,
    "python": repr,
    "numpy": lambda labels: str(np.array(labels)),
}


def tagged(count=200, least=1):
    chance = random.Random(0)
    tags = [sorted(chance.sample(list(TOPICS), chance.randint(least, 2))) for _ in range(count)]
    words = [[w for tag in some for w in chance.choices(TOPICS[tag], k=3)] for some in tags]
    return [" ".join(some + chance.choices(FILLERS, k=3)) for some in words], tags


def write_tagged(spell=SPELLINGS["commas"], **options):
    texts, tags = tagged(**options)
    return write_csv("data.csv", ["text", "label"], zip(texts, map(spell, tags), strict=True))


def scored(file):
    result = embedpipe("score", "model", file, "--out", "scored.csv")
    return read_csv("scored.csv"), codes(result)


@pytest.mark.parametrize("options", [(), ("--finetune", "--set", "encoders.main.finetune.epochs=1")])
def test_several_labels_are_learnt_and_scored(train, options):
    data = write_tagged(SPELLINGS["pipes"], least=0)
    result = train(data, *MULTILABEL, *options)
    task = result["tasks"]["label"]
    assert "no_labels" in codes(result)
    assert set(task["metrics"]) == {"micro_f1", "macro_f1"}
    assert task["metrics"]["micro_f1"] > 0.9 > task["baseline"]["micro_f1"] > 0
    rows, _ = scored(data)
    assert np.mean([row["prediction"] == row["label"] for row in rows]) > 0.9
    assert [name for name in rows[0] if name.startswith("proba_")] == [
        f"proba_{tag}" for tag in sorted(TOPICS)
    ]


def test_every_way_of_writing_several_labels_reads_the_same(train):
    def read(file):
        return train(file, *MULTILABEL, "--dry-run")["tasks"]["label"]["labels"]

    texts, tags = tagged()
    pd.DataFrame({"text": texts, "label": tags}).to_parquet("data.parquet")
    pd.DataFrame({"text": texts, "label": tags}).to_json("data.jsonl", orient="records", lines=True)
    expected = read("data.parquet")
    assert {tag: sum(rows.values()) for tag, rows in expected.items()} == {
        tag: sum(tag in some for some in tags) for tag in TOPICS
    }
    assert read("data.jsonl") == expected
    for name, spell in SPELLINGS.items():
        assert read(write_tagged(spell)) == expected, name


def test_one_label_of_a_cell_is_renamed_or_dropped(train):
    options = "--relabel", "apple=fruit", "--relabel", "mango=fruit", "--dry-run"
    assert list(train(write_tagged(), *MULTILABEL, *options)["tasks"]["label"]["labels"]) == [
        "fruit",
        "zebra",
    ]


def test_cells_with_several_labels_get_a_hint_without_the_kind(train, data):
    assert "looks_multilabel" not in codes(train(data, "--dry-run"))
    assert "looks_multilabel" in codes(train(write_tagged(), "--dry-run"))


def orders(count=400):
    """The label follows from the three extra columns, and not from the text."""
    chance, rows = random.Random(0), []
    for _ in range(count):
        price, plan = round(chance.uniform(0, 100), 2), chance.choice(["free", "pro", "team"])
        day = date(2024, 1, 1) + timedelta(chance.randrange(700))
        value = price / 50 + 2 * (plan == "pro") + (day - date(2024, 1, 1)).days / 350
        rows.append([" ".join(chance.choices(FILLERS, k=5)), price, plan, day.isoformat(), round(value, 3)])
    return rows


HEADER = ["text", "price", "plan", "day", "label"]
EXTRAS = "--extra", "price", "--extra", "plan", "--extra", "day"


def test_extra_columns_are_learnt_and_odd_cells_are_scored(train):
    rows = orders()
    for row in rows[::40]:
        row[1] = ""
    assert train(write_csv("data.csv", HEADER, rows), *EXTRAS)["tasks"]["label"]["metrics"]["pearson"] > 0.95
    new = [["old", 10, "PRO ", "2024-06-01"], ["old", 10, "free", "2024-06-01"], ["old", "", "", ""]]
    new += [["old", 1e30, "unseen", "2090-01-01"], ["old", "ask us", "pro", "soon"], ["", 1, "pro", ""]]
    rows, warnings = scored(write_csv("new.csv", HEADER[:-1], new))
    predictions = [float(row["prediction"]) for row in rows[:-1]]
    assert predictions[0] - predictions[1] == pytest.approx(2, abs=0.4)
    assert all(-5 < prediction < 15 for prediction in predictions)
    assert warnings - {"drift"} == {"unreadable_extras", "empty_texts"}
    lacking = write_csv("lacking.csv", ["text", "price"], [["old", 1]])
    assert "'plan'" in embedpipe("score", "model", lacking, "--out", "scored.csv", code=2)


def test_the_label_cannot_be_an_extra_column(train, data):
    assert "--extra" in train(data, "--extra", "label", code=2)


@pytest.mark.parametrize(
    ("kind", "clean", "typed"),
    [
        ("number", ["1200.5", "3.25", "", "-7"], ["1.200,5", "3,25", "NA", "-7"]),
        ("number", ["1200.5", "3.25", "", "7"], ["$1,200.50", "$3.25", "null", "$7"]),
        ("number", ["1200", "950", "15000"], ["$1,200", "$950", "$15,000"]),
        ("number", ["12.5", "3", "", "7"], ["12.5 kg", "3kg", "unknown", "7 kg"]),
        ("number", ["12.5", "3"], ["USD 12.5", "USD 3"]),
        ("category", ["b", "a", "c"], ["1.2.10", "1.13.11", "4.1.0"]),
        ("date", ["2024-01-01", "2024-02-01"], ["1/1/2024", "2/1/2024"]),
        ("date", ["2024-03-25", "2024-04-01", ""], ["25/03/2024", "01/04/2024", "n/a"]),
        ("date", ["2024-03-25", "2024-04-01", ""], ["3/25/2024", "4/1/2024", "NaT"]),
        ("category", ["pro", "free", "pro", ""], ["Pro", "FREE", "pro", "None"]),
    ],
)
def test_an_extra_column_reads_the_same_however_it_is_typed(kind, clean, typed):
    columns = [ExtraColumn.fit("x", cells * 5, "here", Reporter()) for cells in (clean, typed)]
    assert [column.kind for column in columns] == [kind, kind]
    (expected, _), (features, unreadable) = columns[0].read(clean), columns[1].read(typed)
    assert not unreadable
    assert len(np.unique(features, axis=0)) == len(set(clean))
    if kind != "number":  # a few distinct numbers are categories too, in the order of their spellings
        np.testing.assert_allclose(features, expected, atol=1e-6)
    np.testing.assert_allclose(features[:, -3:], expected[:, -3:], atol=1e-6)


@pytest.mark.parametrize("cells", [["1,200", "950"], ["1/1/2024", "2/1/2024"], ["id-a", "id-b", "id-c"]])
def test_a_doubtful_extra_column_gets_a_warning(cells):
    ExtraColumn.fit("x", cells, "here", reporter := Reporter())
    assert [notice.code for notice in reporter.warnings] == ["unreadable_extras"]
