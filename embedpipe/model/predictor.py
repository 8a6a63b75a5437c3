"""One task of a saved model, loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import PurePosixPath
from threading import Lock

import numpy as np
import pyarrow.parquet as pq
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder, Pending, chunks_at_once, stored_spec
from embedpipe.encoder.checkpoint import EncoderSpec
from embedpipe.encoder.versions import stored_checkpoint
from embedpipe.errors import InputError
from embedpipe.features.blocks import EXTRAS, Sources, encoder_inputs, encoders_of
from embedpipe.features.lexicon import Lexicon
from embedpipe.model.ensemble import Ensemble, load_stored
from embedpipe.model.manifest import SavedTask, read_manifest
from embedpipe.model.neighbours import Neighbours
from embedpipe.reporting import Advance, Reporter
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import Features
from embedpipe.tables.table import ROWS_PER_CHUNK
from embedpipe.threads import overlapped
from embedpipe.trust.drift import UsualTexts
from embedpipe.trust.record import TrackRecord


@dataclass(frozen=True)
class PendingRows:
    has_text: NDArray[np.bool_]
    by_encoder: dict[str, Pending]
    ready_blocks: Sources


@dataclass(frozen=True)
class Predicted:
    outputs: NDArray[np.float64]  # NaN for a row with no text
    cut: NDArray[np.bool_]
    has_text: NDArray[np.bool_]
    vectors: Sources  # of the rows with a text, by encoder


class Predictor:
    """Any number of threads may use one at once."""

    def __init__(self, saved: SavedTask, runtime: Runtime, fills_cache: bool = False) -> None:
        """A nightly job that filled the cache would fill the disk."""
        folder, manifest, stored = saved.folder, saved.manifest, saved.task
        manifest.verify(folder)
        self.saved, self.task, self._folder, self._lock = saved, stored, folder.absolute(), Lock()
        self._neighbours: Neighbours | None = None
        if stored.evidence.record:
            self.track_record = load_stored(TrackRecord.load, folder / stored.evidence.record)
        self.usual_texts = {
            encoder: load_stored(UsualTexts.load, folder / path)
            for encoder, path in stored.evidence.usual.items()
        }
        self._ensemble = Ensemble.load([*stored.feeders, *stored.members], stored.calibrator, folder)
        self._lexicon = load_stored(Lexicon.load, folder / stored.lexicon) if stored.lexicon else None
        self._outputs = len(stored.classes) or 1
        self._is_joint = encoders_of([block for member in self._ensemble.members for block in member.blocks])
        self.embedders = {name: _load_embedder(saved, name, runtime, fills_cache) for name in self._is_joint}
        is_pair = stored.columns.is_pair
        self._sides = {name: 2 if is_pair and not joint else 1 for name, joint in self._is_joint.items()}
        if read_manifest(folder) != manifest:  # or heads of one model could meet the encoder of another
            raise InputError(f"{folder} was replaced while it was loading. Run the command again.")

    def prepare(self, sides: Sequence[Sequence[str]], extras: Features | None) -> PendingRows:
        has_text = np.array([all(texts) for texts in zip(*sides, strict=True)], np.bool_)
        sides = [list(compress(side, has_text)) for side in sides]
        by_encoder = {
            name: embedder.prepare(list(chain(*encoder_inputs(sides, self._is_joint[name]))))
            for name, embedder in self.embedders.items()
        }
        blocks = self._lexicon.blocks(sides) if self._lexicon else {}
        if extras is not None:
            blocks[EXTRAS] = extras[has_text]
        return PendingRows(has_text, by_encoder, blocks)

    def finish(self, pending: PendingRows, advance: Advance = lambda rows: None) -> Predicted:
        has_text, texts_per_row = pending.has_text, sum(self._sides.values())
        advance(int((~has_text).sum()) if self.embedders else len(has_text))
        vectors, cut = {}, np.zeros(len(has_text), np.bool_)
        for name, embedder in self.embedders.items():
            entries = embedder.finish(pending.by_encoder[name], lambda texts: advance(texts / texts_per_row))
            vectors[name] = entries.vectors.reshape(self._sides[name], has_text.sum(), embedder.width)
            cut[has_text] |= entries.cut.reshape(self._sides[name], has_text.sum()).any(axis=0)
        outputs = np.full((len(has_text), self._outputs), np.nan)
        if has_text.any():
            outputs[has_text] = self._ensemble.predict({**vectors, **pending.ready_blocks})
        return Predicted(outputs, cut, has_text, vectors)

    def predict(
        self,
        sides: Sequence[Sequence[str]],
        extras: Features | None = None,
        advance: Advance = lambda rows: None,
    ) -> NDArray[np.float64]:
        """The outputs of one row or more, with the vectors of only a few in memory."""
        chunks = (slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(sides[0]), ROWS_PER_CHUNK))

        def prepare(rows: slice) -> PendingRows:
            return self.prepare([side[rows] for side in sides], None if extras is None else extras[rows])

        def finish(pending: PendingRows) -> NDArray[np.float64]:
            return self.finish(pending, advance).outputs

        return np.vstack(list(overlapped(prepare, finish, chunks, chunks_at_once(self.embedders.values()))))

    def neighbours(self, reporter: Reporter) -> Neighbours | None:
        """The training rows' vectors come from the cache, or are made again, once."""
        with self._lock:
            if self._neighbours or not self.embedders:
                return self._neighbours
            if not (path := self.saved.moved_to(self._folder).training_rows()):
                if not self._folder.exists() or read_manifest(self._folder) != self.saved.manifest:
                    raise InputError(f"{self.saved.folder} has changed since it was loaded. Load it again.")
                reporter.note(
                    "No review folder with its training rows is beside the model, so no rows are shown"
                )
                return None
            examples = pq.read_table(path)
            name, embedder = next(iter(self.embedders.items()))
            sides = [column.to_pylist() for column in examples.columns[2:]]
            texts = list(chain(*encoder_inputs(sides, self._is_joint[name])))
            with reporter.progress("Embedding the training rows", len(texts)) as advance:
                vectors = embedder.embed(texts, advance).vectors
            self._neighbours = Neighbours(examples, name, vectors.reshape(-1, len(examples), embedder.width))
            return self._neighbours


def _load_embedder(saved: SavedTask, name: str, runtime: Runtime, fills_cache: bool) -> CachedEmbedder:
    stored, files = saved.manifest.encoders[name], saved.manifest.files
    digests = {
        str(path.relative_to(stored.path)): files[str(path)]
        for path in map(PurePosixPath, files)
        if path.is_relative_to(stored.path)
    }
    windows = saved.task.windows.get(name, 1)
    spec = EncoderSpec(stored.pooling, stored.max_length, stored.prefix, stored.precision, windows)
    checkpoint = stored_checkpoint(saved.folder / stored.path, stored.engine)
    return CachedEmbedder(
        stored.source, checkpoint, digests, stored_spec(spec, runtime), runtime, fills_cache
    )
