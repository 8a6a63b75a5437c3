"""A node is one step of a stage, for one task, encoder or head."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from embedpipe.pipeline import Stage
from embedpipe.pipeline.sources import Source

STAGES = tuple(stage.value for stage in Stage)

# Each step is a module in `stages`. Raise its version when the same inputs would give other outputs.
# What only a model folder needs belongs to export, so that a sweep does not pay for it.
_STEPS = {
    "prepare": ("prepare", 5),
    "augment": ("prepare", 1),
    "adapt": ("adapt", 5),
    "finetune": ("finetune", 3),
    "freeze": ("embed", 2),
    "embed": ("embed", 3),
    "lexical": ("fit", 1),
    "symmetry": ("fit", 1),
    "fit": ("fit", 3),
    "mlp": ("fit", 2),
    "combine": ("fit", 2),
    "evaluate": ("evaluate", 3),
    "probe": ("export", 2),
    "audit": ("export", 2),
    "diagnose": ("export", 2),
    "usual": ("export", 2),
    "export": ("export", 5),
}


@dataclass(frozen=True, eq=False)
class Output:
    """A file or folder that a node writes."""

    node: "Node"
    path: str


@dataclass(frozen=True, eq=False)
class Node:
    step: str
    name: str
    settings: Mapping[str, Any]  # all that the step may read, besides its inputs
    inputs: Mapping[str, Output | Source]

    @property
    def stage(self) -> str:
        return _STEPS[self.step][0]

    @property
    def version(self) -> int:
        return _STEPS[self.step][1]

    def __truediv__(self, path: str) -> Output:
        return Output(self, path)
