"""Everything that training needs to go on after a kill, in one safetensors file."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import save_file
from torch import Tensor, nn

from embedpipe.files import atomic_file


@contextmanager
def writing_tensors() -> Iterator[None]:
    """safetensors and tokenizers report a full disk only in the text of an error."""
    try:
        yield
    except Exception as error:
        if found := re.search(r"os error (\d+)", str(error)):
            raise OSError(int(found[1]), os.strerror(int(found[1]))) from error
        raise


@dataclass
class TrainingState:
    network: nn.Module
    optimizer: torch.optim.Optimizer
    scaler: torch.amp.GradScaler
    step: int = 0
    losses: dict[str, list[float]] = field(default_factory=dict)  # of each task's batches in this epoch
    history: list[dict[str, Any]] = field(default_factory=list)
    best_weights: dict[str, Tensor] = field(default_factory=dict)

    def weights(self, prefix: str = "") -> dict[str, Tensor]:
        tensors = self.network.state_dict().items()
        return {name: tensor.to("cpu", copy=True) for name, tensor in tensors if name.startswith(prefix)}

    def save(self, path: Path) -> None:
        moments = self.optimizer.state_dict()["state"]
        groups = {"weights": self.weights(), "best": self.best_weights, **moments}
        tensors = {f"{group}/{name}": tensor for group in groups for name, tensor in groups[group].items()}
        progress = json.dumps([self.step, self.losses, self.history, self.scaler.state_dict()])
        with atomic_file(path) as draft, writing_tensors():
            save_file(tensors, draft, metadata={"progress": progress})

    def restore(self, path: Path) -> None:
        """Go on from `path`. If it is missing or unreadable, stay at the start."""
        groups: dict[str, dict[str, Tensor]] = defaultdict(dict)
        try:
            with safe_open(path, "pt") as file:
                progress = json.loads(file.metadata()["progress"])
                for key in file.keys():  # noqa: SIM118 (not a dict)
                    group, _, name = key.partition("/")
                    groups[group][name] = file.get_tensor(key).clone()
        except (FileNotFoundError, SafetensorError):
            return
        self.step, self.losses, self.history, scaler = progress
        self.network.load_state_dict(groups.pop("weights"))
        self.best_weights = groups.pop("best", {})
        moments = {int(parameter): tensors for parameter, tensors in groups.items()}
        self.optimizer.load_state_dict(self.optimizer.state_dict() | {"state": moments})
        if scaler:
            self.scaler.load_state_dict(scaler)
