"""Everything that training needs to resume after an interruption, saved in one safetensors file."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from embedpipe.files import atomic_file
from embedpipe.training.records import EpochRecord


@contextmanager
def raising_os_errors() -> Iterator[None]:
    """Raise an OSError for a failed write, which safetensors and tokenizers report only in a message."""
    try:
        yield
    except Exception as error:
        if match := re.search(r"os error (\d+)", str(error)):
            number = int(match[1])
            raise OSError(number, os.strerror(number)) from error
        raise


class _Progress(NamedTuple):
    """The part of the state that is not tensors. It is stored as a JSON array in the file's metadata."""

    step: int
    losses: dict[str, list[float]]
    history: list[EpochRecord]
    scaler: dict[str, float]  # empty unless training is in fp16


@dataclass
class TrainingState:
    """The weights, the optimiser and the progress of a training run."""

    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    step: int = 0  # the number of steps taken
    losses: dict[str, list[float]] = field(default_factory=dict)  # each objective's batches in this epoch
    history: list[EpochRecord] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    @property
    def steps_in_epoch(self) -> int:
        """The number of steps taken since the last epoch ended."""
        return self.step - self.history[-1]["step"] if self.history else self.step

    def copy_weights(self, prefix: str = "") -> dict[str, Tensor]:
        """Return a copy, on the CPU, of the weights whose names start with `prefix`."""
        tensors = self.network.state_dict().items()
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors if name.startswith(prefix)}

    def save(self, path: Path) -> None:
        """Write the state atomically. Each tensor is named GROUP/NAME."""
        moments = self.optimizer.state_dict()["state"]  # a group for each parameter, under its index
        groups = {"weights": self.copy_weights(), "best": self.best_weights, **moments}
        tensors = {f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()}
        progress = _Progress(self.step, self.losses, self.history, self.scaler.state_dict())
        with atomic_file(path) as draft, raising_os_errors():
            save_file(tensors, draft, metadata={"progress": json.dumps(progress)})

    def restore(self, path: Path) -> None:
        """Load a saved state. If the file is missing or unreadable, training starts from the beginning."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                progress = _Progress(*json.loads(file.metadata()["progress"]))
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, _, name = key.partition("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (FileNotFoundError, SafetensorError):
            return
        self.step = progress.step
        self.losses = progress.losses
        self.history = progress.history
        self.network.load_state_dict(groups.pop("weights"))
        self.best_weights = groups.pop("best", {})
        moments = {int(index): tensors for index, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if progress.scaler:
            self.scaler.load_state_dict(progress.scaler)
