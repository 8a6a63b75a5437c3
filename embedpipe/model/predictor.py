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
from embedpipe.features import encoder_inputs, encoder_of
from embedpipe.model.ensemble import Ensemble
from embedpipe.model.manifest import Manifest, read_manifest
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime


@dataclass(frozen=True)
class PendingRows:
    has_text: NDArray[np.bool_]
    by_encoder: dict[str, Pending]


class Predictor:
    def __init__(self, folder: Path, manifest: Manifest, task: str, runtime: Runtime) -> None:
        manifest.verify(folder)
        members = manifest.tasks[task].members
        self._ensemble = Ensemble.load(members, folder)
        self._is_joint = {
            encoder_of(block): block.endswith(".joint") for member in members for block in member.blocks
        }
        self.embedders = {name: _load_embedder(folder, manifest, name, runtime) for name in self._is_joint}
        is_pair = manifest.tasks[task].columns.is_pair
        self._sides = {name: 2 if is_pair and not joint else 1 for name, joint in self._is_joint.items()}
        if read_manifest(folder) != manifest:  # or heads of one model could meet the encoder of another
            raise InputError(f"{folder} was replaced while it was loading. Run the command again.")

    def prepare(self, sides: Sequence[Sequence[str]]) -> PendingRows:
        has_text = np.array([all(texts) for texts in zip(*sides, strict=True)], np.bool_)
        sides = [list(compress(side, has_text)) for side in sides]
        by_encoder = {
            name: embedder.prepare(list(chain(*encoder_inputs(sides, self._is_joint[name]))))
            for name, embedder in self.embedders.items()
        }
        return PendingRows(has_text, by_encoder)

    def finish(self, pending: PendingRows, advance: Advance) -> tuple[NDArray[np.float64], NDArray[np.bool_]]:
        """Each row's outputs, which are NaN if it has no text, and whether a text of it was cut."""
        has_text, texts_per_row = pending.has_text, sum(self._sides.values())
        advance(int((~has_text).sum()))
        vectors, cut = {}, np.zeros(len(has_text), np.bool_)
        for name, embedder in self.embedders.items():
            entries = embedder.finish(pending.by_encoder[name], lambda texts: advance(texts / texts_per_row))
            vectors[name] = entries.vectors.reshape(self._sides[name], has_text.sum(), embedder.width)
            cut[has_text] |= entries.cut.reshape(self._sides[name], has_text.sum()).any(axis=0)
        predicted = self._ensemble.predict(vectors)
        outputs = np.full((len(has_text), predicted.shape[1]), np.nan)
        outputs[has_text] = predicted
        return outputs, cut


def _load_embedder(folder: Path, manifest: Manifest, name: str, runtime: Runtime) -> Embedder:
    stored = manifest.encoders[name]
    digests = {
        str(path.relative_to(stored.path)): manifest.files[str(path)]
        for path in map(PurePosixPath, manifest.files)
        if path.is_relative_to(stored.path)
    }
    spec = EncoderSpec(stored.pooling, stored.max_length, stored.prefix, stored.precision)
    # A nightly job that filled the cache would fill the disk.
    return Embedder(
        stored.source, Checkpoint(folder / stored.path), digests, spec, runtime, fills_cache=False
    )
