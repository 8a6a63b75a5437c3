"""The accuracy that `train` reports on awkward files, beside the same model's on fresh rows."""

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table

ENDINGS = "", " Thanks", "!!", "\n--\nBest regards, Customer Operations. Sent from my phone"
FEW_TEXTS = 231

Case = tuple[str, pd.DataFrame, pd.DataFrame | None]  # its name, training rows and validation rows


def cases(train: pd.DataFrame, seed: int) -> Iterator[Case]:
    shuffled = train.sample(frac=1, random_state=seed)
    is_large = shuffled.category.isin(shuffled.category.unique()[:4])
    rare = shuffled[shuffled.groupby("category").cumcount() < np.where(is_large, 75, 4)]
    yield "4 classes of 75 rows, and 73 of 4", rare, None
    few, others = shuffled[:FEW_TEXTS], shuffled[FEW_TEXTS : 2 * FEW_TEXTS]
    yield "Half of `--valid` repeats training rows", few, pd.concat([few, others])
    copies = pd.concat([few.assign(text=few.text + ending) for ending in ENDINGS])
    yield f"{FEW_TEXTS} texts, each with three near copies", copies, None


def fresh_rows(train: pd.DataFrame, used: pd.DataFrame, keeps_shares: bool) -> pd.DataFrame:
    """The rest of the same file. Where the class sizes were set by hand, it is weighted to match them."""
    fresh = train.drop(used.index.unique())
    if not keeps_shares:
        return fresh.assign(weight=1.0)
    weights = used.category.value_counts() / fresh.category.value_counts()
    return fresh.assign(weight=fresh.category.map(weights))


def measure(train: pd.DataFrame, case: Case, work: Path) -> tuple[float, list[float], float]:
    name, rows, valid = case
    rows.to_csv(work / "train.csv", index=False)
    options = ["--text", "text", "--label", "category", "--artifacts", work / "artifacts"]
    if valid is not None:
        valid.to_csv(work / "valid.csv", index=False)
        options += ["--valid", work / "valid.csv"]
    task = embedpipe("train", work / "train.csv", *options, "--out", work / "model")["tasks"]["category"]
    fresh = fresh_rows(train, pd.concat([rows, valid]), keeps_shares="classes" in name)
    fresh.to_csv(work / "fresh.csv", index=False)
    embedpipe("score", work / "model", work / "fresh.csv", "--out", work / "scored.parquet", *options[4:6])
    is_right = pd.read_parquet(work / "scored.parquet").prediction.to_numpy() == fresh.category.to_numpy()
    return (
        task["metrics"]["accuracy"],
        task["intervals"]["accuracy"],
        np.average(is_right, weights=fresh.weight),
    )


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--seeds", type=int, default=10)
    given, measured = parser.parse_args(), {}
    given.work.mkdir(parents=True, exist_ok=True)
    source = given.data / "banking77/train.csv"
    embedpipe(
        "encode",
        source,
        "--text",
        "text",
        "--out",
        given.work / "vectors.parquet",
        "--artifacts",
        given.work / "artifacts",
    )
    train = pd.read_csv(source)
    for seed in range(given.seeds):
        for case in cases(train, seed):
            measured.setdefault(case[0], []).append(measure(train, case, given.work))
    table = []
    for name, runs in measured.items():
        reported, intervals, fresh = map(np.array, zip(*runs, strict=True))
        low, high = intervals.T
        figures = f"{reported.mean():.3f}", f"{low.mean():.3f} to {high.mean():.3f}", f"{fresh.mean():.3f}"
        table.append([name, *figures, f"{np.sum((low <= fresh) & (fresh <= high))} of {len(runs)}"])
    print_machine()
    print_table(["Training file", "Reported", "Its interval", "On fresh rows", "Within the interval"], table)


if __name__ == "__main__":
    main()
