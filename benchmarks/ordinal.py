"""`--kind ordinal` beside the classifier on SST's five levels, with scikit-learn's metrics."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import SETS
from sklearn.metrics import cohen_kappa_score, mean_absolute_error

MODELS = {
    "`--kind classify`": ["--kind", "classify"],
    "`--kind ordinal`": ["--kind", "ordinal"],
    "`--kind ordinal --metric mae`": ["--kind", "ordinal", "--metric", "mae"],
}


def measured(work: Path, options: list[str]) -> list[str]:
    model, scored, cache = work / "model", work / "scored.csv", ("--artifacts", work / "artifacts")
    embedpipe("train", *SETS["SST"].options(work), *options, *cache, "--out", model, "--overwrite")
    embedpipe("score", model, work / "valid.csv", "--coverage", 0.9, *cache, "--out", scored)
    rows = pd.read_csv(scored, dtype={"prediction_set": str})
    sets = [list(map(int, cell.split("|"))) for cell in rows.prediction_set]
    return [
        f"{cohen_kappa_score(rows.label, rows.prediction, weights='quadratic'):.3f}",
        f"{mean_absolute_error(rows.label, rows.prediction):.3f}",
        f"{(rows.label == rows.prediction).mean():.3f}",
        f"{np.mean([label in levels for label, levels in zip(rows.label, sets, strict=True)]):.1%}",
        f"{np.mean(list(map(len, sets))):.2f}",
        f"{np.mean([levels[-1] - levels[0] >= len(levels) for levels in sets]):.1%}",
    ]


def main(data: Path, work: Path) -> None:
    SETS["SST"].write(data, work)
    rows = [[name, *measured(work, options)] for name, options in MODELS.items()]
    print_machine()
    header = ["", "Kappa", "MAE", "Accuracy", "Coverage at 0.9", "Levels in a set", "Sets with a gap"]
    print_table(header, rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(__doc__).parse_args().data, Path(folder))
