"""Fine-tuning on few labels: besides naming its class, a text must lie near the others of that class."""

from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.training.objective import Examples
from embedpipe.training.readers import Reader
from embedpipe.training.supervised import Classification, HeadShape

_FEW_ROWS_A_CLASS = 64
_LEAST_PAIRS = 160  # in an epoch; fewer would be too few steps to move an encoder
_SHARPNESS = 10


def has_few_labels(rows: int, classes: int) -> bool:
    return rows <= _FEW_ROWS_A_CLASS * classes


def is_contrastive(setting: bool | str, tasks: int, targets: NDArray[Any], classes: int, sides: int) -> bool:
    is_wanted = tasks == 1 and has_few_labels(len(targets), classes) if setting == "auto" else setting
    return bool(is_wanted and classes and targets.ndim == sides == 1)


def texts_an_epoch(rows: int) -> int:
    return 2 * max(rows, _LEAST_PAIRS)


class Contrastive(Classification):
    """Its fit rows are pairs of one class, one for each row. The rest of a batch are the negatives."""

    def __init__(
        self,
        name: str,
        rows: tuple[Examples, Examples],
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
        targets, weights = (
            to_device(values.astype(np.float32), vectors.device).repeat(2)
            for values in (examples.targets, examples.weights)
        )
        losses, predictions = self.losses(self.head(self.reader([vectors])), targets)
        return (losses + contrastive_losses(vectors, targets)) @ weights / 2, predictions


def _paired(rows: Examples, seed: int) -> Examples:
    random = np.random.default_rng(seed)
    first = np.resize(random.permutation(len(rows)), texts_an_epoch(len(rows)) // 2)
    second = first.copy()
    for target in np.unique(rows.targets):
        places = random.permutation(np.flatnonzero(rows.targets[first] == target))
        second[places] = first[np.roll(places, 1)]
    sides = [rows.sides[0].take(first), rows.sides[0].take(second)]
    return Examples(sides, rows.targets[first], rows.weights[first])


def contrastive_losses(vectors: Tensor, targets: Tensor) -> Tensor:
    """Supervised contrastive loss (Khosla et al., 2020), for each row."""
    units, is_itself = functional.normalize(vectors), torch.eye(len(vectors), device=vectors.device).bool()
    chances = (_SHARPNESS * units @ units.T).masked_fill(is_itself, -1e4).log_softmax(1)
    is_kin = (targets[:, None] == targets) & ~is_itself
    return -(chances * is_kin).sum(1) / is_kin.sum(1)
