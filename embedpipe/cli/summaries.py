"""The results of pipelines, as lines for a person."""

from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import counted

if TYPE_CHECKING:
    from embedpipe.evaluation.evaluation import Intervals
    from embedpipe.gate_results import GateJson
    from embedpipe.pipeline.preview import TaskPreview
    from embedpipe.pipeline.runner import Run
    from embedpipe.pipeline.status import NodeStatus
    from embedpipe.pipeline.summary import RunSummary, TaskSummary
    from embedpipe.targets import Metrics

_MAX_CLASSES_SHOWN = 30


def show_run(run: "Run", model: Path | None, terminal: Terminal, gates: Sequence["GateJson"] = ()) -> None:
    summary = run.summary(model, gates)
    terminal.result(summary, run_lines(summary))


def run_lines(summary: "RunSummary") -> Iterator[str]:
    for name, task in summary["tasks"].items():
        yield from _task_lines(name, task)
        if "student" in task:
            yield from _student_lines(task["student"])
    stages = ", ".join(f"{stage} {state}" for stage, state in summary["stages"].items())
    yield f"Stages: {stages}"
    yield f"Encoded: {counted(summary['encoded'], 'text')}"
    if report := summary["report"]:
        yield f"Model: {summary['model']}"
        yield f"Review folder, which holds your texts: {Path(report).parent}"
        yield f"Report: {report}"


def _task_lines(name: str, task: "TaskSummary") -> Iterator[str]:
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}"
    if not task["metrics"]:
        return
    rows = [["", *task["metrics"], "weight"], ["model", *scores(task["metrics"]), ""]]
    for head, weight in task["weights"].items():
        rows.append([f"  {head}", *scores(task["heads"][head]), f"{weight:.2f}" if weight else "none"])
    rows.append([f"always {task['baseline_prediction']}", *scores(task["baseline"]), ""])
    yield from aligned(rows)
    if interval := task["intervals"][task["metric"]]:
        yield f"  95% interval of the model's {task['metric']}: {interval[0]:.4f} to {interval[1]:.4f}"


def _student_lines(student: Mapping[str, Any]) -> Iterator[str]:
    from embedpipe.evaluation.cascade import CascadeScores

    yield f"  {student['verdict']}"
    if student["validation"]:
        cascade = CascadeScores(**student["validation"])
        rows = [[name, *scores(metrics), f"{share:.0%}"] for name, share, metrics in cascade.choices]
        yield from aligned([["", *cascade.metrics, "encoded"], *rows])


def scores(metrics: "Metrics") -> list[str]:
    return ["-" if value is None else f"{value:.4f}" for value in metrics.values()]


def with_intervals(metrics: "Metrics", intervals: "Intervals") -> list[str]:
    cells = []
    for name, score in zip(metrics, scores(metrics), strict=True):
        interval = intervals[name]
        cells.append(f"{score} ({interval[0]:.4f} to {interval[1]:.4f})" if interval else score)
    return cells


def _row_counts(rows: Mapping[str, int]) -> str:
    if "unlabelled" in rows:
        return f"not measured; made from the class names and {counted(rows['unlabelled'], 'unlabelled text')}"
    counts = (
        f"{counted(rows['train'], 'training row')}, {counted(rows['valid'], 'validation row')}, "
        f"{rows['skipped']:,} skipped"
    )
    if "seen" in rows:
        counts += f", {rows['seen']:,} left out as seen in training"
    if "none" in rows:
        counts += f", {rows['none']:,} with the none label"
    if "calibration" in rows:
        counts += f", {counted(rows['calibration'], 'calibration row')}"
    if "out_of_fold" in rows:
        counts += f"; {counted(rows['out_of_fold'], 'row')} kept for rare classes and measured out of fold"
    return counts


def status_lines(statuses: Sequence["NodeStatus"]) -> list[str]:
    return aligned([[node.stage, node.name, node.state, node.reason] for node in statuses])


def preview_lines(name: str, task: "TaskPreview") -> Iterator[str]:
    for role, file in task["files"].items():
        yield f"{file['name']} ({role}): {file['form']}, {counted(file['rows'], 'row')}"
        yield f"  columns: {', '.join(map(repr, file['columns']))}"
    yield "First rows:"
    yield from aligned([[row["label"], *(text[:60] for text in row["texts"])] for row in task["first_rows"]])
    yield f"{name} ({task['kind']}): {_row_counts(task['rows'])}; {task['tuning_rows']:,} for tuning"
    yield from (f"  {column!r} is read as {reading}" for column, reading in task["readings"].items())
    if label_range := task["range"]:
        yield f"  the target runs from {label_range[0]:g} to {label_range[1]:g}"
        return
    classes = [[label, f"{rows['train']:,}", f"{rows['valid']:,}"] for label, rows in task["labels"].items()]
    yield from aligned([["class", "training", "validation"], *classes[:_MAX_CLASSES_SHOWN]])
    if len(classes) > _MAX_CLASSES_SHOWN:
        yield f"  and {len(classes) - _MAX_CLASSES_SHOWN:,} more, which --json lists"
