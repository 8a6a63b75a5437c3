"""A pair model's score of how well two texts match."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import InputError
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.tables.labels import YES, label_key

_MATCH, _TEXTS_TRIED = {*YES, "match", "duplicate", "same"}, 50


def check_can_rerank(saved: SavedTask) -> None:
    if not saved.task.columns.is_pair:
        raise InputError(f"{saved.place} reads single texts. For --model, train one with --pair.")
    if saved.task.kind == "multilabel" or saved.extra_columns:
        cause = "reads --extra columns" if saved.extra_columns else "gives several labels"
        raise InputError(
            f"{saved.place} {cause}. For --model, train one on pairs alone, with one label each."
        )


class Reranker:
    """A number's prediction, or the probability of the class that means a match."""

    def __init__(self, saved: SavedTask, runtime: Runtime) -> None:
        # A text is in many pairs, and is to be encoded once.
        self._predictor, self._reporter, self._output = Predictor(saved, runtime, True), runtime.reporter, 0

    @property
    def encoded(self) -> int:
        return sum(embedder.encoded for embedder in self._predictor.embedders.values())

    def settle(self, texts: Sequence[str]) -> None:
        """Where no class is named like a yes, it is the one that a text gets beside itself."""
        if not (classes := self._predictor.task.classes):
            return
        named = [place for place, name in enumerate(classes) if label_key(name) in _MATCH]
        if len(classes) == 2 and len(named) == 1:
            self._output = named[0]
        else:
            some = texts[:: len(texts) // _TEXTS_TRIED + 1]
            self._output = int(self._predictor.predict([some, some]).mean(axis=0).argmax())
        self._reporter.note(f"A pair's score is the model's probability of {classes[self._output]!r}")

    def __call__(self, lefts: Sequence[str], rights: Sequence[str], advance: Advance) -> NDArray[np.float64]:
        return (
            self._predictor.predict([lefts, rights], None, advance)[:, self._output] if lefts else np.empty(0)
        )
