"""A sum of decision trees, as plain arrays, whichever library grew them."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.compiled import kernel


@dataclass(frozen=True)
class Tree:
    """A child of 0 or more is a split, which comes after its parent. A negative child is leaf `~child`."""

    features: NDArray[Any]
    thresholds: NDArray[np.float64]  # a value at or below goes left
    children: NDArray[Any]  # splits, 2
    leaves: NDArray[np.float64]  # leaves, outputs
    first_output: int = 0


@dataclass(frozen=True)
class Trees:
    """All trees in shared arrays. Leaves are stored sparsely, because most hold only one class."""

    roots: NDArray[np.int32]
    split_features: NDArray[np.int32]
    thresholds: NDArray[np.float32]
    children: NDArray[np.int32]
    leaf_starts: NDArray[np.int64]
    leaf_outputs: NDArray[np.int32]
    leaf_values: NDArray[np.float64]

    @classmethod
    def join(cls, trees: Iterable[Tree]) -> "Trees":
        pieces = []
        splits = leaves = 0
        for tree in trees:
            root = [splits if len(tree.features) else ~leaves]
            children = np.where(tree.children < 0, tree.children - leaves, tree.children + splits)
            leaf, output = np.nonzero(tree.leaves)
            sizes = np.bincount(leaf, minlength=len(tree.leaves))
            values = tree.leaves[leaf, output]
            pieces.append(
                (root, tree.features, tree.thresholds, children, sizes, output + tree.first_output, values)
            )
            splits, leaves = splits + len(tree.features), leaves + len(tree.leaves)
        roots, features, thresholds, children, sizes, outputs, values = map(
            np.concatenate, zip(*pieces, strict=True)
        )
        return cls(
            roots=roots.astype(np.int32),
            split_features=features.astype(np.int32),
            thresholds=_rounded_down(thresholds),
            children=children.astype(np.int32),
            leaf_starts=np.concatenate([[0], np.cumsum(sizes)]),
            leaf_outputs=outputs.astype(np.int32),
            leaf_values=values,
        )

    def check(self, features: int, outputs: int) -> None:
        """The compiled loop checks no index, so none may point outside its array or back up a tree."""
        splits, leaves = len(self.thresholds), len(self.leaf_starts) - 1
        is_sound = (
            self.children.shape == (splits, 2)
            and self.split_features.shape == (splits,)
            and self.leaf_outputs.shape == self.leaf_values.shape
            and _within(self.roots, -leaves, splits)
            and _within(self.children, -leaves, splits)
            and ((self.children < 0) | (self.children > np.arange(splits)[:, None])).all()
            and _within(self.split_features, 0, features)
            and _within(self.leaf_starts, 0, len(self.leaf_values) + 1)
            and _within(self.leaf_outputs, 0, outputs)
        )
        if not is_sound:
            raise ValueError("a tree has an index out of range")

    def add_to(self, scores: NDArray[np.float64], features: NDArray[np.float32]) -> None:
        splits = self.split_features, self.thresholds, self.children
        leaves = self.leaf_starts, self.leaf_outputs, self.leaf_values
        _walk(scores, features, self.roots, splits, leaves)


def _within(indices: NDArray[Any], lowest: int, end: int) -> bool:
    return bool(((lowest <= indices) & (indices < end)).all())


def _rounded_down(thresholds: NDArray[np.float64]) -> NDArray[np.float32]:
    """A float32 is at or below a threshold exactly when it is at or below the threshold rounded down."""
    nearest = thresholds.astype(np.float32)
    return np.where(nearest > thresholds, np.nextafter(nearest, np.float32(-np.inf)), nearest)


@kernel
def _walk(scores: Any, rows: Any, roots: Any, splits: Any, leaves: Any) -> None:
    features, thresholds, children = splits
    starts, outputs, values = leaves
    # A block of rows goes down each tree in step. Their loads overlap, and no branch depends on a value.
    nodes = np.empty(64, np.int32)
    for first in range(0, len(rows), len(nodes)):
        count = min(len(nodes), len(rows) - first)
        walking = np.empty(count, np.int32)
        for root in roots:
            for row in range(count):
                nodes[row], walking[row] = root, row
            left = count if root >= 0 else 0
            while left:
                still = 0
                for slot in range(left):
                    row = walking[slot]
                    node = nodes[row]
                    node = children[node, np.int32(rows[first + row, features[node]] > thresholds[node])]
                    nodes[row], walking[still] = node, row
                    still += node >= 0
                left = still
            for row in range(count):
                for entry in range(starts[~nodes[row]], starts[~nodes[row] + 1]):
                    scores[first + row, outputs[entry]] += values[entry]
