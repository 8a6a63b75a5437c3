"""Every file that one step writes and another reads. No other module spells their names.

A result is split into many small files, so that a change to one leaves the readers of the others cached. A
new label, for example, encodes no text again.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

from embedpipe.config import Kind
from embedpipe.encoder.checkpoint import EncoderSpec
from embedpipe.evaluation.cascade import StudentSummary
from embedpipe.evaluation.diagnosis import Diagnosis
from embedpipe.evaluation.evaluation import Evaluation, Intervals
from embedpipe.evaluation.findings import Audit
from embedpipe.evaluation.quoted_rows import QuotedRows
from embedpipe.evaluation.report.content import Importance, RowCounts, TrainingHistory
from embedpipe.evaluation.scores import Scores
from embedpipe.features.blocks import SPARSE, Sources, extra_vectors, middle_of
from embedpipe.heads.link import LabelScale, OutputShape
from embedpipe.pipeline import arrays
from embedpipe.pipeline.blend import Blend, FittedHead
from embedpipe.pipeline.files import File, Inputs, array_file, json_file, stored_file
from embedpipe.tables.corrections import Correction
from embedpipe.tables.extras import ExtraColumn
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.repeats import load_hashes, save_hashes
from embedpipe.targets import METRICS, TARGETS, Metric, Metrics, Target
from embedpipe.trust.escalation import StudentScores
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import NoveltyDetector

DESCRIPTION = json_file("description.json", str)  # any step may have one

# The names of inputs that are not one file of a result
WHOLE_RESULT = "result"
LANGUAGE_MODEL = "language model"
UNLABELLED_FILE = "unlabelled file"


class SplitFiles:
    """The files about one set of a task's rows."""

    def __init__(self, name: str) -> None:
        self.name = name
        # From prepare:
        self.texts = File(f"{name}-texts.parquet", arrays.save_texts, arrays.load_texts)
        self.labels = stored_file(f"{name}-labels.safetensors", arrays.Labels)
        self.extras = File(f"{name}-extras.safetensors", arrays.save_blocks, arrays.load_blocks)
        # Missing unless an extra column is text:
        self.extra_texts = File(f"{name}-extra-texts.parquet", arrays.save_texts, arrays.load_texts)
        self.rows = stored_file(f"{name}-rows.parquet", QuotedRows)
        self.distinct = array_file(f"{name}-distinct.npy")  # the index of one row of each set of near copies
        self.novelty_folds = array_file(f"{name}-novelty-folds.npy")
        # From later steps:
        self.vectors = array_file(f"{name}.npy", memory_mapped=True)  # sides, rows, width
        self.middle = array_file(f"{name}-middle.npy", memory_mapped=True)  # rows, width; optional
        self.extra_vectors = array_file(f"{name}-extra.npy", memory_mapped=True)  # of `extra_texts`
        self.embeddings = self.vectors, self.middle, self.extra_vectors
        self.lexical = File(f"{name}-lexical.safetensors", arrays.save_blocks, arrays.load_blocks)

    def load_sources(self, inputs: Inputs, sparse: Collection[str] = SPARSE) -> Sources:
        """The vectors and feature blocks among the inputs. Of the sparse blocks, only those named."""
        sources: dict[str, Any] = inputs.load_each(self.vectors)
        sources |= {middle_of(encoder): block for encoder, block in inputs.load_each(self.middle).items()}
        for encoder, vectors in inputs.load_each(self.extra_vectors).items():
            sources[extra_vectors(encoder)] = vectors
        for file in self.lexical, self.extras:
            if file in inputs:
                sources |= arrays.load_blocks(inputs.path(file), sparse)
        return sources


TRAIN = SplitFiles("train")
TUNING = SplitFiles("tuning")
VALID = SplitFiles("valid")
CALIBRATION = SplitFiles("calibration")  # the rows of `calibrate_on`
NONE = SplitFiles("none")  # the rows of the training file that have the none label
UNLABELLED = SplitFiles("unlabelled")  # texts with no label, if the task has few labels or none
SPLITS = TRAIN, TUNING, VALID, CALIBRATION, NONE


# From prepare


@dataclass(frozen=True)
class Goal:
    """What a task predicts, and the metric that it is tuned for."""

    kind: Kind
    classes: list[str]
    unseen: list[str]
    declared: list[str]
    positive: int
    metric_name: str
    scale: LabelScale

    @classmethod
    def of(cls, target: Target, metric: Metric) -> "Goal":
        return cls(
            target.kind,
            target.classes,
            target.unseen,
            target.declared,
            target.positive,
            metric.name,
            target.scale,
        )

    @property
    def target(self) -> Target:
        return TARGETS[self.kind](self.classes, self.unseen, self.declared, self.positive, self.scale)

    @property
    def metric(self) -> Metric:
        return METRICS[self.metric_name]


