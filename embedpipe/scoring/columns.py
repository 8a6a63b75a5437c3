"""The columns that `score` adds to a file."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import compress, islice
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from embedpipe.scoring.processor import Columns, Values
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.numbers import is_number
from embedpipe.tables.table import Table, cells
from embedpipe.targets import Categorical, Decision, Target
from embedpipe.targets.regression import Regression
from embedpipe.trust.held_out import ReviewRule
from embedpipe.trust.novelty import Scores

Outputs = NDArray[np.float64]


def _has_our_last_column(table: Table) -> bool:
    """A person's own column may be named like one of ours, so its cells must look like ours too."""
    name = table.schema.names[-1]
    first_cells = [cell for chunk in islice(table.chunks(), 1) for cell in cells(chunk.columns[-1]) if cell]
    if name.startswith(("needs_review", "out_of_scope")):
        return {cell.lower() for cell in first_cells} <= {"true", "false"}
    holds_numbers = re.fullmatch(r"(prediction|lower|upper|novelty)(_\d+)?|proba_.*", name)
    return not holds_numbers or all(map(is_number, first_cells))


SCORED = OutputKind(
    "score",
    r"\|prediction(?P<suffix>_\d+|)"
    r"(\|confidence(?P=suffix)((\|proba_[^|]*)+|(\|top_\d+(_proba)?(?P=suffix))+))?"
    r"(\|(prediction_set|lower|upper|novelty|out_of_scope|needs_review|key_words"
    r"|nearest_\d_(row|label|text|text_2|similarity))(?P=suffix))*",
    _has_our_last_column,
)


@dataclass(frozen=True)
class PredictionColumns:
    """Turns a model's outputs into columns."""

    target: Target
    decision: Decision
    top_k: int | None
    margin: float | None  # of the prediction sets or intervals
    scope: float | None
    review: ReviewRule | None

    def columns(self, outputs: Outputs, novelty: Scores) -> Columns:
        """A row of NaN, which had no text, gets empty cells."""
        predictions = self.target.decide(outputs, self.decision)
        if isinstance(self.target, Categorical):
            columns = self._class_columns(self.target, outputs, predictions)
        else:
            columns = self._number_columns(predictions)
        if self.scope:
            columns |= {"novelty": novelty, "out_of_scope": novelty > self.scope}
        columns = blanked(columns, np.isnan(outputs[:, 0]))
        if self.review:
            columns["needs_review"] = pa.array(self._needs_review(outputs, novelty))
        return columns

    def counts(self, outputs: Outputs, novelty: Scores) -> dict[str, int]:
        """The number of rows that each flag marks, and of those with no text."""
        flags = {}
        if self.review:
            flags["needs_review"] = self._needs_review(outputs, novelty)
        if self.scope:
            flags["out_of_scope"] = novelty > self.scope
        flags["empty"] = np.isnan(outputs[:, 0])
        return {name: int(is_marked.sum()) for name, is_marked in flags.items()}

    def _needs_review(self, outputs: Outputs, novelty: Scores) -> NDArray[np.bool_]:
        assert isinstance(self.target, Categorical) and self.review
        is_automated = self.review.is_automated(self.target.confidence(outputs, self.decision), novelty)
        return ~is_automated | np.isnan(outputs[:, 0])

    def _number_columns(self, predictions: NDArray[Any]) -> Columns:
        columns = {"prediction": predictions}
        if self.margin is not None:
            assert isinstance(self.target, Regression)
            columns["lower"], columns["upper"] = self.target.interval(predictions, self.margin)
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
            ranked = _largest(target.ranking_scores(outputs, self.decision), self.top_k)
            for rank, indices in enumerate(ranked, 1):
                columns[f"top_{rank}"] = names.take(indices)
                columns[f"top_{rank}_proba"] = outputs[np.arange(len(outputs)), indices]
        else:
            for name, probabilities in zip(target.classes, np.ascontiguousarray(outputs.T), strict=True):
                columns[f"proba_{name}"] = probabilities
        if self.margin is not None:
            columns["prediction_set"] = joined(target.prediction_sets(outputs, predictions, self.margin))
        return columns


def _largest(scores: Outputs, count: int) -> Iterator[NDArray[np.int64]]:
    """Yield the column of each row's largest score, then of the next. For a few, this beats sorting."""
    remaining = scores.copy()
    for _ in range(min(count, scores.shape[1])):
        columns = remaining.argmax(axis=1)
        remaining[np.arange(len(scores)), columns] = -np.inf
        yield columns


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
