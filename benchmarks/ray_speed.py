"""`--engine ray` beside the local engine, on the same cores. Each keeps its better of two passes."""

from pathlib import Path

import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table, short_texts, write_column
from public_sets import SETS


def main(data: Path, work: Path) -> None:
    (public := SETS["Banking77"]).write(data, work)
    embedpipe("train", *public.options(work), "--out", work / "model", "--artifacts", work / "artifacts")
    source = write_column(work / "texts.csv", short_texts(data)), "--text", "text", "--no-cache"
    rows = []
    for name, words in {"score": [work / "model", *source], "encode": source}.items():
        outs = {engine: work / f"{name}-{engine}.parquet" for engine in ("local", "ray")}
        passes = [
            [embedpipe(name, *words, "--engine", engine, "--out", out) for engine, out in outs.items()]
            for _ in range(2)
        ]
        local, ray = (min(runs, key=lambda run: run["seconds"]) for runs in zip(*passes, strict=True))
        speeds = (f"{run['rows'] / run['seconds']:,.0f}" for run in (local, ray))
        start_up = " and ".join(f"{run['wall'] - run['seconds']:.0f}" for run in (local, ray))
        is_equal = pd.read_parquet(outs["local"]).equals(pd.read_parquet(outs["ray"]))
        rows.append([name, *speeds, f"{local['seconds'] / ray['seconds']:.0%}", start_up, str(is_equal)])
    print_machine()
    print_table([f"{local['rows']:,} rows", "Local", "Ray", "Share", "Start-up, s", "Equal"], rows)


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    main(**vars(parser.parse_args()))
