"""What `auto` precision costs in accuracy, beside fp32."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from scipy.stats import spearmanr

TASKS = {
    "Banking77 accuracy": ("banking77/train.csv", "banking77/test.csv", "--text text --label category"),
    "STS Pearson": (
        "cs224n/sts-train.csv",
        "cs224n/sts-dev.csv",
        "--pair sentence1 sentence2 --label similarity",
    ),
}


def trained(data: Path, work: Path, name: str, precision: str) -> float:
    train, valid, columns = TASKS[name]
    options = "--set", f"encoders.main.precision={precision}", "--artifacts", work, "--out", work / "model"
    result = embedpipe("train", data / train, "--valid", data / valid, *columns.split(), *options)
    (task,) = result["tasks"].values()
    return task["metrics"][name.split()[1].lower()]


def untrained(data: Path, work: Path, precision: str) -> float:
    sides, out = [], work / "vectors.parquet"
    for column in 1, 2:
        options = "--no-header", "--text", column, "--precision", precision, "--artifacts", work, "--out", out
        embedpipe("encode", data / "stsb/stsb-en-test.csv", *options)
        table = pd.read_parquet(out)
        sides.append(np.stack(table["embedding"]))
    cosines = (sides[0] * sides[1]).sum(axis=1)  # MiniLM's vectors have length 1
    return spearmanr(cosines, table["3"].astype(float)).statistic


def main(data: Path, work: Path) -> None:
    precisions = "fp32", "auto"
    scores = {name: [trained(data, work, name, precision) for precision in precisions] for name in TASKS}
    scores["STS-B test, cosine Spearman"] = [untrained(data, work, precision) for precision in precisions]
    print_machine()
    rows = [[name, f"{a:.4f}", f"{b:.4f}", f"{b - a:+.4f}"] for name, (a, b) in scores.items()]
    print_table(["", *precisions, "Change"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(__doc__).parse_args().data, Path(folder))
