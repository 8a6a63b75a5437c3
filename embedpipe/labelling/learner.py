"""The quick model that suggests labels, shows which texts are uncertain, and is measured."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedpipe.heads.linear import fit_weighted
from embedpipe.heads.link import OutputShape
from embedpipe.heads.problem import Problem
from embedpipe.heads.stored import Affine, Head
from embedpipe.vectors import Vectors

Indices = NDArray[np.int64]

_PENALTY_TIMES_CLASSES = 2.0  # about what cross-validation chooses, which would take several times as long


@dataclass(frozen=True)
class Examples:
    """Vectors with their classes."""

    vectors: Vectors
    y: Indices

    def __len__(self) -> int:
        return len(self.y)

    def take(self, rows: NDArray[np.int64] | NDArray[np.bool_]) -> "Examples":
        return Examples(self.vectors[rows], self.y[rows])

    def concat(self, other: "Examples") -> "Examples":
        return Examples(np.vstack([self.vectors, other.vectors]), np.concatenate([self.y, other.y]))


@dataclass(frozen=True)
class Classes:
    """The classes that --classes names, and then those that people have typed."""

    names: list[str]
    declared: int  # how many came from --classes
    examples: Examples  # made from their names and descriptions

    def __len__(self) -> int:
        return len(self.names)

    def with_names(self, labelled: Examples) -> Examples:
        """Add the names that `train` would know, given only these rows."""
        y = self.examples.y
        return labelled.concat(self.examples.take((y < self.declared) | np.isin(y, labelled.y)))


def fit(examples: Examples, classes: int) -> Head:
    """Logistic regression. A class with no example gets almost no probability."""
    problem = Problem(
        features=examples.vectors,
        block_widths=[examples.vectors.shape[1]],
        y=examples.y,
        output=OutputShape("softmax", classes),
        weights=np.ones(len(examples)),
        folds=np.full(len(examples), -1),
    )
    return fit_weighted(problem, _PENALTY_TIMES_CLASSES / classes, ngram_weight=1).head


def logits(head: Head, vectors: Vectors) -> Vectors:
    """In float32, because the probabilities of a large pool would take several times as long."""
    assert isinstance(head.body, Affine)
    return vectors @ head.body.weights.astype(np.float32) + head.offset.astype(np.float32)
