"""One task of a saved model, loaded."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, compress
from pathlib import Path, PurePosixPath

import numpy as np
from numpy.typing import NDArray

from embedpipe.embedding import Embedder, Pending
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.errors import InputError
from embedpipe.features.blocks import EXTRAS, Sources, encoder_inputs, encoders_of
from embedpipe.features.lexicon import Lexicon
from embedpipe.model.ensemble import Ensemble, load_stored
from embedpipe.model.manifest import Manifest, read_manifest
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.tables.extras import ExtraReader
from embedpipe.tables.table import ROWS_PER_CHUNK
from embedpipe.threads import prefetch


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
    def __init__(self, folder: Path, manifest: Manifest, task: str, runtime: Runtime) -> None:
        manifest.verify(folder)
        self.folder, self.task = folder, (stored := manifest.tasks[task])
        self._ensemble = Ensemble.load([*stored.feeders, *stored.members], stored.calibrator, folder)
        self._lexicon = load_stored(Lexicon.load, folder / stored.lexicon) if stored.lexicon else None
        self.extras, self._outputs = ExtraReader(stored.extras), len(stored.classes) or 1
        self._is_joint = encoders_of([block for member in self._ensemble.members for block in member.blocks])
        self.embedders = {
            name: _load_embedder(folder, manifest, name, stored.windows.get(name, 1), runtime)
            for name in self._is_joint
        }
        is_pair = stored.columns.is_pair
        self._sides = {name: 2 if is_pair and not joint else 1 for name, joint in self._is_joint.items()}
        if read_manifest(folder) != manifest:  # or heads of one model could meet the encoder of another
            raise InputError(f"{folder} was replaced while it was loading. Run the command again.")

    def prepare(self, sides: Sequence[Sequence[str]], extras: Sequence[Sequence[str]] = ()) -> PendingRows:
        has_text = np.array([all(texts) for texts in zip(*sides, strict=True)], np.bool_)
        sides = [list(compress(side, has_text)) for side in sides]
        by_encoder = {
            name: embedder.prepare(list(chain(*encoder_inputs(sides, self._is_joint[name]))))
            for name, embedder in self.embedders.items()
        }
        blocks = self._lexicon.blocks(sides) if self._lexicon else {}
        if extras:
            blocks[EXTRAS] = self.extras(extras)[has_text]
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
        extras: Sequence[Sequence[str]],
        advance: Advance = lambda rows: None,
    ) -> NDArray[np.float64]:
        """The outputs of one row or more, with the vectors of only a few in memory."""
        chunks = (slice(start, start + ROWS_PER_CHUNK) for start in range(0, len(sides[0]), ROWS_PER_CHUNK))
        pending = (
            self.prepare(*([cells[rows] for cells in some] for some in (sides, extras))) for rows in chunks
        )
        return np.vstack([self.finish(each, advance).outputs for each in prefetch(pending)])

    def vectors(self, encoder: str, sides: Sequence[Sequence[str]], advance: Advance) -> NDArray[np.float32]:
        """As (sides, rows, width)."""
        embedder = self.embedders[encoder]
        texts = list(chain(*encoder_inputs(sides, self._is_joint[encoder])))
        parts = embedder.embed(texts, lambda done: advance(done / self._sides[encoder]))
        return np.vstack([part.vectors for part in parts]).reshape(-1, len(sides[0]), embedder.width)


def _load_embedder(folder: Path, manifest: Manifest, name: str, windows: int, runtime: Runtime) -> Embedder:
    stored = manifest.encoders[name]
    digests = {
        str(path.relative_to(stored.path)): manifest.files[str(path)]
        for path in map(PurePosixPath, manifest.files)
        if path.is_relative_to(stored.path)
    }
    spec = EncoderSpec(stored.pooling, stored.max_length, stored.prefix, stored.precision, windows)
    # A nightly job that filled the cache would fill the disk.
    return Embedder(
        stored.source, Checkpoint(folder / stored.path), digests, spec, runtime, fills_cache=False
    )
