"""The objectives with labels: a linear head or an MLP, with one class for each link function."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, nn
from torch.nn import functional

from embedpipe.encoder.hardware import to_device
from embedpipe.heads.link import Link, OutputShape
from embedpipe.heads.stored import Affine, Head, Network
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.readers import Reader

_RANKING_SCALE = 20
_LABEL_THRESHOLD = 0.3  # about where F1 peaks; it is used only to compare epochs
_ROWS_FOR_RESCALING = 512
_ROWS_PER_PASS = 32
_ZERO_INIT_GAIN = 5  # at an encoder's learning rate, a linear head that starts at zero would stay near it
Splits = tuple[Examples, Examples]  # the rows to fit on, and the tuning rows


@dataclass(frozen=True)
class HeadShape:
    hidden: int = 0  # 0 makes the head linear
    dropout: float = 0.0
    init: str = "zero"

    def build(self, inputs: int, outputs: int) -> nn.Sequential:
        last = nn.Linear(self.hidden or inputs, outputs)
        linears = [nn.Linear(inputs, self.hidden), last] if self.hidden else [last]
        if self.init == "zero":  # a random last layer would pull pretrained weights in random directions
            nn.init.zeros_(last.weight)
            nn.init.zeros_(last.bias)
        elif self.init != "uniform":  # which is torch's default
            initialise = nn.init.xavier_uniform_ if self.init == "xavier" else nn.init.kaiming_normal_
            for linear in linears:
                initialise(linear.weight)
                nn.init.zeros_(linear.bias)
        activation = [nn.GELU("tanh"), nn.Dropout(self.dropout)] if self.hidden else []
        return nn.Sequential(*linears[:-1], *activation, last)


def objective_for(
    name: str, rows: Splits, reader: Reader, shape: HeadShape, output: OutputShape, direction: int = 1
) -> "Supervised":
    """`direction` is 1 if a pair's label rises with its cosine, and -1 if it falls."""
    if output.link == "sigmoid":
        return BinaryCrossEntropy(name, rows, reader, shape, output.size)
    if output.link == "softmax":
        return CrossEntropy(name, rows, reader, shape, output.size)
    return SquaredError(name, rows, reader, shape, direction)


class Supervised(Objective):
    link: ClassVar[Link]

    def __init__(self, name: str, rows: Splits, reader: Reader, head: nn.Sequential) -> None:
        super().__init__(name, *rows)
        self.reader = reader
        self.head = head
        self.is_linear = len(head) == 1
        self.ranking = 0  # if 1 or -1, the encoder learns from the ranking loss, with labels of this sign

    @property
    def needs_whole_batch(self) -> bool:
        return bool(self.ranking)

    def forward(self, backbone: Any, examples: Examples) -> tuple[Tensor, Tensor]:
        vectors = self.reader.vectors(backbone, examples.sides)
        targets = to_device(self.scaled(examples.targets).astype(np.float32), vectors[0].device)
        weights = to_device(examples.weights.astype(np.float32), vectors[0].device)
        features = self.reader([vector.detach() for vector in vectors] if self.ranking else vectors)
        losses, predictions = self.losses(self.head(features), targets)
        loss = losses @ weights
        if self.ranking:
            loss = loss + len(examples) * ranking_loss(vectors[0], vectors[1], self.ranking * targets)
        return loss, predictions

    def fit_closed_form(self, backbone: Any) -> None:
        """Fit the slope and offset of a head on a cosine, which are out of reach at an encoder's rate."""
        last: Any = self.head[-1]
        if not (self.is_linear and last.out_features == 1 and (self.ranking or last.in_features == 1)):
            return
        weight, bias = last.parameters()
        if not weight.any() and self.reader.cosine_column is not None:
            weight[0, self.reader.cosine_column] = 1
        sample = self.fit.sample_evenly(_ROWS_FOR_RESCALING)
        batches = np.array_split(np.arange(len(sample)), -(-len(sample) // _ROWS_PER_PASS))
        batch_outputs = [
            self.head(self.reader(self.reader.vectors(backbone, sample.take(rows).sides)))[:, 0]
            for rows in batches
        ]
        outputs = torch.cat(batch_outputs).numpy(force=True)
        if np.ptp(outputs) > 0:
            slope, offset = self.best_line(outputs.astype(np.float64), sample)
            weight.mul_(slope)
            bias.mul_(slope).add_(offset)

    def best_line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        """The slope and offset that make these outputs fit their labels best."""
        raise NotImplementedError

    def scaled(self, targets: NDArray[np.float64]) -> NDArray[np.float64]:
        """The labels on the scale that the head learns."""
        return targets

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        """Each row's loss and prediction."""
        raise NotImplementedError

    def stored_head(self) -> Head:
        """The head as plain arrays."""
        *inner, weight, bias = self._layers()
        if len(bias) == 1:  # two classes have one logit, that of the second
            weight = np.pad(weight, ((0, 0), (1, 0)))
            bias = np.pad(bias, (1, 0))
        features = len(self.reader.scale)
        if self.is_linear:
            return Head(Affine(weight.astype(np.float64)), bias.astype(np.float64), features, self.link)
        return Head(
            Network(inner[0], inner[1], weight, bias, np.empty(0)), np.zeros(len(bias)), features, self.link
        )

    def _layers(self) -> list[NDArray[Any]]:
        """Each layer's weight and bias. The first absorbs the reader's scaling, to read raw features."""
        shift = self.reader.shift.numpy(force=True)
        scale = self.reader.scale.numpy(force=True)
        arrays = [parameter.numpy(force=True).T for parameter in self.head.parameters()]
        arrays[0] = arrays[0] * scale[:, None]
        arrays[1] = arrays[1] - shift @ arrays[0]
        return arrays


class CrossEntropy(Supervised):
    """Two classes have one output: the logit of the second."""

    link = "softmax"
    metric = "accuracy"

    def __init__(self, name: str, rows: Splits, reader: Reader, shape: HeadShape, classes: int) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), 1 if classes == 2 else classes))
        if self.is_linear and shape.init == "zero":
            reader.scale.mul_(_ZERO_INIT_GAIN)

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if outputs.shape[1] > 1:
            return functional.cross_entropy(outputs, targets.long(), reduction="none"), outputs.argmax(1)
        logits = outputs[:, 0]
        return functional.binary_cross_entropy_with_logits(logits, targets, reduction="none"), logits > 0

    def best_line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        """Linear discriminant analysis. A floor under the variance keeps the slope finite."""
        is_second = examples.targets == 1
        low, high = outputs[~is_second].mean(), outputs[is_second].mean()
        variance = max(np.var(outputs - np.where(is_second, high, low)), outputs.var() / 10)
        odds = examples.weights[is_second].sum() / examples.weights[~is_second].sum()
        slope = (high - low) / variance
        return slope, np.log(odds) - slope * (low + high) / 2

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        return float(np.average(predictions == examples.targets, weights=examples.weights))


