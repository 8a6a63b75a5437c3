"""Results of pipelines, as JSON and as lines for a person."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import counted

if TYPE_CHECKING:
    from embedpipe.pipeline.runner import Run
    from embedpipe.pipeline.status import Forecast

_MOST_CLASSES_SHOWN = 30


def show_run(run: "Run", model: Path | None, terminal: Terminal) -> None:
    terminal.result(run_data(run, model), run_lines(run, model))


def run_data(run: "Run", model: Path | None) -> dict[str, Any]:
    return {
        "model": model and str(model),
        "report": model and str(model / "report.html"),
        "encoded": run.encoded,
        "stages": run.stages,
        "tasks": run.tasks,
    }


def run_lines(run: "Run", model: Path | None) -> Iterator[str]:
    for name, task in run.tasks.items():
        yield from _task_lines(name, task)
    yield f"Stages: {', '.join(f'{stage} {state}' for stage, state in run.stages.items())}"
    yield f"Encoded: {counted(run.encoded, 'text')}"
    if model:
        yield f"Model: {model}"
        yield f"Report: {model / 'report.html'}"


def _task_lines(name: str, task: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}"
    if task["metrics"]:
        constant = "most common class" if task["kind"] == "classify" else "mean"
        models = {"model": task["metrics"]} | {f"  {head}": scores for head, scores in task["heads"].items()}
        models[f"always the {constant}"] = task["baseline"]
        rows = [
            [label, *("-" if v is None else f"{v:.4f}" for v in m.values())] for label, m in models.items()
        ]
        yield from aligned([["", *task["metrics"]], *rows])


def _row_counts(rows: Mapping[str, int]) -> str:
    return f"{counted(rows['train'], 'training row')}, {rows['valid']:,} valid, {rows['skipped']:,} skipped"


def forecast_lines(forecasts: Sequence["Forecast"]) -> list[str]:
    return aligned([[node.stage, node.name, node.state, node.reason] for node in forecasts])


def preview_lines(name: str, task: Mapping[str, Any]) -> Iterator[str]:
    for role, file in task["files"].items():
        yield f"{file['name']} ({role}): {file['form']}, {counted(file['rows'], 'row')}"
        yield f"  columns: {', '.join(map(repr, file['columns']))}"
    yield "First rows:"
    yield from aligned([[row["label"], *(text[:60] for text in row["texts"])] for row in task["first_rows"]])
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}; {task['tuning_rows']:,} for tuning"
    if task["kind"] == "regress":
        yield "  the target runs from {:g} to {:g}".format(*task["range"])
        return
    classes = [[label, f"{rows['train']:,}", f"{rows['valid']:,}"] for label, rows in task["labels"].items()]
    yield from aligned([["class", "training", "valid"], *classes[:_MOST_CLASSES_SHOWN]])
    if len(classes) > _MOST_CLASSES_SHOWN:
        yield f"  and {len(classes) - _MOST_CLASSES_SHOWN:,} more, which --json lists"
