"""From vectors to predictions. Evaluation and scoring share this, so the report describes what ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from embedpipe.features import Matrix, assemble
from embedpipe.heads.stored import Head
from embedpipe.model.manifest import Member, damaged

_ROWS_AT_ONCE = 1024


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Member]
    heads: Sequence[Head]

    @classmethod
    def load(cls, members: Sequence[Member], folder: Path = Path()) -> "Ensemble":
        return cls(members, [_load_head(folder / member.path) for member in members])

    def predict(self, vectors: Mapping[str, Matrix]) -> NDArray[np.float64]:
        """A row of probabilities, or of one number, for each row. Vectors are (sides, rows, width)."""
        count = next(iter(vectors.values())).shape[1]
        outputs = np.zeros((count, len(self.heads[0].offset)))
        for start in range(0, count, _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            some = {name: matrix[:, rows] for name, matrix in vectors.items()}
            features = {
                blocks: assemble(blocks, some)[0] for blocks in {tuple(m.blocks) for m in self.members}
            }
            for member, head in zip(self.members, self.heads, strict=True):
                outputs[rows] += member.weight * head.predict(features[tuple(member.blocks)])
        outputs /= sum(member.weight for member in self.members)
        # Rounding before the decision makes the largest written probability name the prediction.
        return outputs.round(8) if outputs.shape[1] > 1 else outputs


def _load_head(path: Path) -> Head:
    try:
        return Head.load(path)
    except (SafetensorError, ValueError, TypeError, LookupError) as error:
        raise damaged(path, str(error)) from None
