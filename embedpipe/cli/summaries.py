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


def show_run(
    run: "Run", model: Path | None, terminal: Terminal, gates: Mapping[str, Any] | None = None
) -> None:
    data = run.summary(model) | dict(gates or {})
    terminal.result(data, run_lines(data))


def run_lines(data: Mapping[str, Any]) -> Iterator[str]:
    for name, task in data["tasks"].items():
        yield from _task_lines(name, task)
    yield f"Stages: {', '.join(f'{stage} {state}' for stage, state in data['stages'].items())}"
    yield f"Encoded: {counted(data['encoded'], 'text')}"
    if data["model"]:
        yield f"Model: {data['model']}"
        yield f"Review folder, which holds your texts: {Path(data['report']).parent}"
        yield f"Report: {data['report']}"


def _task_lines(name: str, task: Mapping[str, Any]) -> Iterator[str]:
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}"
    if task["metrics"]:
        rows = [["", *task["metrics"], "weight"], ["model", *scores(task["metrics"]), ""]]
        for head, weight in task["weights"].items():
            rows.append([f"  {head}", *scores(task["heads"][head]), f"{weight:.2f}" if weight else "none"])
        yield from aligned([*rows, [f"always {task['baseline_prediction']}", *scores(task["baseline"]), ""]])
        if interval := task["intervals"][task["metric"]]:
            yield "  The model's {} lies from {:.4f} to {:.4f}, with 95% confidence".format(
                task["metric"], *interval
            )


def scores(metrics: Mapping[str, float | None]) -> list[str]:
    return ["-" if value is None else f"{value:.4f}" for value in metrics.values()]


def with_intervals(metrics: Mapping[str, float | None], intervals: Mapping[str, Any]) -> list[str]:
    return [
        score + (" ({:.4f} to {:.4f})".format(*intervals[name]) if intervals[name] else "")
        for name, score in zip(metrics, scores(metrics), strict=True)
    ]


def _row_counts(rows: Mapping[str, int]) -> str:
    counts = f"{counted(rows['train'], 'training row')}, {rows['valid']:,} valid, {rows['skipped']:,} skipped"
    if "seen" in rows:
        counts += f", {rows['seen']:,} left out as seen in training"
    if "out_of_fold" in rows:
        counts += f"; {counted(rows['out_of_fold'], 'row')} kept for rare classes and measured out of fold"
    return counts


def forecast_lines(forecasts: Sequence["Forecast"]) -> list[str]:
    return aligned([[node.stage, node.name, node.state, node.reason] for node in forecasts])


def preview_lines(name: str, task: Mapping[str, Any]) -> Iterator[str]:
    for role, file in task["files"].items():
        yield f"{file['name']} ({role}): {file['form']}, {counted(file['rows'], 'row')}"
        yield f"  columns: {', '.join(map(repr, file['columns']))}"
    yield "First rows:"
    yield from aligned([[row["label"], *(text[:60] for text in row["texts"])] for row in task["first_rows"]])
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}; {task['tuning_rows']:,} for tuning"
    yield from (f"  {column!r} is read as {reading}" for column, reading in task["readings"].items())
    if task["kind"] == "regress":
        yield "  the target runs from {:g} to {:g}".format(*task["range"])
        return
    classes = [[label, f"{rows['train']:,}", f"{rows['valid']:,}"] for label, rows in task["labels"].items()]
    yield from aligned([["class", "training", "valid"], *classes[:_MOST_CLASSES_SHOWN]])
    if len(classes) > _MOST_CLASSES_SHOWN:
        yield f"  and {len(classes) - _MOST_CLASSES_SHOWN:,} more, which --json lists"
