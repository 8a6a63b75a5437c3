"""A grid of settings over one pipeline. The runs share every stage that they have in common."""

import csv
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import product
from math import prod
from pathlib import Path
from typing import Any

from embedpipe.config.pipeline_file import parse_value
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.evaluation.plot import Point, is_sweep_plot, score_against_cost
from embedpipe.files import atomic_file
from embedpipe.pipeline.graph import Graph
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Code, Muted
from embedpipe.runtime import Runtime
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.formulas import escape_formula

MAX_RUNS = 10_000
_SWEEP_TABLE = OutputKind("sweep", r"\A\|run\|.*\|seconds\|encoded")
# A quoted string, or any one character. An apostrophe inside a word does not open a string.
_TOKEN = re.compile(r""""(?:\\.|[^"\\])*"|(?<!\w)'[^']*'|.""", re.DOTALL)


@dataclass(frozen=True)
class SweepResult:
    """The result of one run of a sweep."""

    values: dict[str, str]  # of each swept key, as the user typed it
    encoded: int
    seconds: float
    tasks: dict[str, Any]  # as `Run.tasks` gives them; empty if the run failed

    @property
    def settings(self) -> dict[str, object]:
        return {key: parse_value(value) for key, value in self.values.items()}

    @property
    def scores(self) -> dict[str, float | None]:
        """Every score, under the name TASK.METRIC."""
        return {
            f"{name}.{metric}": score
            for name, task in self.tasks.items()
            for metric, score in task["metrics"].items()
        }

    @property
    def primary_scores(self) -> dict[str, float | None]:
        """The score of each task's primary metric."""
        names = [f"{name}.{task['metric']}" for name, task in self.tasks.items()]
        return {name: score for name, score in self.scores.items() if name in names}


class Sweep:
    def __init__(self, load: Callable[[list[str]], Pipeline], over: Sequence[str]) -> None:
        """`load` returns the pipeline with some overrides applied, and `over` has the values of `--over`."""
        self._grid = _grid(over)
        self._pipelines = [load(_overrides(values)) for values in self._grid]
        self.sources = dict.fromkeys(
            source for pipeline in self._pipelines for source in Graph(pipeline).sources()
        )

    def run(self, runtime: Runtime) -> list[SweepResult]:
        """Evaluate every combination of values.

        A wrong file, encoder or column is reported before the first run. A later error loses only its own
        run, unless every run fails.
        """
        for source in self.sources:
            source.locate(runtime, download=True)
        for pipeline in self._pipelines:
            Run(pipeline, replace(runtime, reporter=Muted(runtime.reporter))).complete("prepare")
        results: list[SweepResult] = []
        for number, (values, pipeline) in enumerate(zip(self._grid, self._pipelines, strict=True), 1):
            runtime.reporter.note(f"Run {number} of {len(self._grid)}: {' '.join(_overrides(values))}")
            run = Run(pipeline, runtime)
            try:
                tasks = run.complete("evaluate").tasks
            except InputError as error:
                if number == len(self._grid) and not any(result.tasks for result in results):
                    raise
                runtime.reporter.warn(Code.RUN_FAILED, f"Run {number} has no scores. {error}")
                tasks = {}
            results.append(SweepResult(values, run.encoded, run.seconds, tasks))
        return results


def _overrides(values: dict[str, str]) -> list[str]:
    return [f"{key}={value}" for key, value in values.items()]


def _grid(over: Sequence[str]) -> list[dict[str, str]]:
    axes: dict[str, list[str]] = {}
    for option in over:
        key, equals, values = option.partition("=")
        if not (equals and key.strip()):
            raise InputError(f"--over {option} is not KEY=V1,V2. Write it like --over seed=0,1,2.")
        axes.setdefault(key.strip(), []).extend(_split(values))
    runs = prod(map(len, axes.values()))
    if runs > MAX_RUNS:
        raise InputError(f"--over makes {runs:,} runs, and the limit is {MAX_RUNS:,}. Give fewer values.")
    return [dict(zip(axes, values, strict=True)) for values in product(*axes.values())]


def _split(text: str) -> list[str]:
    """Split at the commas that are not inside a list, a table or a quoted string."""
    values = [""]
    depth = 0
    for token in _TOKEN.findall(text):
        if token in ("[", "{"):
            depth += 1
        elif token in ("]", "}"):
            depth -= 1
        if token == "," and depth <= 0:
            values.append("")
        else:
            values[-1] += token
    return [value.strip() for value in values]


def as_rows(results: Sequence[SweepResult], score_format: str = "") -> list[list[str]]:
    """Return a header, then a row for each run."""
    names = list(dict.fromkeys(name for result in results for name in result.scores))
    rows = [["run", *results[0].values, *names, "seconds", "encoded"]]
    for number, result in enumerate(results, 1):
        scores = [result.scores.get(name) for name in names]
        cells = ["" if score is None else format(score, score_format) for score in scores]
        rows.append(
            [str(number), *result.values.values(), *cells, f"{result.seconds:.1f}", str(result.encoded)]
        )
    return rows


def check_replaceable(table: Path, plot: Path) -> None:
    """Refuse to replace a file that an earlier sweep did not write."""
    if table.exists():
        _SWEEP_TABLE.check_replaceable(table, str(table))
    if plot.exists() and not is_sweep_plot(plot.read_bytes()):
        raise InputError(
            f"{plot} exists, and is not an earlier plot of `sweep`, so it is left as it is. Choose another "
            "name with --out, or pass --overwrite to replace it."
        )


def write_csv(results: Sequence[SweepResult], path: Path) -> None:
    with atomic_file(path) as draft, draft.open("w", encoding="utf-8", newline="") as file:
        csv.writer(file).writerows(map(escape_formula, row) for row in as_rows(results))


def write_plot(results: Sequence[SweepResult], path: Path) -> None:
    """Plot each task's primary metric against the time that the run took."""
    panels: dict[str, list[Point]] = {}
    legend = []
    for number, result in enumerate(results, 1):
        legend.append(", ".join(f"{key} = {value}" for key, value in result.values.items()))
        for name, score in result.primary_scores.items():
            if score is not None:
                panels.setdefault(name, []).append(Point(number, result.seconds, score))
    with atomic_file(path) as draft:
        draft.write_bytes(score_against_cost(panels, legend))