class BinaryCrossEntropy(Supervised):
    link = "sigmoid"
    metric = "micro_f1"

    def __init__(self, name: str, rows: Splits, reader: Reader, shape: HeadShape, labels: int) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), labels))
        # The biases start at each label's frequency, or the first steps would only learn those.
        frequencies = (self.fit.targets.sum(axis=0) + 0.5) / (len(self.fit) + 1)
        list(self.head.parameters())[-1].data.copy_(torch.from_numpy(frequencies).logit())
        if self.is_linear and shape.init == "zero":
            reader.scale.mul_(_ZERO_INIT_GAIN)

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        losses = functional.binary_cross_entropy_with_logits(outputs, targets, reduction="none")
        return losses.sum(1), outputs.sigmoid() > _LABEL_THRESHOLD

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        correct = np.logical_and(predictions, examples.targets).sum()
        return float(2 * correct / max(predictions.sum() + examples.targets.sum(), 1))


class SquaredError(Supervised):
    """Labels are scaled to the range from 0 to 1, and an MLP reaches them through a sigmoid."""

    link = "identity"
    metric = "pearson"

    def __init__(self, name: str, rows: Splits, reader: Reader, shape: HeadShape, direction: int = 1) -> None:
        super().__init__(name, rows, reader, shape.build(len(reader.scale), 1))
        targets = np.concatenate([split.targets for split in rows])  # so that all folds have one scale
        self.lowest = targets.min()
        self.span = np.ptp(targets) or 1.0
        if self.is_linear and shape.init == "zero":
            weight, bias = (parameter.data for parameter in self.head.parameters())
            if reader.cosine_column is None:
                bias[0] = self.scaled(self.fit.targets).mean()
            else:  # a pair's cosine is often most of the answer
                weight[0, reader.cosine_column] = direction
                bias[0] = 1 if direction < 0 else 0

    def scaled(self, targets: NDArray[np.float64]) -> NDArray[np.float64]:
        return (targets - self.lowest) / self.span

    def losses(self, outputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        predictions = outputs[:, 0] if self.is_linear else outputs[:, 0].sigmoid()
        return (predictions - targets) ** 2, predictions

    def best_line(self, outputs: NDArray[np.float64], examples: Examples) -> tuple[float, float]:
        targets = self.scaled(examples.targets)
        slope = np.cov(outputs, targets, bias=True)[0, 1] / outputs.var()
        return slope, targets.mean() - slope * outputs.mean()

    def score(self, predictions: NDArray[np.float64], examples: Examples) -> float:
        return correlation(predictions, examples.targets)

    def stored_head(self) -> Head:
        *inner, weight, bias = self._layers()
        span = np.array([self.span])
        lowest = np.array([self.lowest])
        features = len(self.reader.scale)
        if self.is_linear:
            return Head(Affine(weight * span), lowest + bias * span, features, self.link)
        return Head(Network(inner[0], inner[1], weight, bias, span), lowest, features, self.link)


def ranking_loss(u: Tensor, v: Tensor, targets: Tensor) -> Tensor:
    """CoSENT: of any two pairs, the one with the higher label should have the higher cosine."""
    cosines = _RANKING_SCALE * functional.cosine_similarity(u, v)
    inversions = (cosines[:, None] - cosines).masked_fill(targets[:, None] >= targets, -torch.inf)
    return functional.pad(inversions.flatten(), (1, 0)).logsumexp(0)


def correlation(first: NDArray[Any], second: NDArray[Any]) -> float:
    return float(np.corrcoef(first, second)[0, 1]) if np.ptp(first) > 0 and np.ptp(second) > 0 else 0.0
