"""From features to outputs. Evaluation and scoring share this, so the report describes what ships."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.features.blocks import Sources, assemble, assemble_sparse, predictions_of, row_count, take
from embedpipe.heads.link import Link
from embedpipe.heads.stored import Head
from embedpipe.model.manifest import Member, base_heads_of, load_stored
from embedpipe.model.weighting import weighted_mean
from embedpipe.trust.calibration import Calibrator

_ROWS_AT_ONCE = 1024
Outputs = NDArray[np.float64]


@dataclass(frozen=True)
class Ensemble:
    """Weighted heads. A head with no weight only serves as input to another."""

    members: Sequence[Member]  # base heads come before the heads that read them
    heads: Sequence[Head]
    link: Link
    calibrator: Calibrator

    @classmethod
    def load(
        cls, members: Sequence[Member], link: Link, calibrator: Calibrator, folder: Path = Path()
    ) -> Self:
        ordered = sorted(members, key=lambda member: bool(base_heads_of([member], members)))
        heads = [load_stored(Head.load, folder / member.path) for member in ordered]
        return cls(ordered, heads, link, calibrator)

    def predict(self, sources: Sources) -> Outputs:
        """The calibrated outputs, as (rows, outputs)."""
        weights = {member.name: member.weight for member in self.members}
        return self.calibrator(weighted_mean(self.head_outputs(sources), weights, self.link))

    def head_outputs(self, sources: Sources) -> Mapping[str, Outputs]:
        shape = row_count(sources), len(self.heads[0].offset)
        outputs = {member.name: np.empty(shape) for member in self.members}
        for start in range(0, shape[0], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            chunk = take(sources, rows)
            for member, head in zip(self.members, self.heads, strict=True):
                predicted = predict_from_sources(head, member.blocks, chunk)
                outputs[member.name][rows] = predicted
                chunk[predictions_of(member.name)] = predicted
        return outputs


def predict_from_sources(head: Head, blocks: Sequence[str], sources: Sources) -> NDArray[Any]:
    dense, _ = assemble(blocks, sources)
    return head.predict(dense, assemble_sparse(blocks, sources))
