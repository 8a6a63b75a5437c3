"""`encode` from a cache of 1,000,000 vectors, including opening it, compared with an empty cache."""

import random
import tempfile
from pathlib import Path

import numpy as np
from harness import arguments, embedpipe, print_machine, print_table, short_texts, write_column

from embedpipe.cache.parts import Entries, keys_of, write_part

CACHE_SIZE = 1_000_000
ROWS_PER_PART = 4_000
TEXTS_READ = 12_000


def main(data: Path, work: Path) -> None:
    def encode(texts: list[str]) -> dict:
        file = write_column(work / "texts.csv", texts)
        return embedpipe("encode", file, "--text", "text", "--out", work / "out.parquet", "--artifacts", work)

    real = short_texts(data)[:TEXTS_READ]
    runs = {"Encoding": encode(real), "Cached together": encode(real)}
    # Encoding the rest would take half an hour, and a read costs the same whatever the vector holds.
    (folder,) = (work / "cache").iterdir()
    made_up = [f"text {number}" for number in range(CACHE_SIZE - TEXTS_READ)]
    vectors = np.random.default_rng(0).standard_normal((ROWS_PER_PART, 384), np.float32)
    for start in range(0, len(made_up), ROWS_PER_PART):
        keys = keys_of(made_up[start : start + ROWS_PER_PART])
        write_part(folder, Entries(keys, vectors, np.zeros(ROWS_PER_PART, bool)))
    runs["Cached together, among 1,000,000"] = encode(real)
    runs["Scattered over 1,000,000"] = encode(random.Random(0).sample(made_up, TEXTS_READ))
    print_machine()
    uncached = runs["Encoding"]
    rows = [
        [
            name,
            f"{run['encoded']:,}",
            f"{TEXTS_READ / run['seconds']:,.0f}",
            f"{uncached['seconds'] / run['seconds']:.1f}",
            f"{uncached['wall'] / run['wall']:.1f}",
        ]
        for name, run in runs.items()
    ]
    print_table([f"{TEXTS_READ:,} texts", "Encoded", "Rows/s", "Speed-up", "With start-up"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(__doc__).parse_args().data, Path(folder))
