"""The full model of one task, loaded. Importing this module does not import torch."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import chain, compress
from threading import Lock

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder, Pending
from embedpipe.errors import InputError
from embedpipe.features.blocks import Sources, encoder_inputs, encoders_of, extra_vectors, middle_of
from embedpipe.features.lexicon import Lexicon
from embedpipe.model.base import BasePredictor, PredictedRows
from embedpipe.model.encoders import LazyEncoders
from embedpipe.model.ensemble import Ensemble
from embedpipe.model.evidence import LoadedEvidence
from embedpipe.model.extra_features import ExtraFeatures, ExtraTexts
from embedpipe.model.manifest import SavedTask, load_stored, read_manifest
from embedpipe.model.neighbours import Neighbours
from embedpipe.reporting import Advance, Reporter
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import ExtraCells


@dataclass(frozen=True)
class PendingRows:
    """Rows for which only the encoders and the heads still have to run."""

    has_text: NDArray[np.bool_]
    by_encoder: dict[str, Pending]
    ready_blocks: Sources
    extra_texts: ExtraTexts
    extra_by_encoder: dict[str, Pending]


class Predictor(BasePredictor):
    def __init__(self, saved: SavedTask, runtime: Runtime, fills_cache: bool = False) -> None:
        """By default it only reads the embedding cache. A nightly job that filled it would fill the disk."""
        folder, task = saved.folder, saved.task
        saved.manifest.verify(folder)
        super().__init__(saved, LoadedEvidence.load(saved), runtime.reporter)
        self._lexicon = load_stored(Lexicon.load, folder / task.lexicon) if task.lexicon else None
        self._extra_features = ExtraFeatures()
        if task.extra_features:
            self._extra_features = load_stored(ExtraFeatures.load, folder / task.extra_features)
        members = [*task.base_heads, *task.members]
        self._ensemble = Ensemble.load(members, self.target.link, task.calibrator, folder)
        self._is_joint = encoders_of(task.blocks)
        self._encoders = LazyEncoders(saved, self._is_joint, runtime, fills_cache)

        self._folder = folder.absolute()
        self._neighbours: Neighbours | None = None
        self._neighbours_lock = Lock()
        saved.check_not_replaced()

    @property
    def embedders(self) -> Mapping[str, CachedEmbedder]:
        return self._encoders.load()

    @property
    def encoded(self) -> int:
        """The number of texts that have gone through an encoder."""
        return sum(embedder.encoded for embedder in self._encoders.loaded.values())

    def prepare(self, sides: Sequence[Sequence[str]], extras: ExtraCells) -> PendingRows:
        has_text = np.array([all(texts) for texts in zip(*sides, strict=True)], np.bool_)
        if not has_text.any():
            return PendingRows(has_text, {}, {}, ExtraTexts([]), {})
        sides = [list(compress(side, has_text)) for side in sides]
        by_encoder = {
            name: embedder.prepare(list(chain(*encoder_inputs(sides, self._is_joint[name]))))
            for name, embedder in self.embedders.items()
        }
        blocks = self._lexicon.blocks(sides) if self._lexicon else {}
        extras = extras.take(np.flatnonzero(has_text).tolist())
        blocks |= self._extra_features.blocks(extras)
        extra_texts = ExtraTexts(extras.texts)
        extra_by_encoder = {
            name: embedder.prepare(extra_texts.filled)
            for name, embedder in self.embedders.items()
            if extra_vectors(name) in self.task.blocks
        }
        return PendingRows(has_text, by_encoder, blocks, extra_texts, extra_by_encoder)

    def finish(self, pending: PendingRows, advance: Advance = lambda rows: None) -> PredictedRows:
        has_text = pending.has_text
        rows = int(has_text.sum())
        texts = sum(len(chunk.entry_of_text) for chunk in pending.by_encoder.values())
        advance(len(has_text) - rows if texts else len(has_text))

        vectors = {}
        middle_blocks = {}
        is_truncated = np.zeros(len(has_text), np.bool_)
        for name, chunk in pending.by_encoder.items():
            embedder = self.embedders[name]
            entries = embedder.finish(chunk, lambda done: advance(done * rows / texts))
            vectors[name] = entries.vectors.reshape(-1, rows, embedder.width)
            if embedder.spec.middle:
                middle_blocks[middle_of(name)] = entries.middle
            is_truncated[has_text] |= entries.is_truncated.reshape(-1, rows).any(axis=0)
        blocks = dict(pending.ready_blocks)
        for name, chunk in pending.extra_by_encoder.items():
            entries = self.embedders[name].finish(chunk)
            blocks[extra_vectors(name)] = pending.extra_texts.by_row(entries.vectors)
            is_truncated[has_text] |= pending.extra_texts.by_row(entries.is_truncated).any(axis=1)

        outputs = np.full((len(has_text), self.target.output_shape.size), np.nan)
        if rows:
            outputs[has_text] = self._ensemble.predict({**vectors, **middle_blocks, **blocks})
        return PredictedRows(outputs, is_truncated, has_text, vectors)

    def novelty(self, predicted: PredictedRows) -> NDArray[np.float64]:
        novelty = np.zeros(len(predicted.has_text))
        check = self.evidence.novelty
        if check and predicted.vectors:
            outputs = predicted.outputs[predicted.has_text]
            novelty[predicted.has_text] = check.detector.novelty(predicted.vectors[check.encoder], outputs)
        return novelty

    def neighbours(self, reporter: Reporter) -> Neighbours | None:
        """An index of the training rows. Their vectors come from the cache, or are computed once."""
        with self._neighbours_lock:
            if not self._neighbours and self._is_joint:
                self._neighbours = self._index_training_rows(reporter)
            return self._neighbours

    def _index_training_rows(self, reporter: Reporter) -> Neighbours | None:
        path = self.saved.moved_to(self._folder).training_rows()
        if not path:
            if not self._folder.exists() or read_manifest(self._folder) != self.saved.manifest:
                raise InputError(f"{self.saved.folder} has changed since it was loaded. Load it again.")
            reporter.note("No review folder with its training rows is beside the model, so no rows are shown")
            return None
        examples = pq.read_table(path)
        if not len(examples):  # it was made from the names of its classes
            return None
        name, embedder = next(iter(self.embedders.items()))
        sides = [column.to_pylist() for column in examples.columns[2:]]
        texts = list(chain(*encoder_inputs(sides, self._is_joint[name])))
        with reporter.progress("Embedding the training rows", len(texts)) as advance:
            vectors = embedder.embed(texts, advance).vectors
        return Neighbours(examples, name, vectors.reshape(-1, len(examples), embedder.width))
