"""A quick linear head, for a task with hundreds of classes or labels.

An exact fit would take hundreds of passes over a weight for every feature and class. This one starts from
linear discriminant analysis, which has a closed form, and refines that with a few epochs of gradient descent.
An n-gram has weights only for the classes that use it most, so the cost of n-grams is independent of the
number of classes.
"""

from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, diags_array

from embedpipe.compiled import kernel
from embedpipe.heads.link import Link, sigmoid
from embedpipe.heads.problem import Fitted, Indices, Problem
from embedpipe.heads.stored import Head, SparseAffine

Matrix = NDArray[np.float32]

_CLASSES_PER_NGRAM = 32
_SCALE_WITHOUT_FOLDS = 15.0
_MAX_CELLS_FOR_TUNING = 1_000_000
_BATCH_SIZE = 128
_DENSE_RATE = 2.0
_BIAS_RATE = 0.02


@dataclass(frozen=True)
class Hyperparameters:
    """The defaults suit an encoder's vectors."""

    shrinkage: float = 3.0  # added to the variances within classes, whose mean is 1
    ngram_scale: float = 3.0  # of the cosine between a row's n-grams and a class's, before the descent
    ngram_rate: float = 3.0
    epochs: int = 4


_DEFAULTS = Hyperparameters()


def fit(
    problem: Problem,
    penalty: float,
    scale: float | None = None,
    shift: float = 0.0,
    soft_labels: Matrix | None = None,
    settings: Hyperparameters = _DEFAULTS,
) -> Fitted:
    """`scale` and `shift` turn the discriminant's scores into logits. By default, a fold chooses them.

    The final head descends towards `soft_labels`, if there are any. The heads of the folds never do: the
    models that gave those probabilities have seen their held-out labels, which would leak.
    """
    # An emphasised block would take up the unit length of each class's direction, and drown the others.
    emphasis = [min(value, 1.0) for value in problem.emphasis]
    mean, feature_scale = replace(problem, emphasis=emphasis).standardisation()
    rows = _Rows.of(problem, (problem.features - mean) * feature_scale)
    splits = problem.splits
    if scale is None:
        scale, shift = _tune(rows, *splits[0], settings) if splits else (_SCALE_WITHOUT_FOLDS, 0.0)

    def solve(training: Indices) -> Head:
        model = _Model.discriminant(rows, training, settings).scaled(scale, shift)
        is_final = len(training) == len(problem)
        taught = replace(rows, soft_labels=soft_labels) if is_final else rows
        model.descend(taught, training, penalty, np.random.default_rng(problem.seed))
        return model.head(mean, feature_scale, rows.link)

    with ThreadPoolExecutor(problem.threads) as pool:
        final, *by_fold = pool.map(solve, [np.arange(len(problem)), *(training for training, _ in splits)])
    return Fitted(final, by_fold, {"penalty": penalty, "scale": scale, "shift": shift})


@dataclass(frozen=True)
class _Rows:
    dense: Matrix
    sparse: csr_array
    labels: csr_array  # rows, outputs
    weights: Matrix
    link: Link
    soft_labels: Matrix | None = None

    @classmethod
    def of(cls, problem: Problem, dense: Matrix) -> "_Rows":
        count = len(problem)
        if problem.output.link == "softmax":
            ones = np.ones(count, np.float32)
            labels = csr_array((ones, (np.arange(count), problem.y)), (count, problem.output.size))
        else:
            labels = csr_array(problem.y).astype(np.float32)
        sparse = csr_array(np.empty((count, 0), np.float32)) if problem.sparse is None else problem.sparse
        return cls(dense, sparse, labels, problem.weights.astype(np.float32), problem.output.link)

    def wanted_outputs(self, batch: Indices) -> Matrix:
        return self.labels[batch].toarray() if self.soft_labels is None else self.soft_labels[batch]

    def probabilities(self, logits: Matrix) -> Matrix:
        if self.link == "sigmoid":
            return sigmoid(logits)
        odds = np.exp(np.maximum(logits - logits.max(axis=1, keepdims=True), -40))  # denormals are slow
        return odds / odds.sum(axis=1, keepdims=True)


