"""All that a report shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import date

from embedpipe.evaluation.breakdown import Breakdown
from embedpipe.evaluation.cascade import StudentSummary
from embedpipe.evaluation.comparison import Comparison
from embedpipe.evaluation.diagnosis import Diagnosis
from embedpipe.evaluation.evaluation import Intervals
from embedpipe.evaluation.findings import Audit
from embedpipe.evaluation.scores import Scores
from embedpipe.reporting import Notice
from embedpipe.targets import Metric, Metrics, Target

TEST_REPORT_MARK = "embedpipe test report"  # by this, `test` knows a page that it may replace


@dataclass(frozen=True)
class RowCounts:
    train: int
    valid: int
    skipped: int  # for lack of a text or a label
    seen: int = 0  # validation rows that were left out, because they repeat a training row
    out_of_fold: int = 0  # training rows of rare classes, which the scores count too
    model_written: int | None = None  # paraphrases; None if none were asked for
    calibration: int = 0  # rows of `calibrate_on`
    none: int = 0  # rows of the training file that have the none label
    names: int = 0  # examples that were made from the names and descriptions of the classes
    unlabelled: int = 0  # texts that a task with no label learnt from

    @property
    def measured(self) -> int:
        return self.valid + self.out_of_fold

    def as_json(self) -> dict[str, int]:
        """All but the first three counts appear only where they apply."""
        counts = {"train": self.train, "valid": self.valid, "skipped": self.skipped}
        optional = {
            "seen": self.seen,
            "out_of_fold": self.out_of_fold,
            "calibration": self.calibration,
            "none": self.none,
            "names": self.names,
            "unlabelled": self.unlabelled,
        }
        counts |= {name: count for name, count in optional.items() if count}
        if self.model_written is not None:
            counts["model_written"] = self.model_written
        return counts


@dataclass(frozen=True)
class Origin:
    """What a model was made from."""

    train: str
    valid: str
    calibrate_on: str
    columns: list[str]
    label: str
    encoders: list[str]
    is_on_all_rows: bool  # it was trained again after it was measured, on the validation rows too


@dataclass(frozen=True)
class HeadReport:
    name: str
    weight: float
    metrics: Metrics
    intervals: Intervals
    seconds: float  # to fit it
    bytes: int


@dataclass(frozen=True)
class Importance:
    block: str  # in words
    loss: float  # of the primary metric, when the block is shuffled


@dataclass(frozen=True)
class Measurement:
    """What the validation set showed."""

    scores: Scores
    diagnosis: Diagnosis
    heads: Sequence[HeadReport]
    importances: Sequence[Importance]  # the largest first


@dataclass(frozen=True)
class TaskReport:
    name: str
    origin: Origin
    target: Target
    metric: Metric
    rows: RowCounts
    rare_rows: int  # training rows of classes that are too rare for the validation set
    label_range: list[float] | None  # of a numeric label
    audit: Audit | None  # None for a task with no label
    measurement: Measurement | None
    student: StudentSummary | None = None


@dataclass(frozen=True)
class HeldOutEpoch:
    metric: str
    score: float
    loss: float


@dataclass(frozen=True)
class Epoch:
    epoch: int
    loss: float
    tuning: dict[str, HeldOutEpoch]  # by task, or by fold as `task.1` and so on


@dataclass(frozen=True)
class TrainingHistory:
    epochs: list[Epoch]
    best_epochs: list[int]


@dataclass(frozen=True)
class Report:
    tasks: Sequence[TaskReport]
    trainings: dict[str, TrainingHistory]  # by `stage.name`
    warnings: Sequence[Notice]
    pipeline: str
    trained_on: date


@dataclass(frozen=True)
class TestedModel:
    name: str
    target: Target
    metric: Metric
    scores: Scores
    diagnosis: Diagnosis
    breakdown: Breakdown
    out_of_scope_rows: int
    comparison: Comparison | None  # with the first model


@dataclass(frozen=True)
class TestReport:
    """What `test` found on one file."""

    file: str
    seen: int  # rows that were left out, because a model had trained on them
    by: str  # the column that the slices come from
    models: Sequence[TestedModel]
    warnings: Sequence[Notice]
    tested_on: date
