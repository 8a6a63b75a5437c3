"""A grid of settings over one pipeline. The runs share every stage that their settings leave alike."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from embedpipe import s3
from embedpipe.config.pipeline_file import parse_value
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.files import atomic_file
from embedpipe.pipeline.graph import Graph
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Code, Muted
from embedpipe.runtime import Runtime
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.formulas import guarded

MAX_RUNS = 10_000
_SWEPT = OutputKind("sweep", r"\A\|run\|.*\|seconds\|encoded")
_PLOT_MARK = b"seconds that the run's stages took to build"
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class Combination:
    typed: dict[str, str]  # each swept key's value
    encoded: int
    seconds: float
    tasks: dict[str, Any]  # none, if the run failed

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


class Sweep:
    def __init__(self, load: Callable[[list[str]], Pipeline], over: Sequence[str]) -> None:
        """`load` gives the pipeline after some overrides."""
        self._points = _grid(over)
        self._pipelines = [load(_overrides(point)) for point in self._points]
        self.sources = dict.fromkeys(source for each in self._pipelines for source in Graph(each).sources())

    def run(self, runtime: Runtime) -> list[Combination]:
        """A wrong file, encoder or column shows before the first run. A later fault costs one run."""
        for source in self.sources:
            source.locate(runtime, download=True)
        for pipeline in self._pipelines:
            Run(pipeline, replace(runtime, reporter=Muted(runtime.reporter))).complete("prepare")
        combinations: list[Combination] = []
        for number, (point, pipeline) in enumerate(zip(self._points, self._pipelines, strict=True), 1):
            runtime.reporter.note(f"Run {number} of {len(self._points)}: {' '.join(_overrides(point))}")
            run, tasks = Run(pipeline, runtime), {}
            try:
                tasks = run.complete("evaluate").tasks
            except InputError as error:
                if number == len(self._points) and not any(combination.tasks for combination in combinations):
                    raise
                runtime.reporter.warn(Code.RUN_FAILED, f"Run {number} has no scores. {error}")
            combinations.append(Combination(point, run.encoded, run.seconds, tasks))
        return combinations


def _overrides(point: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in point.items()]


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


def as_rows(combinations: Sequence[Combination], score_format: str = "") -> list[list[str]]:
    """A header, then a row for each combination."""
    names = list(dict.fromkeys(name for combination in combinations for name in combination.scores))
    rows = [["run", *combinations[0].typed, *names, "seconds", "encoded"]]
    for number, combination in enumerate(combinations, 1):
        scores = [
            "" if score is None else format(score, score_format)
            for score in map(combination.scores.get, names)
        ]
        rows.append(
            [
                str(number),
                *combination.typed.values(),
                *scores,
                f"{combination.seconds:.1f}",
                str(combination.encoded),
            ]
        )
    return rows


def check_replaceable(table: Path, plot: Path) -> None:
    s3.refuse_url(table)
    if table.exists():
        _SWEPT.check_replaceable(table, str(table))
    if plot.exists() and _PLOT_MARK not in plot.read_bytes():
        raise InputError(
            f"{plot} exists, and is not an earlier plot of `sweep`, so it is left as it is. Choose another "
            "name with --out, or pass --overwrite to replace it."
        )


def write_csv(combinations: Sequence[Combination], path: Path) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(guarded, row) for row in as_rows(combinations))
