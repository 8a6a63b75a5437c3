"""The result of a run, in the form that `--json` prints and `embedpipe.run` returns."""

from collections.abc import Mapping
from typing import Any, NotRequired, TypedDict

from embedpipe.evaluation.evaluation import Intervals
from embedpipe.pipeline.results import DataSummary, Goal, TaskScores
from embedpipe.targets import Metrics


class TaskSummary(TypedDict):
    kind: str
    metric: str
    rows: dict[str, int]
    metrics: Metrics
    intervals: Intervals
    heads: dict[str, Metrics]
    weights: dict[str, float]
    baseline: Metrics
    calibration_error: float | None
    baseline_prediction: str | None
    student: NotRequired[dict[str, Any]]  # the fields of a `StudentSummary`, and its verdict


class RunSummary(TypedDict):
    model: str | None
    report: str | None
    encoded: int
    stages: dict[str, str]
    gates: list[Mapping[str, object]]
    tasks: dict[str, TaskSummary]


def task_summary(goal: Goal, data: DataSummary, evaluated: TaskScores | None) -> TaskSummary:
    """The scores are empty before the evaluate stage, and for a task with no rows to measure."""
    scores = evaluated.scores if evaluated else None
    return {
        "kind": goal.kind,
        "metric": goal.metric_name,
        "rows": (evaluated or data).rows.as_json(),
        "metrics": scores.metrics if scores else {},
        "intervals": scores.intervals if scores else {},
        "heads": evaluated.head_metrics if evaluated else {},
        "weights": evaluated.weights if evaluated else {},
        "baseline": scores.baseline.metrics if scores else {},
        "calibration_error": scores.reliability.error if scores and scores.reliability else None,
        "baseline_prediction": scores.baseline.prediction if scores else None,
    }
