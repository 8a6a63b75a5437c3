"""Fitted heads as plain arrays. They predict without the library that fitted them, and hold no pickle."""

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from pathlib import Path
from typing import Any, get_args

import numpy as np
from numpy.typing import NDArray
from safetensors import safe_open
from safetensors.numpy import save
from scipy.sparse import csr_array

from embedpipe.heads.link import Link, apply_link, sigmoid
from embedpipe.heads.trees import Trees

FORMAT = 2
_LINK_KEYS = {"1": "softmax", "2": "link"}  # the name of the link's array, by format
_ROWS_AT_ONCE = 512  # so that the float64 copy of the features stays small


@dataclass(frozen=True)
class Affine:
    weights: NDArray[np.floating[Any]]  # features, outputs; the sparse features come last

    def check(self, features: int, outputs: int) -> None:
        if self.weights.shape != (features, outputs):
            raise ValueError("the weights do not have the features' shape")

    def add_to(self, scores: NDArray[np.float64], features: NDArray[np.float32]) -> None:
        weights = self.weights[: features.shape[1]].astype(np.float64)
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            scores[rows] += features[rows] @ weights

    def sparse_scores(self, sparse: csr_array) -> NDArray[Any]:
        return sparse @ self.weights[len(self.weights) - sparse.shape[1] :]


@dataclass(frozen=True)
class SparseAffine(Affine):
    """`weights` are those of the dense features. Those of the sparse features are a CSR matrix."""

    values: NDArray[np.float32]
    outputs: NDArray[np.int32]
    starts: NDArray[np.int32]

    @classmethod
    def of(cls, dense: NDArray[np.float32], sparse: csr_array) -> "SparseAffine":
        return cls(dense, sparse.data, sparse.indices.astype(np.int32), sparse.indptr.astype(np.int32))

    def check(self, features: int, outputs: int) -> None:
        super().check(features - (len(self.starts) - 1), outputs)
        self.sparse_weights().check_format()

    def sparse_scores(self, sparse: csr_array) -> NDArray[Any]:
        return (sparse @ self.sparse_weights()).toarray()

    def all_weights(self) -> NDArray[np.floating[Any]]:
        """The weights of the `Affine` that gives the same scores."""
        return np.vstack([self.weights, self.sparse_weights().toarray()])

    def sparse_weights(self) -> csr_array:
        shape = len(self.starts) - 1, self.weights.shape[1]
        return csr_array((self.values, self.outputs, self.starts), shape)


@dataclass(frozen=True)
class Network:
    """A linear layer, a GELU and a linear layer. With a `span`, the result is `span` times a sigmoid."""

    inner: NDArray[np.float32]  # features, hidden
    inner_bias: NDArray[np.float32]
    outer: NDArray[np.float32]  # hidden, outputs
    outer_bias: NDArray[np.float32]
    span: NDArray[np.float64]  # one number, or none

    def check(self, features: int, outputs: int) -> None:
        hidden = len(self.inner_bias)
        shapes = self.inner.shape, self.outer.shape, self.outer_bias.shape
        if shapes != ((features, hidden), (hidden, outputs), (outputs,)):
            raise ValueError("the layers do not have the features' shape")

    @cached_property
    def _wide_inner(self) -> NDArray[np.float64]:
        """Converting it takes longer than predicting a few rows."""
        return self.inner.astype(np.float64)

    def add_to(self, scores: NDArray[np.float64], features: NDArray[np.float32]) -> None:
        for start in range(0, len(features), _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            x = features[rows] @ self._wide_inner + self.inner_bias
            gelu = x / 2 * (1 + np.tanh(np.sqrt(2 / np.pi) * x * (1 + 0.044715 * x * x)))
            outputs = gelu @ self.outer + self.outer_bias
            scores[rows] += self.span * sigmoid(outputs) if len(self.span) else outputs


Body = Affine | Network | Trees
_BODIES: dict[str, type[Body]] = {
    "affine": Affine,
    "sparseaffine": SparseAffine,
    "network": Network,
    "trees": Trees,
}


@dataclass(frozen=True)
class Head:
    """A head adds `offset` to the scores of its body, and applies its link function."""

    body: Body
    offset: NDArray[np.float64]
    features: int
    link: Link

    def predict(self, features: NDArray[np.float32], sparse: csr_array | None = None) -> NDArray[np.float64]:
        """A row of probabilities, or of one number, for each row. Only a linear head reads `sparse`."""
        width = features.shape[1] + (0 if sparse is None else sparse.shape[1])
        if width != self.features:
            raise ValueError(f"this head reads {self.features} features, not {width}")
        scores = np.tile(self.offset, (len(features), 1))
        self.body.add_to(scores, features)
        if sparse is not None and isinstance(self.body, Affine):
            scores += self.body.sparse_scores(sparse)
        return apply_link(self.link, scores)

    def save(self, path: Path) -> None:
        arrays = {field.name: getattr(self.body, field.name) for field in fields(self.body)}
        arrays |= {
            "offset": self.offset,
            "features": np.array([self.features]),
            "link": np.array([get_args(Link).index(self.link)]),
        }
        contiguous = {name: np.ascontiguousarray(array) for name, array in arrays.items()}
        # One entry only: safetensors writes several in a random order, which would change the file's digest.
        path.write_bytes(
            save(contiguous, metadata={"format": f"{type(self.body).__name__.lower()}/{FORMAT}"})
        )

    @classmethod
    def load(cls, path: Path) -> "Head":
        with safe_open(path, "numpy") as file:
            kind, version = file.metadata()["format"].split("/")
            arrays = {name: file.get_tensor(name) for name in file.keys()}  # noqa: SIM118 (not a dict)
        offset = arrays.pop("offset")
        features = int(arrays.pop("features")[0])
        link = get_args(Link)[int(arrays.pop(_LINK_KEYS[version])[0])]
        head = cls(_BODIES[kind](**arrays), offset, features, link)
        head.body.check(head.features, len(offset))
        return head


def mean_network(heads: Sequence[Head]) -> Head:
    """One wide network, whose logits are the mean of these networks' logits. They must share one `span`."""
    bodies = [head.body for head in heads if isinstance(head.body, Network)]
    body = Network(
        inner=np.hstack([body.inner for body in bodies]),
        inner_bias=np.concatenate([body.inner_bias for body in bodies]),
        outer=np.vstack([body.outer for body in bodies]) / np.float32(len(bodies)),
        outer_bias=np.mean([body.outer_bias for body in bodies], axis=0),
        span=bodies[0].span,
    )
    return replace(heads[0], body=body)