@dataclass
class _Model:
    dense: Matrix  # features, outputs
    sparse: csr_array  # n-grams, outputs
    bias: Matrix
    precision: Matrix  # the inverse of the shrunk covariance within classes; it preconditions the descent
    settings: Hyperparameters

    @classmethod
    def discriminant(cls, rows: _Rows, training: Indices, settings: Hyperparameters) -> "_Model":
        """Score a row by its projection on each class's mean, where the spread within classes is white."""
        dense = rows.dense[training]
        labels = rows.labels[training]
        weights = rows.weights[training]
        weighted_labels = diags_array(weights) @ labels
        totals = weighted_labels.sum(axis=0)
        means = (weighted_labels.T @ dense) / np.maximum(totals, 1e-9)[:, None]

        dense -= (labels @ means) / np.maximum(labels.sum(axis=1), 1)[:, None]
        covariance = dense.T @ dense
        covariance *= len(covariance) / max(np.trace(covariance), 1e-9)
        identity = np.eye(len(covariance), dtype=np.float32)
        precision = (1 + settings.shrinkage) * np.linalg.inv(covariance + settings.shrinkage * identity)
        directions = precision @ means.T
        directions /= np.sqrt(np.einsum("ij,ji->j", directions, means) + 1e-9)

        sums = weighted_labels.T @ rows.sparse[training]
        centroids = diags_array(settings.ngram_scale / np.sqrt(sums.power(2).sum(axis=1) + 1e-12)) @ sums
        shares = (totals + 0.1) / (weights.sum() + 0.2)
        bias = np.log(shares / (1 - shares) if rows.link == "sigmoid" else shares)
        return cls(
            directions, _largest_in_rows(csr_array(centroids.T)), bias, precision.astype(np.float32), settings
        )

    def scaled(self, scale: float, shift: float) -> "_Model":
        return replace(self, dense=self.dense * scale, bias=self.bias + shift)

    def descend(self, rows: _Rows, training: Indices, penalty: float, rng: np.random.Generator) -> None:
        """Minimise the log loss in place, with a learning rate that falls linearly to zero."""
        epochs = (
            _shuffled_by_weight(training, rows.weights[training], rng) for _ in range(self.settings.epochs)
        )
        steps_per_epoch = -(-len(training) // _BATCH_SIZE)
        batches = [batch for epoch in epochs for batch in np.array_split(epoch, steps_per_epoch)]
        for step, batch in enumerate(batches):
            rate = 1 - step / len(batches)
            dense = rows.dense[batch]
            sparse = rows.sparse[batch]
            logits = dense @ self.dense + (sparse @ self.sparse).toarray() + self.bias
            probabilities = rows.probabilities(logits)
            # The rows of a frequent class push its weights the same way, so its steps must be shorter.
            curvature = (probabilities * (1 - probabilities)).sum(axis=0)
            errors = (probabilities - rows.wanted_outputs(batch)) * (rate / (1 + curvature))
            self.dense -= (_DENSE_RATE * dense @ self.precision).T @ errors
            self.bias -= _BIAS_RATE * errors.sum(axis=0)
            _subtract_product(_arrays(self.sparse), _arrays(sparse), self.settings.ngram_rate * errors)
            if penalty:
                self.dense /= 1 + _DENSE_RATE * rate * penalty / steps_per_epoch
                self.sparse.data /= 1 + self.settings.ngram_rate * rate * penalty / steps_per_epoch

    def head(self, mean: Matrix, feature_scale: Matrix, link: Link) -> Head:
        weights = self.dense * feature_scale[:, None]
        offset = self.bias.astype(np.float64) - mean @ weights.astype(np.float64)
        body = SparseAffine.of(weights, self.sparse)
        return Head(body, offset, len(weights) + self.sparse.shape[0], link)


def _tune(
    rows: _Rows, training: Indices, held_out: Indices, settings: Hyperparameters
) -> tuple[float, float]:
    """The scale and the shift with the lowest log loss on held-out rows. Softmax ignores the shift."""
    from scipy.optimize import minimize  # slow to import, and a round of `label` never needs it

    model = _Model.discriminant(rows, training, settings)
    held_out = held_out[:: len(held_out) * len(model.bias) // _MAX_CELLS_FOR_TUNING + 1]
    scores = rows.dense[held_out] @ model.dense
    others = (rows.sparse[held_out] @ model.sparse).toarray() + model.bias
    labels = rows.labels[held_out].toarray()

    def loss(point: NDArray[np.float64]) -> tuple[float, list[float]]:
        probabilities = rows.probabilities(point[0] * scores + point[1] + others)
        likelihoods = probabilities[labels > 0]
        if rows.link == "sigmoid":
            likelihoods = np.where(labels > 0, probabilities, 1 - probabilities)
        errors = probabilities - labels
        return -np.log(likelihoods + 1e-30).sum(), [(errors * scores).sum(), errors.sum()]

    start = np.array([_SCALE_WITHOUT_FOLDS, 0])
    bounds = [(0, 2 * _SCALE_WITHOUT_FOLDS), (-20, 0)]  # rows that are all correct ask for an endless scale
    scale, shift = minimize(loss, start, jac=True, bounds=bounds, options={"ftol": 1e-4}).x
    return round(float(scale), 1), round(float(shift), 1)


def _largest_in_rows(matrix: csr_array) -> csr_array:
    """Keep the largest values of each row, less the next one, which then stands for all that were dropped."""
    rows = np.repeat(np.arange(matrix.shape[0]), np.diff(matrix.indptr))
    order = np.lexsort((-matrix.data, rows))
    ranks = np.arange(matrix.nnz) - matrix.indptr[rows]
    floors = np.zeros(matrix.shape[0], np.float32)
    first_dropped = order[ranks == _CLASSES_PER_NGRAM]
    floors[rows[first_dropped]] = matrix.data[first_dropped]
    kept = order[ranks < _CLASSES_PER_NGRAM]
    values = (matrix.data[kept] - floors[rows[kept]]).astype(np.float32)
    return csr_array((values, (rows[kept], matrix.indices[kept])), matrix.shape)


def _shuffled_by_weight(rows: Indices, weights: Matrix, rng: np.random.Generator) -> Indices:
    """Repeat each row about as often as its weight says, as one step with a large weight would overshoot."""
    ends = np.cumsum(weights, dtype=np.float64)
    marks = (np.arange(len(rows)) + rng.random()) * ends[-1] / len(rows)
    return rng.permutation(rows[np.searchsorted(ends, marks)])


def _arrays(matrix: csr_array) -> tuple[NDArray[Any], NDArray[Any], NDArray[Any]]:
    return matrix.data, matrix.indices, matrix.indptr


@kernel
def _subtract_product(weights: Any, features: Any, errors: Any) -> None:
    """Subtract `features.T @ errors` from the `weights` that exist. Both are given as CSR arrays."""
    weight_values, outputs, weight_starts = weights
    feature_values, ngrams, row_starts = features
    for row in range(len(errors)):
        for entry in range(row_starts[row], row_starts[row + 1]):
            ngram = ngrams[entry]
            for weight in range(weight_starts[ngram], weight_starts[ngram + 1]):
                weight_values[weight] -= feature_values[entry] * errors[row, outputs[weight]]