@dataclass(frozen=True)
class DataSummary:
    rows: RowCounts
    tuning_rows: int
    none_ratio: float  # of the training file's rows with the none label to its other rows
    rare_weight: float  # of an out-of-fold row of a rare class in the scores, where a validation row has 1
    train_class_rows: list[int]
    valid_class_rows: list[int]
    label_range: list[float] | None  # of a numeric label
    prior: list[float]
    has_picks: bool = False  # the training file is one that `label` keeps


GOAL = json_file("goal.json", Goal)  # without the validation set's unseen labels, which fit must not see
VALID_GOAL = json_file("valid-goal.json", Goal)
OUTPUT_SHAPE = json_file("output-shape.json", OutputShape)
SUMMARY = json_file("summary.json", DataSummary)
# The training rows are those of the file, then the names of the classes, and then any paraphrases.
FOLDS = array_file("folds.npy")  # for each training row, the fold that holds it out, or -1
AUDIT_FOLDS = array_file("audit-folds.npy")  # several folds, even where the heads have only the tuning rows
HELD_OUT_ROWS = stored_file("held-out-rows.safetensors", arrays.HeldOutRows)
REPRESENTATIVE_NONE_ROWS = array_file("representative-none-rows.npy")  # they may set thresholds
MEASURABLE_ROWS = stored_file("measurable-rows.parquet", QuotedRows)  # validation rows, then rare ones
CLUSTERS = array_file("clusters.npy")  # of those rows; near copies share a number
ROW_HASHES = File("seen.safetensors", save_hashes, load_hashes)
CALIBRATION_HASHES = File("calibration-hashes.safetensors", save_hashes, load_hashes)
LABEL_READER = json_file("labels.json", LabelReader)
EXTRA_COLUMNS = json_file("extras.json", list[ExtraColumn])
EXTRA_FEATURES = "extra-features.safetensors"  # missing if no extra column needs it
CORRECTIONS = json_file("corrections.json", list[Correction])
PARAPHRASES = "model-written.csv"

# From adapt, finetune, freeze and embed
ENCODER = "encoder"  # a checkpoint's folder
ENCODER_SPEC = json_file("spec.json", EncoderSpec)
WINDOWS = json_file("windows.json", int)
TRAINING_HISTORY = json_file("training/epochs.json", TrainingHistory)
TRAINING_STEPS = "training/steps.jsonl"

# From the fit stage
LEXICON = "lexicon.safetensors"
ORDER_MATTERS = json_file("symmetry.json", bool)
HEAD = stored_file("head", FittedHead)
BLEND = json_file("blend.json", Blend)
ROW_LOSSES = array_file("losses.npy")  # of the blend, for each training row; NaN where it was not held out
RARE_OUTPUTS = stored_file("rare-outputs.safetensors", arrays.RareOutputs)
OUT_OF_FOLD = stored_file("out-of-fold.npz", Evaluation)  # of the blend, without novelty
OUT_OF_FOLD_ROWS = array_file("out-of-fold-rows.npy")  # the training rows of that evaluation


# From evaluate. A task with no rows to measure has only the first of its files.


@dataclass(frozen=True)
class TaskScores:
    rows: RowCounts
    weights: dict[str, float]  # by head
    head_metrics: dict[str, Metrics]
    scores: Scores | None


TASK_SCORES = json_file("scores.json", TaskScores)
EVALUATION = stored_file("evaluation.npz", Evaluation)
MEASURED_ROWS = stored_file("measured-rows.parquet", QuotedRows)  # those of the evaluation
HEAD_OUTPUTS = File("head-outputs.safetensors", arrays.save_arrays, arrays.load_arrays)


# From the export stage


@dataclass(frozen=True)
class TaskDiagnosis:
    diagnosis: Diagnosis
    head_intervals: dict[str, Intervals]
    importances: list[Importance]


DIAGNOSIS = json_file("diagnosis.json", TaskDiagnosis)  # missing if the task was not measured
AUDIT = json_file("audit.json", Audit)
NOVELTY_DETECTOR = stored_file("novelty.safetensors", NoveltyDetector)  # missing if there are too few texts
NOVELTY_ENCODER = json_file("novelty-encoder.json", str)  # the one whose vectors the detector reads
HELD_OUT_SCORES = stored_file("held-out-scores.safetensors", HeldOutScores)  # they set the thresholds
VALIDATION_SCORES = stored_file("validation-scores.safetensors", HeldOutScores)  # they check them; optional
MODEL = "model"

# From the steps of a student, which also has its own detector
STUDENT_HELD_OUT = stored_file("held-out-scores.safetensors", StudentScores)
STUDENT_VALIDATION = stored_file("validation-scores.safetensors", StudentScores)
STUDENT = "the student"  # the scope of these files among the inputs of export; no encoder has such a name
TOKEN_VECTORS = "token-vectors"  # a folder
STUDENT_WEIGHTS = "student.safetensors"
DOUBTS = array_file("doubts.npy")  # of the held-out training rows
STUDENT_SUMMARY = json_file("student.json", StudentSummary)
