"""What the benchmarks share."""

import argparse
import csv
import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Iterable
from pathlib import Path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
# onnxruntime, OpenVINO and the Hub would otherwise report their use.
os.environ |= {"ORT_DISABLE_TELEMETRY": "1", "CI": "true", "HF_HUB_DISABLE_TELEMETRY": "1"}


def arguments(description: str | None) -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("data", type=Path, help="the folder of public data sets that docs/results.md lists")
    return parser


def column(path: Path, name: str, separator: str = ",") -> list[str]:
    with path.open(newline="", encoding="utf-8") as file:
        return [row[name] for row in csv.DictReader(file, delimiter=separator)]


def short_texts(data: Path) -> list[str]:
    """Film reviews' sentences and banking questions, in turns."""
    reviews = column(data / "cs224n/ids-sst-train.csv", "sentence", "\t")
    questions = column(data / "banking77/train.csv", "text")
    return list(dict.fromkeys(text for pair in zip(reviews, questions[::-1], strict=False) for text in pair))


def write_column(path: Path, texts: Iterable[str]) -> Path:
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([text] for part in (["text"], texts) for text in part)
    return path


def embedpipe(*words: object, may_fail_gate: bool = False, python: str = sys.executable) -> dict:
    """A command's JSON, with its wall time and its peak memory."""
    started = time.perf_counter()
    command = [python, "-m", "embedpipe", *map(str, words), "--json", "--quiet"]
    process = subprocess.Popen(command, stdout=subprocess.PIPE)
    result = json.load(process.stdout)
    _, status, usage = os.wait4(process.pid, 0)
    if status and not (may_fail_gate and os.waitstatus_to_exitcode(status) == 3):
        sys.exit(f"failed: {command}")
    megabytes = usage.ru_maxrss / (2**20 if sys.platform == "darwin" else 2**10)
    return result | {"wall": time.perf_counter() - started, "megabytes": megabytes}


def print_machine() -> None:
    import torch

    abilities = torch.cpu.get_capabilities()
    has = [
        name for name in ("avx2", "avx512_f", "avx512_vnni", "avx512_bf16", "amx_bf16") if abilities.get(name)
    ]
    print(
        f"{abilities.get('cpu_name', platform.machine())}, {torch.get_num_threads()} cores, {' '.join(has)}"
    )


def markdown_table(header: list[str], rows: list[list[str]]) -> str:
    return "".join(f"| {' | '.join(row)} |\n" for row in [header, ["---"] * len(header), *rows])


def print_table(header: list[str], rows: list[list[str]]) -> None:
    print(markdown_table(header, rows), flush=True)
