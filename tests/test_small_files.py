"""The default ensemble on files that leave a fold, a class or the validation set nearly empty."""

import numpy as np
import pytest
from support import embedpipe, labelled_rows, read_csv, write_csv

pytestmark = pytest.mark.charts
LABELS = {
    "classify": lambda place, label: label,
    "regress": lambda place, label: place / 2,
    "multilabel": lambda place, label: label + "|old" * (place % 2),
}


@pytest.mark.parametrize("kind", LABELS)
@pytest.mark.parametrize(
    ("count", "options"),
    [
        (4, ()),
        (7, ("--pair", "text", "other", "--extra", "day")),
        (12, ("--time", "day", "--finetune", "--set", "encoders.main.finetune.epochs=1")),
        (12, ("--group", "shop", "--extra", "shop", "--set", "tasks.label.tuning_share=0")),
    ],
)
def test_a_model_comes_out_and_scores(train, kind, count, options):
    rows = [
        [text, text[::-1], f"2024-01-{place + 1:02}", "only", LABELS[kind](place, label)]
        for place, (text, label) in enumerate(labelled_rows(count))
    ]
    data = write_csv("data.csv", ["text", "other", "day", "shop", "label"], rows)
    weights = train(data, "--kind", kind, *options)["tasks"]["label"]["weights"]
    assert sum(weights.values()) == pytest.approx(1)
    embedpipe("score", "model", data, "--out", "scored.csv")
    column = "prediction" if kind == "regress" else "confidence"
    assert np.isfinite([float(row[column]) for row in read_csv("scored.csv")]).sum() == count
