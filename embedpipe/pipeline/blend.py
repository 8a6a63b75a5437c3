"""How a task's heads make one model, as fit hands it on."""

from collections.abc import Callable, Mapping
from pathlib import Path

from pydantic import BaseModel, ConfigDict

from embedpipe.files import read_json
from embedpipe.model.decision import Decision
from embedpipe.model.ensemble import Ensemble, feeders_of
from embedpipe.model.manifest import Member
from embedpipe.trust.calibration import Calibrator


class Blend(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    weights: dict[str, float]  # by head
    blocks: dict[str, list[str]]  # by head
    calibrator: Calibrator
    decision: Decision

    @classmethod
    def load(cls, path: Path) -> "Blend":
        return cls(**read_json(path))

    def members(self, path_of: Callable[[str], str]) -> list[Member]:
        return [
            Member(name=name, path=path_of(name), weight=weight, blocks=self.blocks[name])
            for name, weight in self.weights.items()
        ]

    def shipped(self) -> "Blend":
        """Only the heads that have weight, and those whose predictions they read."""
        heads = self.members(str)
        feeders = feeders_of([head for head in heads if head.weight], heads)
        kept = {head.name: head.weight for head in heads if head.weight or head in feeders}
        return self.model_copy(update={"weights": kept, "blocks": {name: self.blocks[name] for name in kept}})

    @property
    def every_block(self) -> list[str]:
        return list(dict.fromkeys(block for blocks in self.blocks.values() for block in blocks))

    def ensemble(self, folders: Mapping[str, Path]) -> Ensemble:
        return Ensemble.load(
            self.members(lambda name: str(folders[name] / "head.safetensors")), self.calibrator
        )
