"""`serve` under wrk, one text a request: beside a FastAPI server, and through ten swaps of its model."""

import json
import re
import socket
import subprocess
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import harness
import httpx
import numpy as np
import pandas as pd
import psutil
from public_sets import SETS

import embedpipe

BANKING = SETS["Banking77"]
SWAPS = 10
# wrk sends the lines of a file in turn, and ends with one line of figures.
LUA = """
local bodies, next_body = {}, 0
function init(arguments)
  for line in io.lines(arguments[1]) do bodies[#bodies + 1] = line end
end
function request()
  next_body = next_body % #bodies + 1
  return wrk.format("POST", "/predict", {["Content-Type"] = "application/json"}, bodies[next_body])
end
function done(summary, latency)
  local errors = summary.errors
  print(summary.requests, summary.duration, latency:percentile(50), latency:percentile(99),
    errors.connect + errors.read + errors.write + errors.status + errors.timeout)
end
"""


def train(work: Path, seed: int) -> None:
    places = "--out", work / "model", "--artifacts", work / "artifacts"
    harness.embedpipe("train", *BANKING.options(work), "--fast", "--seed", seed, *places)


@contextmanager
def running(*command: object) -> Iterator[tuple[str, psutil.Process]]:
    """Start a server, with a free port as its last argument."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    url = f"http://127.0.0.1:{port}"
    with psutil.Popen([sys.executable, *map(str, command), str(port)], stdout=subprocess.DEVNULL) as server:
        try:
            while server.poll() is None:
                with suppress(httpx.ConnectError):
                    httpx.get(f"{url}/health", timeout=60, trust_env=False)
                    break
                time.sleep(0.2)
            yield url, server
        finally:
            server.terminate()


def serve(work: Path, *options: object) -> tuple:
    return "-m", "embedpipe", "serve", work / "model", "--quiet", *options, "--port"


def start_wrk(work: Path, url: str, connections: int, seconds: int) -> subprocess.Popen:
    options = "-t1", f"-c{connections}", f"-d{seconds}", "--timeout=30", "-s", work / "requests.lua"
    return subprocess.Popen(
        ["wrk", *options, url, "--", work / "bodies.txt"], stdout=subprocess.PIPE, text=True
    )


def figures(wrk: subprocess.Popen) -> dict:
    requests, microseconds, median, slow, failed = map(float, wrk.communicate()[0].splitlines()[-1].split())
    return {
        "requests": requests,
        "rate": 1e6 * requests / microseconds,
        "median": median / 1000,
        "p99": slow / 1000,
        "failed": failed,
    }


def speed(work: Path, texts: list[str]) -> None:
    servers = {
        "FastAPI, sentence-transformers": (Path(__file__).with_name("serving_peer.py"), work / "train.csv"),
        "serve": serve(work),
        "serve --workers 2": serve(work, "--workers", 2),
        "serve --fast": serve(work, "--fast"),
        "serve --escalate 0": serve(work, "--escalate", 0),
    }
    results = {}
    for name, command in servers.items():
        with running(*command) as (url, _):
            figures(start_wrk(work, url, 32, 5))  # to warm up
            results[name] = figures(start_wrk(work, url, 32, 15)), figures(start_wrk(work, url, 1, 10))
    peer = next(iter(results.values()))[0]["rate"]
    rows = [
        [
            name,
            f"{many['rate']:,.0f}",
            f"{many['rate'] / peer:.1f}",
            f"{many['p99']:.0f}",
            f"{one['median']:.1f}",
            f"{many['failed'] + one['failed']:.0f}",
        ]
        for name, (many, one) in results.items()
    ]
    model = embedpipe.load(work / "model", artifacts=work / "empty")  # no text is cached there
    times = []
    for text in texts[:1500]:
        started = time.perf_counter()
        model.predict([text])
        times.append(1000 * (time.perf_counter() - started))
    rows.append(["predict, in Python", "", "", "", f"{np.median(times):.1f}", ""])
    header = [
        "",
        "Requests/s, 32 connections",
        "Ratio",
        "99th percentile, ms",
        "Median with 1 connection, ms",
        "Failed",
    ]
    harness.print_table(header, rows)


def endurance(work: Path, minutes: float) -> None:
    """`train --out` replaces the folder with each of two cached models in turn."""
    for seed in 1, 0:
        train(work, seed)
    pause = 60 * minutes / (SWAPS + 1)
    megabytes = []
    with running(*serve(work)) as (url, server):
        wrk = start_wrk(work, url, 32, round(60 * minutes))
        started = time.monotonic()
        for swap in range(SWAPS + 1):
            if swap:
                train(work, swap % 2)
            time.sleep(max(0, started + (swap + 0.95) * pause - time.monotonic()))
            megabytes.append(server.memory_info().rss / 2**20)
        result = figures(wrk)
        swaps = re.search(
            r'reloads_total{result="loaded"} (\d+)', httpx.get(f"{url}/metrics", trust_env=False).text
        )[1]
    row = [
        f"{minutes:g}",
        f"{result['requests']:,.0f}",
        f"{result['failed']:.0f}",
        swaps,
        " ".join(f"{each:.0f}" for each in megabytes),
    ]
    harness.print_table(
        ["Minutes", "Requests", "Failed", "Swaps", "MB, before each swap and at the end"], [row]
    )


def main(data: Path, work: Path, minutes: float, only: str | None) -> None:
    BANKING.write(data, work)
    train(work, 0)
    texts = list(pd.read_csv(work / "valid.csv").a.sample(frac=1, random_state=0))
    (work / "bodies.txt").write_text("".join(json.dumps({"texts": [text]}) + "\n" for text in texts))
    (work / "requests.lua").write_text(LUA)
    harness.print_machine()
    if only != "endurance":
        speed(work, texts)
    if only != "speed":
        endurance(work, minutes)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--minutes", type=float, default=20, help="of the run with swaps")
    parser.add_argument("--only", choices=["speed", "endurance"])
    main(**vars(parser.parse_args()))
