"""What the full model and a student's cascade share: predicting any number of rows, a chunk at a time."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder, chunks_at_once
from embedpipe.evaluation.holdout import Predicted
from embedpipe.features.blocks import Sources
from embedpipe.model.evidence import LoadedEvidence
from embedpipe.model.manifest import SavedTask
from embedpipe.model.neighbours import Neighbours
from embedpipe.reporting import Advance, Reporter
from embedpipe.tables.extras import NO_EXTRAS, ExtraCells, check_readable
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.table import ROWS_PER_CHUNK
from embedpipe.threads import overlapped


@dataclass(frozen=True)
class PredictedRows:
    outputs: NDArray[np.float64]  # NaN for a row with no text
    is_truncated: NDArray[np.bool_]
    has_text: NDArray[np.bool_]
    vectors: Sources  # of the rows with a text, by encoder; empty unless every such row was encoded


class BasePredictor(ABC):
    """One task of a saved model, loaded. Any number of threads may use one at once."""

    def __init__(self, saved: SavedTask, evidence: LoadedEvidence, reporter: Reporter) -> None:
        self.saved = saved
        self.task = saved.task
        self.target = saved.task.target
        self.metric = self.target.metric(saved.task.metric)
        self.decision = saved.task.decision
        self.evidence = evidence
        self._reporter = reporter

    @property
    @abstractmethod
    def embedders(self) -> Mapping[str, CachedEmbedder]:
        """The encoders that it may run. The first use loads them."""

    @property
    def chunks_at_once(self) -> int:
        """The number of threads that should each work on a whole chunk."""
        return chunks_at_once(self.embedders.values())

    @abstractmethod
    def prepare(self, sides: Sequence[Sequence[str]], extras: ExtraCells) -> Any:
        """The steps before the encoders. They may run in a thread while `finish` works on other rows."""

    @abstractmethod
    def finish(self, pending: Any, advance: Advance = lambda rows: None) -> PredictedRows: ...

    @abstractmethod
    def novelty(self, predicted: PredictedRows) -> NDArray[np.float64]:
        """It is 0 for a row with no text, and for every row if the model has no detector."""

    def neighbours(self, reporter: Reporter) -> Neighbours | None:
        """An index of the training rows, if there can be one."""
        return None

    def predict(
        self,
        sides: Sequence[Sequence[str]],
        extras: ExtraCells = NO_EXTRAS,
        advance: Advance = lambda rows: None,
    ) -> NDArray[np.float64]:
        """The outputs of one row or more."""
        return np.vstack([chunk.outputs for chunk in self._predict_chunks(sides, extras, advance)])

    def predict_rows(self, rows: LabelledRows) -> Predicted:
        """Predict rows that were read from a file, with progress and warnings."""
        outputs = []
        novelty = []
        with self._reporter.progress(f"Scoring with {self.saved.folder}", len(rows)) as advance:
            for chunk in self._predict_chunks(rows.sides, rows.extra_cells, advance):
                outputs.append(chunk.outputs)
                novelty.append(self.novelty(chunk))
        check_readable(rows.extra_columns, rows.extras, rows.file, self._reporter)
        return Predicted(np.vstack(outputs), np.concatenate(novelty) if self.evidence.novelty else None)

    def _predict_chunks(
        self, sides: Sequence[Sequence[str]], extras: ExtraCells, advance: Advance
    ) -> Iterator[PredictedRows]:
        """Only the vectors of a few chunks are in memory at a time."""
        chunks = (slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(sides[0]), ROWS_PER_CHUNK))

        def prepare(rows: slice) -> Any:
            return self.prepare([side[rows] for side in sides], extras.take(range(len(sides[0]))[rows]))

        finish = partial(self.finish, advance=advance)
        return overlapped(prepare, finish, chunks, self.chunks_at_once)
