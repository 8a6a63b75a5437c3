import json
import random
from datetime import date, timedelta

import numpy as np
import pandas as pd
import pytest
from support import FILLERS, TOPICS, codes, embedpipe, read_csv, write_csv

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


@pytest.mark.parametrize("spelling", ["commas", "pipes", "semicolons"])
def test_cells_with_several_labels_need_the_kind(train, spelling):
    data = write_tagged(SPELLINGS[spelling])
    assert "may be several labels. Pass --kind multilabel" in train(data, "--dry-run", code=2)
    result = train(data, "--kind", "classify", "--dry-run")
    assert len(result["tasks"]["label"]["labels"]) == 6
    assert not codes(result)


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
