"""A pair model's score of how well two records match."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from embedpipe.errors import InputError
from embedpipe.matching.columns import ModelInput
from embedpipe.matching.corpus import Corpus, Indices
from embedpipe.model.manifest import SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import ExtraCells, check_readable
from embedpipe.tables.labels import YES, label_key
from embedpipe.tables.table import Conventions
from embedpipe.targets import Categorical

MATCH_NAMES = {*YES, "match", "duplicate", "same"}
_RECORDS_TRIED = 50
_MIN_PROBABILITY = 1e-4


def check_can_rerank(saved: SavedTask) -> None:
    if not saved.task.columns.is_pair:
        raise InputError(f"{saved.place} reads single texts. For --model, train one with --pair.")
    if saved.task.target.link == "sigmoid":
        raise InputError(f"{saved.place} gives several labels. For --model, train one with one label a pair.")


class Reranker:
    """The score is the predicted number, or the probability of the class that means a match."""

    def __init__(
        self,
        saved: SavedTask,
        corpora: tuple[Corpus, Corpus],
        inputs: Sequence[ModelInput],
        conventions: Conventions,
        runtime: Runtime,
    ) -> None:
        self._predictor = Predictor(saved, runtime, fills_cache=True)  # a text is in many pairs
        self._reporter = runtime.reporter
        self._corpora = corpora
        self._inputs = inputs
        self._columns = []
        for extra, (side, name) in zip(saved.task.extras, inputs, strict=True):
            table, cells = corpora[side].table, corpora[side].cells[name]
            column = extra.model_copy(update={"name": name}).for_table(table, cells, conventions)
            check_readable([column], [cells], table.name, runtime.reporter)
            self._columns.append(column)
        self._output = 0
        self._score_range: tuple[float, float] | None = None  # of a regression, on the candidates

    @property
    def encoded(self) -> int:
        return self._predictor.encoded

    def choose_match_class(self) -> None:
        """Find the class that means a match: by its name, or else as the one that a text gets with itself."""
        target = self._predictor.target
        if not isinstance(target, Categorical):
            return
        named = [index for index, name in enumerate(target.classes) if label_key(name) in MATCH_NAMES]
        if len(target.classes) == 2 and len(named) == 1:
            self._output = named[0]
        else:
            texts = self._corpora[0].texts
            sample = texts[:: len(texts) // _RECORDS_TRIED + 1]
            gaps = ExtraCells(self._columns, [[""] * len(sample)] * len(self._columns))
            self._output = int(self._predictor.predict([sample, sample], gaps).mean(axis=0).argmax())
        self._reporter.note(f"The model's class {target.classes[self._output]!r} means a match")

    def __call__(
        self, lefts: Indices, rights: Indices, advance: Advance = lambda pairs: None
    ) -> NDArray[np.float64]:
        """Return the score of each pair of records, or NaN if either has no text."""
        if not len(lefts):
            return np.empty(0)
        records = lefts, rights
        texts = [corpus.texts_of(side) for corpus, side in zip(self._corpora, records, strict=True)]
        cells = [self._corpora[side].cells_of(name, records[side]) for side, name in self._inputs]
        return self._predictor.predict(texts, ExtraCells(self._columns, cells), advance)[:, self._output]

    def log_odds(self, scores: NDArray[np.float64]) -> NDArray[np.float64]:
        """A predicted number counts as a probability by its place between the lowest and the highest."""
        if not isinstance(self._predictor.target, Categorical):
            if not self._score_range:
                known = scores[~np.isnan(scores)]
                self._score_range = (known.min(), known.max()) if len(known) else (0, 1)
            lowest, highest = self._score_range
            scores = (scores - lowest) / (highest - lowest or 1)
        return logit(scores.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY))
