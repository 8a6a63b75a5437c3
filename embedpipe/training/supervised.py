"""Tasks with labels: a linear head or an MLP, on classes, on a number or on several labels."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.readers import Reader

_RANKING_SHARPNESS = 20
_LABEL_THRESHOLD = 0.3  # about where F1 peaks; it only ranks the epochs
_ROWS_TO_SETTLE, _ROWS_PER_PASS = 512, 32
_INITS: dict[str, Any] = {"xavier": nn.init.xavier_uniform_, "kaiming": nn.init.kaiming_normal_}


@dataclass(frozen=True)
class HeadShape:
    hidden: int = 0  # none: the head is linear
    dropout: float = 0.0
    init: str = "zero"

    def build(self, inputs: int, outputs: int) -> nn.Sequential:
        last = nn.Linear(self.hidden or inputs, outputs)
        linears = [nn.Linear(inputs, self.hidden), last] if self.hidden else [last]
        if self.init == "zero":  # a random last layer pulls pretrained weights in random directions at first
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        for linear in linears if self.init in _INITS else ():
            _INITS[self.init](linear.weight)
            nn.init.zeros_(linear.bias)
        between = [nn.GELU("tanh"), nn.Dropout(self.dropout)] if self.hidden else []
        return nn.Sequential(*linears[:-1], *between, last)


class Supervised(Objective):
    def __init__(
        self, name: str, rows: tuple[Examples, Examples], reader: Reader, head: nn.Sequential
    ) -> None:
        super().__init__(name, *rows)
        self.reader, self.head, self.is_linear = reader, head, len(head) == 1
        self.ranking = 0  # 1 or -1: the encoder learns from the ranking loss, with targets of this sign

    @property
    def needs_whole_batch(self) -> bool:
        return bool(self.ranking)

    def forward(self, backbone: Any, examples: Examples) -> tuple[Tensor, Tensor]:
        vectors = self.reader.vectors(backbone, examples.sides)
        targets, weights = (
            to_device(values.astype(np.float32), vectors[0].device)
            for values in (self.learnt_form(examples.targets), examples.weights)
        )
        features = self.reader([vector.detach() for vector in vectors] if self.ranking else vectors)
        losses, predictions = self.losses(self.head(features), targets)
        loss = losses @ weights
        if self.ranking:
            loss = loss + len(examples) * ranking_loss(vectors[0], vectors[1], self.ranking * targets)
        return loss, predictions

    def settle(self, backbone: Any) -> None:
        """At an encoder's rate, a head cannot find the slope and offset that a cosine needs."""
        last: Any = self.head[-1]
        if not (self.is_linear and last.out_features == 1 and (self.ranking or last.in_features == 1)):
            return
        weight, bias = last.parameters()
        if not weight.any() and self.reader.cosine_column is not None:
            weight[0, self.reader.cosine_column] = 1
        sample = self.fit.spread(_ROWS_TO_SETTLE)
        parts = np.array_split(np.arange(len(sample)), -(-len(sample) // _ROWS_PER_PASS))
        vectors = (self.reader.vectors(backbone, sample.take(rows).sides) for rows in parts)
        outputs = torch.cat([self.head(self.reader(some))[:, 0] for some in vectors]).numpy(force=True)
        if np.ptp(outputs) > 0:
            slope, offset = self.line(outputs.astype(np.float64), sample)
            weight.mul_(slope)
            bias.mul_(slope).add_(offset)

    def line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        """The slope and offset that make these outputs fit their targets best."""
        raise NotImplementedError

    def learnt_form(self, targets: NDArray[np.float64]) -> NDArray[np.float64]:
        return targets

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss and prediction."""
        raise NotImplementedError


class Classification(Supervised):
    """Two classes have one output: the logit of the second."""

    metric = "accuracy"

    def __init__(
        self, name: str, rows: tuple[Examples, Examples], reader: Reader, shape: HeadShape, classes: int
    ) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), 1 if classes == 2 else classes))
        if self.is_linear and shape.init == "zero":  # at an encoder's rate, it would stay near zero
            reader.scale.mul_(5)

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if outputs.shape[1] > 1:
            return functional.cross_entropy(outputs, targets.long(), reduction="none"), outputs.argmax(1)
        logits = outputs[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none"), logits > 0

    def line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        """Linear discriminant analysis. The floor under the variance keeps separable classes finite."""
        is_second = examples.targets == 1
        low, high = outputs[~is_second].mean(), outputs[is_second].mean()
        variance = max(np.var(outputs - np.where(is_second, high, low)), outputs.var() / 10)
        odds = examples.weights[is_second].sum() / examples.weights[~is_second].sum()
        slope = (high - low) / variance
        return slope, np.log(odds) - slope * (low + high) / 2

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        return float(np.average(predictions == examples.targets, weights=examples.weights))


class Multilabel(Supervised):
    metric = "micro_f1"

    def __init__(self, name: str, rows: tuple[Examples, Examples], reader: Reader, shape: HeadShape) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), rows[0].targets.shape[1]))
        # Most labels are rare. Or the first steps would all go to learning that.
        shares = (self.fit.targets.sum(axis=0) + 0.5) / (len(self.fit) + 1)
        list(self.head.parameters())[-1].data.copy_(torch.from_numpy(shares).logit())
        if self.is_linear and shape.init == "zero":
            reader.scale.mul_(5)

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return losses.sum(1), outputs.sigmoid() > _LABEL_THRESHOLD

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        hits = np.logical_and(predictions, examples.targets).sum()
        return float(2 * hits / max(predictions.sum() + examples.targets.sum(), 1))


class Regression(Supervised):
    """Targets are scaled to 0..1, and an MLP reaches them through a sigmoid."""

    metric = "pearson"

    def __init__(
        self, name: str, rows: tuple[Examples, Examples], reader: Reader, shape: HeadShape, direction: int = 1
    ) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), 1))
        targets = np.concatenate([part.targets for part in rows])  # so that all folds have one scale
        self.lowest, self.span = targets.min(), np.ptp(targets) or 1.0
        if self.is_linear and shape.init == "zero":
            weight, bias = (parameter.data for parameter in self.head.parameters())
            if reader.cosine_column is None:
                bias[0] = self.learnt_form(self.fit.targets).mean()
            else:  # a pair's cosine is often most of the answer
                weight[0, reader.cosine_column], bias[0] = direction, direction < 0

    def learnt_form(self, targets: NDArray[np.float64]) -> NDArray[np.float64]:
        return (targets - self.lowest) / self.span

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        predictions = outputs[:, 0] if self.is_linear else outputs[:, 0].sigmoid()
        return (predictions - targets) ** 2, predictions

    def line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        targets = self.learnt_form(examples.targets)
        slope = np.cov(outputs, targets, bias=True)[0, 1] / outputs.var()
        return slope, targets.mean() - slope * outputs.mean()

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        return correlation(predictions, examples.targets)


def supervised(
    name: str,
    rows: tuple[Examples, Examples],
    reader: Reader,
    shape: HeadShape,
    classes: int,
    direction: int = 1,
) -> Supervised:
    if rows[0].targets.ndim == 2:
        return Multilabel(name, rows, reader, shape)
    if classes:
        return Classification(name, rows, reader, shape, classes)
    return Regression(name, rows, reader, shape, direction)


def ranking_loss(u: Tensor, v: Tensor, targets: Tensor) -> Tensor:
    """CoSENT: of any two pairs, the one with the higher target should have the higher cosine."""
    cosines = _RANKING_SHARPNESS * functional.cosine_similarity(u, v)
    inversions = (cosines[:, None] - cosines).masked_fill(targets[:, None] >= targets, -torch.inf)
    return functional.pad(inversions.flatten(), (1, 0)).logsumexp(0)


def correlation(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) > 0 and np.ptp(second) > 0 else 0.0
