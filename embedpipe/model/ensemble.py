"""From features to predictions. Evaluation and scoring share this, so the report describes what ships."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar

import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError

from embedpipe.features.blocks import Sources, assemble, assemble_sparse, predictions_of, row_count, take
from embedpipe.heads.stored import Head
from embedpipe.model.manifest import Member, damaged
from embedpipe.trust.calibration import Calibrator

_ROWS_AT_ONCE = 1024
Outputs = NDArray[np.float64]
Loaded = TypeVar("Loaded")


@dataclass(frozen=True)
class Ensemble:
    members: Sequence[Member]
    heads: Sequence[Head]
    calibrator: Calibrator

    @classmethod
    def load(cls, members: Sequence[Member], calibrator: Calibrator, folder: Path = Path()) -> "Ensemble":
        """A member with no weight only feeds others."""
        fed_last = sorted(members, key=lambda member: bool(feeders_of([member], members)))
        return cls(
            fed_last, [load_stored(Head.load, folder / member.path) for member in fed_last], calibrator
        )

    def predict(self, sources: Sources) -> Outputs:
        """A row of probabilities, or of one number, for each row."""
        return self.blend(self.each(sources))

    def each(self, sources: Sources) -> dict[str, Outputs]:
        """Each head's own outputs."""
        shape = row_count(sources), len(self.heads[0].offset)
        outputs = {member.name: np.empty(shape) for member in self.members}
        for start in range(0, shape[0], _ROWS_AT_ONCE):
            some = take(sources, rows := slice(start, start + _ROWS_AT_ONCE))
            for member, head in zip(self.members, self.heads, strict=True):
                features = assemble(member.blocks, some)[0], assemble_sparse(member.blocks, some)
                outputs[member.name][rows] = some[predictions_of(member.name)] = head.predict(*features)
        return outputs

    def blend(self, each: Mapping[str, Outputs]) -> Outputs:
        weights = [member.weight for member in self.members]
        outputs = np.average([each[member.name] for member in self.members], axis=0, weights=weights)
        # Rounding before the decision makes the largest written probability name the prediction.
        return self.calibrator(outputs.round(8)) if outputs.shape[1] > 1 else outputs


def feeders_of(readers: Sequence[Member], members: Sequence[Member]) -> list[Member]:
    """The members whose predictions these read."""
    blocks = {block for reader in readers for block in reader.blocks}
    return [member for member in members if predictions_of(member.name) in blocks]


def load_stored(load: Callable[[Path], Loaded], path: Path) -> Loaded:
    try:
        return load(path)
    except (SafetensorError, ValueError, TypeError, LookupError) as error:
        raise damaged(path, str(error)) from None
