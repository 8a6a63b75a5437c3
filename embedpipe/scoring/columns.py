"""The columns that `score` adds to a file."""

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedpipe.errors import InputError, counted
from embedpipe.model.manifest import StoredTask
from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Code, Reporter
from embedpipe.scoring.processor import Columns, Values
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.numbers import is_number
from embedpipe.tables.table import Table, cells
from embedpipe.targets import Categorical, Decision, Target

Outputs = NDArray[np.float64]


def _has_our_last_column(table: Table) -> bool:
    """A person's own column may be named like one of ours, so its cells must look like ours too."""
    name = table.schema.names[-1]
    first_cells = [cell for chunk in islice(table.chunks(), 1) for cell in cells(chunk.columns[-1]) if cell]
    if name.startswith("needs_review"):
        return {cell.lower() for cell in first_cells} <= {"true", "false"}
    holds_numbers = re.fullmatch(r"(prediction|lower|upper)(_\d+)?|proba_.*", name)
    return not holds_numbers or all(map(is_number, first_cells))


SCORED = OutputKind(
    "score",
    r"\|prediction(?P<suffix>_\d+|)"
    r"(\|confidence(?P=suffix)((\|proba_[^|]*)+|(\|top_\d+(_proba)?(?P=suffix))+))?"
    r"(\|(prediction_set|lower|upper|needs_review|key_words|nearest_\d_(row|label|text|text_2|similarity))"
    r"(?P=suffix))*",
    _has_our_last_column,
)


