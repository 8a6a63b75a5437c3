"""A node is one step of a stage, for one task, encoder or head."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, NamedTuple

from embedpipe.pipeline import Stage
from embedpipe.pipeline.files import File
from embedpipe.pipeline.sources import Source

STAGES = tuple(stage.value for stage in Stage)


class Step(NamedTuple):
    stage: Stage
    module: str  # in `stages`; it has a function with the name of the step
    version: int  # raise it when the same inputs would give other outputs


# Work that only a model folder needs belongs to export, so that a sweep does not pay for it.
_STEPS = {
    "prepare": Step(Stage.PREPARE, "prepare", 12),
    "augment": Step(Stage.PREPARE, "augment", 4),
    "adapt": Step(Stage.ADAPT, "adapt", 7),
    "finetune": Step(Stage.FINETUNE, "finetune", 6),
    "freeze": Step(Stage.EMBED, "embed", 3),
    "embed": Step(Stage.EMBED, "embed", 7),
    "lexical": Step(Stage.FIT, "features", 3),
    "symmetry": Step(Stage.FIT, "features", 2),
    "fit": Step(Stage.FIT, "fit", 6),
    "self_train": Step(Stage.FIT, "self_train", 1),
    "mlp": Step(Stage.FIT, "mlp", 5),
    "combine": Step(Stage.FIT, "combine", 9),
    "evaluate": Step(Stage.EVALUATE, "evaluate", 6),
    "probe": Step(Stage.EXPORT, "checks", 5),
    "audit": Step(Stage.EXPORT, "checks", 4),
    "thresholds": Step(Stage.EXPORT, "thresholds", 2),
    "distil": Step(Stage.EXPORT, "student", 1),
    "student": Step(Stage.EXPORT, "student", 4),
    "diagnose": Step(Stage.EXPORT, "checks", 5),
    "export": Step(Stage.EXPORT, "export", 12),
}


def step_function(step: str) -> Callable[..., None]:
    """It takes a `Job`, and the node's settings as keyword arguments. Its module is imported only now."""
    return getattr(import_module(f"embedpipe.pipeline.stages.{_STEPS[step].module}"), step)


@dataclass(frozen=True, eq=False)
class Output:
    """A file or folder that a node writes."""

    node: "Node"
    path: str


Outputs = dict[str, Output]  # by the name under which a step finds each


@dataclass(frozen=True, eq=False)
class Node:
    """A step can read only its settings and its inputs, so they alone identify its result."""

    step: str
    name: str
    settings: Mapping[str, Any]  # the keyword arguments of the step's function
    inputs: Mapping[str, Output | Source]

    @property
    def stage(self) -> str:
        return _STEPS[self.step].stage.value

    @property
    def version(self) -> int:
        return _STEPS[self.step].version

    def __truediv__(self, file: File[Any] | str) -> Output:
        return Output(self, _name_of(file))

    def outputs(self, *files: File[Any] | str) -> Outputs:
        """These files of this node, as inputs for another, under their own names."""
        return {_name_of(file): self / file for file in files}


def within(scope: str, outputs: Outputs) -> Outputs:
    """The same inputs, for one of several tasks, encoders or heads. See `Inputs.within`."""
    return {f"{scope}/{name}": output for name, output in outputs.items()}


def _name_of(file: File[Any] | str) -> str:
    return file if isinstance(file, str) else file.name
