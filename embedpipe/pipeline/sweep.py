"""A grid of settings over one pipeline. The runs share every stage that their settings leave alike."""

import csv
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from embedpipe.config.pipeline_file import parse_value
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.files import atomic_file
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime

MAX_RUNS = 10_000
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Trial:
    typed: dict[str, str]  # each swept key's value
    encoded: int
    seconds: float
    tasks: dict[str, Any]

    @property
    def settings(self) -> dict[str, Any]:
        return {key: parse_value(value) for key, value in self.typed.items()}

    @property
    def scores(self) -> dict[str, float | None]:
        return {
            f"{name}.{metric}": score
            for name, task in self.tasks.items()
            for metric, score in task["metrics"].items()
        }


def sweep(load: Callable[[list[str]], Pipeline], over: Sequence[str], runtime: Runtime) -> Iterator[Trial]:
    """`load` gives the pipeline after some overrides. A wrong value shows before the first run starts."""
    points = _grid(over)
    overrides = [[f"{key}={value}" for key, value in point.items()] for point in points]
    for number, pipeline in enumerate(list(map(load, overrides))):
        runtime.reporter.note(f"Run {number + 1} of {len(points)}: {' '.join(overrides[number])}")
        run = Run(pipeline, runtime).complete("evaluate")
        yield Trial(points[number], run.encoded, run.seconds, run.tasks)


def _grid(over: Sequence[str]) -> list[dict[str, str]]:
    axes: dict[str, list[str]] = {}
    for given in over:
        key, equals, values = given.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--over {given} is not KEY=V1,V2. Write it like --over seed=0,1,2.")
        axes.setdefault(key.strip(), []).extend(_split(values))
    if (runs := prod(map(len, axes.values()))) > MAX_RUNS:
        raise InputError(f"--over makes {runs:,} runs, and the limit is {MAX_RUNS:,}. Give fewer values.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _split(text: str) -> list[str]:
    """Split at the commas that are not inside a list, a table or a quoted string."""
    values, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("[", "{")) - (token in ("]", "}"))
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def as_rows(trials: Sequence[Trial], score_format: str = "") -> list[list[str]]:
    """A header, then a row for each trial."""
    names = list(dict.fromkeys(name for trial in trials for name in trial.scores))
    rows = [["run", *trials[0].typed, *names, "seconds", "encoded"]]
    for number, trial in enumerate(trials, 1):
        scores = [
            "" if score is None else format(score, score_format) for score in map(trial.scores.get, names)
        ]
        rows.append([str(number), *trial.typed.values(), *scores, f"{trial.seconds:.1f}", str(trial.encoded)])
    return rows


def write_csv(trials: Sequence[Trial], path: Path) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(as_rows(trials))
