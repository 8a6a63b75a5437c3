"""All that a head knows of its task: the link function, the number of outputs and their scale."""

import math
from dataclasses import dataclass, replace
from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray

Link = Literal["identity", "softmax", "sigmoid"]  # a stored head holds the index of its link in this list
_MANY_CLASSES = 100


_MAX_EXTRAPOLATION = 2  # the factor by which a prediction on a log scale may pass the training labels


@dataclass(frozen=True)
class LabelScale:
    """Heads learn a number in standard units, or its logarithm. Model folders store this.

    Trees and stored predictions have 32 bits, in which labels near 1e-9 or 1.7e9 would all look alike.
    """

    centre: float = 0.0
    spread: float = 1.0
    is_log: bool = False
    # Only for a log scale:
    lowest: float = 0.0  # the limits of the logarithm, because an error in it grows exponentially
    highest: float = 0.0
    predicts_mean: bool = False  # otherwise a prediction is the median, which is lower

    @classmethod
    def linear(cls, y: NDArray[np.float64]) -> "LabelScale":
        return cls(float(y.mean()), float(y.std()) or 1.0)

    @classmethod
    def logarithmic(cls, y: NDArray[np.float64], predicts_mean: bool) -> "LabelScale":
        return replace(
            cls.linear(np.log(y)),
            is_log=True,
            lowest=math.log(y.min() / _MAX_EXTRAPOLATION),
            highest=math.log(y.max() * _MAX_EXTRAPOLATION),
            predicts_mean=predicts_mean,
        )

    def apply(self, y: NDArray[Any]) -> NDArray[Any]:
        """The labels as heads learn them."""
        if self == UNSCALED:
            return y
        return ((np.log(y) if self.is_log else y) - self.centre) / self.spread

    def restore(self, outputs: NDArray[Any]) -> NDArray[Any]:
        """The outputs of heads in the labels' own units."""
        if self == UNSCALED:
            return outputs
        values = self.centre + self.spread * outputs.astype(np.float64)
        return np.exp(values.clip(self.lowest, self.highest)) if self.is_log else values

    def calibrated(self, y: NDArray[Any], outputs: NDArray[Any]) -> "LabelScale":
        """If it predicts the mean, shift it so that these held-out predictions add up to their labels."""
        if not (self.predicts_mean and len(y)):
            return self
        return replace(self, centre=self.centre + math.log(y.sum() / self.restore(outputs).sum()))


UNSCALED = LabelScale()


@dataclass(frozen=True)
class OutputShape:
    """What a head predicts for a row.

    With the identity link that is one number, and a label is a number. With softmax it is a probability for
    each class, and a label is the index of a class. With sigmoid it is an independent probability for each
    output, and a label is a row of booleans.
    """

    link: Link
    size: int
    scale: LabelScale = UNSCALED  # of a number; a head gets its labels with this applied

    @property
    def has_many_classes(self) -> bool:
        """Whether a weight for every n-gram and output would be too many."""
        return self.size > _MANY_CLASSES

    def as_matrix(self, y: NDArray[Any]) -> NDArray[Any]:
        """The outputs of a perfect head for these labels, as (rows, size)."""
        if self.link == "softmax":
            return y[:, None] == np.arange(self.size)
        return y.reshape(len(y), self.size)


def apply_link(link: Link, scores: NDArray[np.float64]) -> NDArray[np.float64]:
    if link == "identity":
        return scores
    if link == "sigmoid":
        return sigmoid(scores)
    odds = np.exp(scores - scores.max(axis=1, keepdims=True))
    return odds / odds.sum(axis=1, keepdims=True)


def sigmoid(logits: NDArray[Any]) -> NDArray[Any]:
    return (1 + np.tanh(logits / 2)) / 2
