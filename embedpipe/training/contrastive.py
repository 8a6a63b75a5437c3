"""Fine-tuning on few labels: besides the class loss, a contrastive loss pulls each class together."""

from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.heads.link import OutputShape
from embedpipe.training.objective import Examples
from embedpipe.training.readers import Reader
from embedpipe.training.supervised import CrossEntropy, HeadShape, Splits

_FEW_ROWS_PER_CLASS = 64
_MIN_PAIRS = 160  # in an epoch; fewer would be too few steps to move an encoder
_INVERSE_TEMPERATURE = 10


def is_contrastive(setting: bool | str, tasks: int, rows: int, output: OutputShape, is_pair: bool) -> bool:
    """It applies only to classes of single texts. "auto" turns it on for a single task with few labels."""
    if output.link != "softmax" or is_pair:
        return False
    if setting == "auto":
        return tasks == 1 and rows <= _FEW_ROWS_PER_CLASS * output.size
    return bool(setting)


def texts_per_epoch(rows: int) -> int:
    return 2 * max(rows, _MIN_PAIRS)


class Contrastive(CrossEntropy):
    """Each row is paired with another of its class. The other classes in a batch are its negatives."""

    def __init__(
        self,
        name: str,
        rows: Splits,
        reader: Reader,
        shape: HeadShape,
        classes: int,
        seed: int,
    ) -> None:
        super().__init__(name, (_paired(rows[0], seed), rows[1]), reader, shape, classes)

    @property
    def needs_whole_batch(self) -> bool:
        return True

    def forward(self, backbone: Any, examples: Examples) -> tuple[Tensor, Tensor]:
        if len(examples.sides) == 1:  # tuning rows
            return super().forward(backbone, examples)
        vectors = torch.cat(list(self.reader.vectors(backbone, examples.sides)))
        targets = to_device(examples.targets.astype(np.float32), vectors.device).repeat(2)
        weights = to_device(examples.weights.astype(np.float32), vectors.device).repeat(2)
        losses, predictions = self.losses(self.head(self.reader([vectors])), targets)
        return (losses + contrastive_losses(vectors, targets)) @ weights / 2, predictions


def _paired(rows: Examples, seed: int) -> Examples:
    rng = np.random.default_rng(seed)
    first = np.resize(rng.permutation(len(rows)), texts_per_epoch(len(rows)) // 2)
    second = first.copy()
    for target in np.unique(rows.targets):
        indices = rng.permutation(np.flatnonzero(rows.targets[first] == target))
        second[indices] = first[np.roll(indices, 1)]
    sides = [rows.sides[0].take(first), rows.sides[0].take(second)]
    return Examples(sides, rows.targets[first], rows.weights[first])


def contrastive_losses(vectors: Tensor, targets: Tensor) -> Tensor:
    """Supervised contrastive loss (Khosla et al., 2020), for each row."""
    units = functional.normalize(vectors)
    is_itself = torch.eye(len(vectors), device=vectors.device).bool()
    log_probabilities = (_INVERSE_TEMPERATURE * units @ units.T).masked_fill(is_itself, -1e4).log_softmax(1)
    is_positive = (targets[:, None] == targets) & ~is_itself
    return -(log_probabilities * is_positive).sum(1) / is_positive.sum(1)
