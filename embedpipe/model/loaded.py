"""A saved task in memory: its full model, its student, or both."""

from functools import lru_cache
from typing import TYPE_CHECKING

from embedpipe.model.base import BasePredictor
from embedpipe.model.cascade import Cascade, LoadedStudent
from embedpipe.model.manifest import SavedTask
from embedpipe.runtime import Runtime

if TYPE_CHECKING:
    from embedpipe.model.predictor import Predictor

_CASCADES_KEPT = 4


def load_predictor(saved: SavedTask, runtime: Runtime, escalated_share: float | None) -> BasePredictor:
    """Load only what is needed to send this share of the rows to the full model. None uses no student."""
    if escalated_share is None:
        return _load_full(saved, runtime)
    full = _load_full(saved, runtime) if escalated_share else None
    return Cascade(LoadedStudent.load(saved, full), full, escalated_share, runtime)


class LoadedTask:
    """All of a task, for a program in which each call may ask for another share.

    The student is read at once, because by its first use the folder may hold another model.
    """

    def __init__(self, saved: SavedTask, runtime: Runtime) -> None:
        self.saved = saved
        full = self._full = _load_full(saved, runtime)
        student = LoadedStudent.load(saved, full) if saved.task.student else None

        @lru_cache(_CASCADES_KEPT)
        def cascade(share: float) -> Cascade:
            assert student is not None  # `ScoreOptions.check` has refused a model without one
            return Cascade(student, full, share, runtime)

        self._cascade = cascade

    def predictor(self, escalated_share: float | None) -> BasePredictor:
        return self._full if escalated_share is None else self._cascade(escalated_share)


def _load_full(saved: SavedTask, runtime: Runtime) -> "Predictor":
    from embedpipe.model.predictor import Predictor  # it imports Numba, which a student alone never needs

    return Predictor(saved, runtime)
