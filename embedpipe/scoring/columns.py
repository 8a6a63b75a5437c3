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
from embedpipe.scoring.work import Columns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.numbers import is_number
from embedpipe.tables.table import Table, cells
from embedpipe.trust.record import prediction_sets


def _ends_as_we_write(table: Table) -> bool:
    """A person's own column may be named like one of ours. A lone `prediction` of ours holds numbers."""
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
    _ends_as_we_write,
)


@dataclass(frozen=True)
class ScoreOptions:
    """What is wanted beside the prediction."""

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
            if value and not task.classes:
                raise InputError(f"{place} predicts a number, so it has no {option}. Leave it out.")
        if (self.coverage or self.target_accuracy or self.explain) and not task.evidence.record:
            raise InputError(
                f"{place} is from an earlier embedpipe, and lacks what --coverage, --target-accuracy and "
                "--explain need. Train it again, with `embedpipe run` on its pipeline.toml."
            )


@dataclass(frozen=True)
class Predictions:
    task: StoredTask
    top_k: int | None
    margin: float | None  # of sets and intervals
    least_confidence: float | None  # of the rows that need no review

    @classmethod
    def plan(cls, asked: ScoreOptions, predictor: Predictor, reporter: Reporter) -> "Predictions":
        task, folder, margin, least = predictor.task, predictor.saved.folder, None, None
        if asked.coverage or asked.target_accuracy:
            record = predictor.track_record
            rows = counted(len(record.misses), "held-out training row")
            if asked.coverage and math.isinf(margin := record.margin(asked.coverage)):
                cause = (
                    f"{folder} has {rows}, which can vouch for a coverage of at most "
                    f"{math.floor(1000 * record.most_coverage) / 1000:g}. Ask for less, or add rows."
                )
                if not task.classes:
                    raise InputError(cause)
                reporter.warn(Code.UNREACHABLE, f"Every set holds every label. {cause}")
            if asked.target_accuracy and math.isinf(least := record.least_confidence(asked.target_accuracy)):
                reporter.warn(
                    Code.UNREACHABLE,
                    f"An accuracy of {asked.target_accuracy:g} cannot be reached: of its {rows}, not even "
                    f"those that {folder} was surest of showed it. So every row needs review. Ask for less, "
                    "or train on more rows.",
                )
        return cls(task, asked.top_k, margin, least)

    def columns(self, outputs: NDArray[np.float64]) -> Columns:
        """A row of NaN, which had no text, gets empty cells."""
        columns = self._of_classes(outputs) if self.task.classes else self._of_numbers(outputs[:, 0])
        columns = blanked(columns, np.isnan(outputs[:, 0]))
        if self.least_confidence is not None:
            columns["needs_review"] = pa.array(self.need_review(outputs))
        return columns

    def need_review(self, outputs: NDArray[np.float64]) -> NDArray[np.bool_]:
        return (self.task.decision.confidence(outputs) < (self.least_confidence or 0)) | np.isnan(
            outputs[:, 0]
        )

    def _of_numbers(self, values: NDArray[np.float64]) -> dict[str, Any]:
        margin = self.margin
        return {"prediction": values} | (
            {} if margin is None else {"lower": values - margin, "upper": values + margin}
        )

    def _of_classes(self, outputs: NDArray[np.float64]) -> dict[str, Any]:
        decision, names = self.task.decision, pa.array(self.task.classes, pa.string())
        chosen = decision.decide(outputs)
        columns = {
            "prediction": names.take(chosen) if chosen.ndim == 1 else self._joined(chosen),
            "confidence": decision.confidence(outputs),
        }
        if self.top_k:
            ranked = np.argsort(-decision.merits(outputs), axis=1, kind="stable")[:, : self.top_k]
            for rank, places in enumerate(ranked.T, 1):
                columns[f"top_{rank}"] = names.take(places)
                columns[f"top_{rank}_proba"] = outputs[np.arange(len(outputs)), places]
        else:
            columns |= {
                f"proba_{label}": each for label, each in zip(self.task.classes, outputs.T, strict=True)
            }
        if self.margin is not None:
            columns["prediction_set"] = self._joined(prediction_sets(outputs, chosen, self.margin))
        return columns

    def _joined(self, flags: NDArray[np.bool_]) -> pa.Array:
        return pa.array(["|".join(compress(self.task.classes, row)) for row in flags.tolist()], pa.string())


def explanations(values: Mapping[str, NDArray[Any]], examples: pa.Table | None) -> Columns:
    columns = {"key_words": pa.array(values["key_words"].tolist(), pa.string())}
    if examples:
        columns |= _nearest_rows(values, examples)
    return blanked(columns, np.isnan(values["outputs"][:, 0]))


def _nearest_rows(values: Mapping[str, NDArray[Any]], examples: pa.Table) -> Columns:
    columns, sides = {}, examples.schema.names[2:]
    for rank, (places, cosines) in enumerate(zip(values["nearest"].T, values["cosines"].T, strict=True), 1):
        found = examples.take(places)
        columns[f"nearest_{rank}_row"] = found["row"].combine_chunks()
        for name, stored in zip(("label", "text", "text_2"), ("label", *sides), strict=False):
            columns[f"nearest_{rank}_{name}"] = found[stored].combine_chunks().cast(pa.string())
        columns[f"nearest_{rank}_similarity"] = pa.array(cosines)
    return columns


def blanked(columns: Mapping[str, Any], is_blank: NDArray[np.bool_]) -> Columns:
    if not is_blank.any():
        return {name: pa.array(column) for name, column in columns.items()}
    return {name: pc.if_else(pa.array(is_blank), None, column) for name, column in columns.items()}