@dataclass(frozen=True)
class ScoreOptions:
    """What to write besides the prediction."""

    top_k: int | None = None
    coverage: float | None = None
    target_accuracy: float | None = None
    explain: bool = False

    def check(self, task: StoredTask, place: str) -> None:
        for option, level in ("--coverage", self.coverage), ("--target-accuracy", self.target_accuracy):
            if level is not None and not 0 < level < 1:
                raise InputError(f"{option} {level:g} is not a share between 0 and 1. Write it like 0.9.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"--top-k {self.top_k} asks for no class. Give 1 or more.")
        for option, value in ("--top-k", self.top_k), ("--target-accuracy", self.target_accuracy):
            if value and not isinstance(task.target, Categorical):
                raise InputError(f"{place} predicts a number, so {option} does not apply. Leave it out.")
        if (self.coverage or self.target_accuracy or self.explain) and not task.evidence.held_out_scores:
            raise InputError(
                f"{place} is from an earlier embedpipe, and lacks what --coverage, --target-accuracy and "
                "--explain need. Train it again, with `embedpipe run` on its pipeline.toml."
            )


@dataclass(frozen=True)
class PredictionColumns:
    """Turns a model's outputs into columns."""

    target: Target
    decision: Decision
    top_k: int | None
    margin: float | None  # of the prediction sets or intervals
    confidence_threshold: float | None  # rows below it need review

    @classmethod
    def for_options(
        cls, options: ScoreOptions, predictor: Predictor, reporter: Reporter
    ) -> "PredictionColumns":
        margin = _margin(options.coverage, predictor, reporter) if options.coverage else None
        threshold = (
            _threshold(options.target_accuracy, predictor, reporter) if options.target_accuracy else None
        )
        return cls(predictor.target, predictor.decision, options.top_k, margin, threshold)

    def columns(self, outputs: Outputs) -> Columns:
        """A row of NaN, which had no text, gets empty cells."""
        predictions = self.target.decide(outputs, self.decision)
        if isinstance(self.target, Categorical):
            columns = self._class_columns(self.target, outputs, predictions)
        else:
            columns = self._number_columns(predictions)
        columns = blanked(columns, np.isnan(outputs[:, 0]))
        if self.confidence_threshold is not None:
            columns["needs_review"] = pa.array(self.needs_review(outputs))
        return columns

    def needs_review(self, outputs: Outputs) -> NDArray[np.bool_]:
        assert isinstance(self.target, Categorical) and self.confidence_threshold is not None
        is_unsure = self.target.confidence(outputs, self.decision) < self.confidence_threshold
        return is_unsure | np.isnan(outputs[:, 0])

    def _number_columns(self, predictions: NDArray[Any]) -> Columns:
        columns = {"prediction": predictions}
        if self.margin is not None:
            columns |= {"lower": predictions - self.margin, "upper": predictions + self.margin}
        return columns

    def _class_columns(self, target: Categorical, outputs: Outputs, predictions: NDArray[Any]) -> Columns:
        names = pa.array(target.classes, pa.string())

        def joined(indicators: NDArray[np.bool_]) -> pa.Array:
            return pa.array(
                ["|".join(compress(target.classes, row)) for row in indicators.tolist()], pa.string()
            )

        columns = {
            "prediction": names.take(predictions) if target.one_class_per_row else joined(predictions),
            "confidence": target.confidence(outputs, self.decision),
        }
        if self.top_k:
            ranked = np.argsort(-target.ranking_scores(outputs, self.decision), axis=1, kind="stable")
            for rank, indices in enumerate(ranked.T[: self.top_k], 1):
                columns[f"top_{rank}"] = names.take(indices)
                columns[f"top_{rank}_proba"] = outputs[np.arange(len(outputs)), indices]
        else:
            for name, probabilities in zip(target.classes, outputs.T, strict=True):
                columns[f"proba_{name}"] = probabilities
        if self.margin is not None:
            columns["prediction_set"] = joined(target.prediction_sets(outputs, predictions, self.margin))
        return columns


def _margin(coverage: float, predictor: Predictor, reporter: Reporter) -> float:
    scores = predictor.held_out_scores
    assert scores is not None
    margin = scores.margin(coverage)
    if math.isinf(margin):
        max_coverage = math.floor(1000 * scores.max_coverage) / 1000
        cause = (
            f"{predictor.saved.folder} has {counted(len(scores), 'held-out training row')}, which can "
            f"support a coverage of at most {max_coverage:g}. Ask for less, or add rows."
        )
        if not isinstance(predictor.target, Categorical):  # an infinite interval is of no use
            raise InputError(cause)
        reporter.warn(Code.UNREACHABLE, f"Every prediction set contains every label. {cause}")
    return margin


def _threshold(accuracy: float, predictor: Predictor, reporter: Reporter) -> float:
    scores = predictor.held_out_scores
    assert scores is not None
    threshold = scores.confidence_threshold(accuracy)
    if math.isinf(threshold):
        reporter.warn(
            Code.UNREACHABLE,
            f"An accuracy of {accuracy:g} cannot be reached, so every row needs review. Not even the most "
            f"confident of the {counted(len(scores), 'held-out training row')} of {predictor.saved.folder} "
            "reached it. Ask for less, or train on more rows.",
        )
    return threshold


def explanation_columns(values: Values, examples: pa.Table | None) -> Columns:
    columns = {"key_words": pa.array(values["key_words"].tolist(), pa.string())}
    if examples:
        columns |= _nearest_rows(values, examples)
    return blanked(columns, np.isnan(values["outputs"][:, 0]))


def _nearest_rows(values: Values, examples: pa.Table) -> Columns:
    columns = {}
    stored_names = examples.schema.names[1:]  # the label, and one or two texts
    for rank, (indices, cosines) in enumerate(zip(values["nearest"].T, values["cosines"].T, strict=True), 1):
        nearest = examples.take(indices)
        columns[f"nearest_{rank}_row"] = nearest["row"].combine_chunks()
        for name, stored in zip(("label", "text", "text_2"), stored_names, strict=False):
            columns[f"nearest_{rank}_{name}"] = nearest[stored].combine_chunks().cast(pa.string())
        columns[f"nearest_{rank}_similarity"] = pa.array(cosines)
    return columns


def blanked(columns: Mapping[str, pa.Array | NDArray[Any]], is_blank: NDArray[np.bool_]) -> Columns:
    if not is_blank.any():
        return {name: pa.array(column) for name, column in columns.items()}
    return {name: pc.if_else(pa.array(is_blank), None, column) for name, column in columns.items()}
