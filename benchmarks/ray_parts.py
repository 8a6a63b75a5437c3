"""A folder of parts on Ray: the driver's CPU time beside the actors', and the local engine's output."""

import shutil
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import pandas as pd
import psutil
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import SETS, many_texts

ROWS = 200_000
PARTS = 20


def cpu_seconds(*words: object) -> tuple[Counter, float]:
    """Run a command. Return the CPU time of each kind of process, and the wall time."""
    started = time.perf_counter()
    command = [sys.executable, "-m", "embedpipe", *map(str, words), "--quiet"]
    driver = psutil.Popen(command, stdout=subprocess.DEVNULL)
    seen = {}
    while True:
        has_ended = driver.status() == psutil.STATUS_ZOMBIE  # its times can still be read
        for process in driver, *driver.children(recursive=True):
            with suppress(psutil.Error):
                kind = "actors" if process.name().startswith("ray::Actor") else "Ray"
                seen[process.pid] = "driver" if process is driver else kind, sum(process.cpu_times()[:2])
        if has_ended:
            break
        time.sleep(0.25)
    assert driver.wait() == 0
    totals = Counter()
    for kind, seconds in seen.values():
        totals[kind] += seconds
    return totals, time.perf_counter() - started


def write_parts(texts: pd.DataFrame, folder: Path, parts: int) -> Path:
    shutil.rmtree(folder, ignore_errors=True)
    folder.mkdir()
    size = len(texts) // parts
    for part in range(parts):
        texts[part * size : (part + 1) * size].to_parquet(folder / f"part-{part:05}.parquet", index=False)
    return folder


def main(data: Path, work: Path) -> None:
    (public := SETS["Banking77"]).write(data, work)
    places = "--out", work / "model", "--artifacts", work / "artifacts"
    embedpipe("train", *public.options(work), "--fast", *places)
    texts = many_texts(pd.read_csv(work / "valid.csv"), ROWS)

    def score(source: Path, out: str, *options: object) -> tuple[Counter, float]:
        shutil.rmtree(work / out, ignore_errors=True)
        return cpu_seconds("score", work / "model", source, "--out", f"{work / out}/", "--no-cache", *options)

    source = write_parts(texts, work / "parts", PARTS)
    _, local_wall = score(source, "local")
    runs = {f"{ROWS:,} rows in {PARTS} parts": score(source, "ray", "--engine", "ray")}
    is_equal = pd.read_parquet(work / "local").equals(pd.read_parquet(work / "ray"))
    # Tiny parts show what each part costs the driver, and what its start costs.
    for parts in 2, 1000:
        tiny = write_parts(texts[:2000], work / "tiny", parts)
        runs[f"2,000 rows in {parts:,} parts"] = score(tiny, "tiny-out", "--engine", "ray")
    rows = [
        [
            name,
            f"{wall:.0f}",
            *(f"{cpu[kind]:.1f}" for kind in ("actors", "driver", "Ray")),
            f"{cpu['driver'] / cpu['actors']:.1%}",
        ]
        for name, (cpu, wall) in runs.items()
    ]
    print_machine()
    print_table(["", "Wall, s", "Actors' CPU, s", "Driver's", "Ray's own", "Driver over actors"], rows)
    print(f"The local engine took {local_wall:.0f} s. Its output is equal: {is_equal}")


if __name__ == "__main__":
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    main(**vars(parser.parse_args()))
