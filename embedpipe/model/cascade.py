"""A student that answers the rows that it is sure of, and sends the others on to the full model."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import TYPE_CHECKING, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder
from embedpipe.features.terms import MAX_CHARACTERS
from embedpipe.features.token_vectors import TokenVectors
from embedpipe.model.base import BasePredictor, PredictedRows
from embedpipe.model.evidence import LoadedEvidence
from embedpipe.model.manifest import SavedTask, load_stored
from embedpipe.model.student import Student, StudentWeights
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import ExtraCells
from embedpipe.targets import Categorical
from embedpipe.trust.drift import DriftTest
from embedpipe.trust.escalation import StudentScores, doubt_threshold, doubts_of
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import NoveltyDetector, Scores

if TYPE_CHECKING:  # it imports Numba, which a student alone never needs
    from embedpipe.model.predictor import PendingRows, Predictor

_MAX_THREADS = 4  # of a student alone; more would only wait for the GIL


@dataclass(frozen=True)
class LoadedStudent:
    """A task's student with its evidence, and the full model's evidence on the same rows."""

    saved: SavedTask
    student: Student
    detector: NoveltyDetector | None
    doubts: Scores
    held_out: StudentScores
    validation: StudentScores | None
    full_evidence: LoadedEvidence

    @classmethod
    def load(cls, saved: SavedTask, full: "Predictor | None") -> Self:
        """If the full model is loaded, it has verified the files, and read its own evidence."""
        folder, stored = saved.folder, saved.task.student
        assert stored is not None
        if full is None:
            saved.manifest.verify(folder, with_encoders=False)
        token_vectors = load_stored(TokenVectors.load, folder / stored.token_vectors)
        weights = load_stored(StudentWeights.load, folder / stored.weights)
        detector = load_stored(NoveltyDetector.load, folder / stored.novelty) if stored.novelty else None
        validation = None
        if stored.validation_scores:
            validation = load_stored(StudentScores.load, folder / stored.validation_scores)
        loaded = cls(
            saved=saved,
            student=Student(token_vectors, weights, saved.task.target.link),
            detector=detector,
            doubts=load_stored(np.load, folder / stored.doubts),
            held_out=load_stored(StudentScores.load, folder / stored.held_out_scores),
            validation=validation,
            full_evidence=full.evidence if full else LoadedEvidence.load(saved),
        )
        saved.check_not_replaced()
        return loaded


@dataclass(frozen=True)
class CascadeRows(PredictedRows):
    novelty: Scores  # by the detector of whichever model answered
    is_escalated: NDArray[np.bool_]


@dataclass(frozen=True)
class _Pending:
    rows: CascadeRows  # as the student alone sees them
    escalated: "PendingRows | None"


class Cascade(BasePredictor):
    """Its evidence is that of whichever model would answer each held-out row, so promises still hold."""

    def __init__(
        self, loaded: LoadedStudent, full: "Predictor | None", share: float, runtime: Runtime
    ) -> None:
        """`share` is that of the rows to send on. `full` is needed only if it is above 0."""
        self._loaded = loaded
        self._threads = runtime.threads
        self._full = full if share else None
        self._threshold = doubt_threshold(loaded.doubts, share)

        evidence = loaded.full_evidence
        assert evidence.held_out is not None
        held_out = self._joined(evidence.held_out, loaded.held_out)
        self._joined_novelty = np.sort(held_out.novelty[held_out.is_in_scope])
        self._full_novelty = np.append(np.sort(evidence.held_out.novelty[held_out.is_in_scope]), 1)
        self._has_novelty = bool(evidence.novelty and loaded.detector)
        held_out = replace(held_out, novelty=self._rank(held_out.novelty))
        validation = None
        if evidence.validation and loaded.validation:
            validation = self._joined(evidence.validation, loaded.validation)
            validation = replace(validation, novelty=self._rank(validation.novelty))
        check = None
        if evidence.novelty and self._has_novelty:
            outputs = loaded.saved.task.target.output_shape.size
            check = replace(evidence.novelty, drift_test=DriftTest.of(held_out, outputs))
        super().__init__(loaded.saved, LoadedEvidence(held_out, validation, check), runtime.reporter)

    def _joined(self, full: HeldOutScores, student: StudentScores) -> HeldOutScores:
        return full.where(student.doubts > self._threshold, student)

    def _rank(self, novelty: Scores) -> Scores:
        """Each detector ranks among all ordinary rows, but sees only some. This ranks their mix again."""
        if not self._has_novelty:
            return np.zeros(len(novelty))
        return self._full_novelty[np.searchsorted(self._joined_novelty, novelty)]

    @property
    def embedders(self) -> Mapping[str, CachedEmbedder]:
        return self._full.embedders if self._full else {}

    @property
    def chunks_at_once(self) -> int:
        return self._full.chunks_at_once if self._full else min(self._threads, _MAX_THREADS)

    def prepare(self, sides: Sequence[Sequence[str]], extras: ExtraCells) -> _Pending:
        (texts,) = sides
        lengths = np.fromiter(map(len, texts), np.int64, len(texts))
        has_text = lengths > 0
        outputs = np.full((len(texts), self.target.output_shape.size), np.nan)
        novelty = np.zeros(len(texts))
        is_escalated = np.zeros(len(texts), np.bool_)
        if has_text.any():
            assert isinstance(self.target, Categorical)
            answers, vectors = self._loaded.student.predict(list(filter(None, texts)))
            outputs[has_text] = answers
            if self._loaded.detector:
                novelty[has_text] = self._loaded.detector.novelty(vectors, answers)
            if self._full:
                margins = self.target.decision_margin(answers, self.decision)
                is_escalated[has_text] = doubts_of(margins, novelty[has_text]) > self._threshold
        rows = CascadeRows(outputs, lengths > MAX_CHARACTERS, has_text, {}, novelty, is_escalated)
        if not (self._full and is_escalated.any()):
            return _Pending(rows, None)
        escalated_extras = extras.take(np.flatnonzero(is_escalated).tolist())
        return _Pending(rows, self._full.prepare([list(compress(texts, is_escalated))], escalated_extras))

    def finish(self, pending: _Pending, advance: Advance = lambda rows: None) -> CascadeRows:
        rows = pending.rows
        advance(int(np.count_nonzero(~rows.is_escalated)))
        if self._full and pending.escalated:
            full = self._full.finish(pending.escalated, advance)
            rows.outputs[rows.is_escalated] = full.outputs
            rows.is_truncated[rows.is_escalated] = full.is_truncated
            rows.novelty[rows.is_escalated] = self._full.novelty(full)
        return rows

    def novelty(self, predicted: PredictedRows) -> Scores:
        assert isinstance(predicted, CascadeRows)
        return np.where(predicted.has_text, self._rank(predicted.novelty), 0)
