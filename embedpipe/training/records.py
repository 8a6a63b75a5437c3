"""What training records about its steps and epochs. These are plain dicts, which are stored as JSON."""

from collections.abc import Callable, Mapping
from typing import TypedDict


class TuningResult(TypedDict):
    """How one objective did on its tuning rows after an epoch."""

    metric: str  # the name of what `score` measures
    score: float  # higher is better
    loss: float  # the mean over the rows


class EpochRecord(TypedDict):
    """The results of one epoch. The keys of the inner dicts are the names of the objectives."""

    epoch: int  # from 1
    step: int  # the number of steps since training began
    rows: dict[str, int]  # the number of rows trained on
    loss: float  # the mean of `losses`
    losses: dict[str, float]  # the mean training loss
    tuning: dict[str, TuningResult]  # only for objectives that have tuning rows


# One entry of the step log. The keys include the objectives' names, as in "topic/loss".
StepMetrics = Mapping[str, float]
# Receives the number of a step, from 1, and its metrics.
StepLogger = Callable[[int, StepMetrics], None]


def epoch_metrics(record: EpochRecord) -> StepMetrics:
    """Flatten an epoch's record into an entry of the step log."""
    metrics: dict[str, float] = {"epoch": record["epoch"]}
    for name, rows in record["rows"].items():
        metrics[f"{name}/rows"] = rows
    for name, result in record["tuning"].items():
        metrics[f"{name}/tuning_loss"] = result["loss"]
        metrics[f"{name}/tuning_{result['metric']}"] = result["score"]
    return metrics


def describe_epoch(record: EpochRecord) -> str:
    """Return the line that is shown after an epoch."""
    line = f"  loss {record['loss']:.4f}"
    for name, result in record["tuning"].items():
        line += f", {name} tuning {result['metric']} {result['score']:.4f}"
    return line
