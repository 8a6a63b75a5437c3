"""Fitting logistic or ridge regression, on dense blocks and sparse n-grams together."""

from collections.abc import Callable, Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from threadpoolctl import threadpool_limits

from embedpipe.config.heads import Linear
from embedpipe.heads import discriminant
from embedpipe.heads.lbfgs import Point, minimize
from embedpipe.heads.link import OutputShape, sigmoid
from embedpipe.heads.problem import Fitted, Indices, Problem
from embedpipe.heads.stored import Affine, Head, SparseAffine

_PENALTY_WITHOUT_FOLDS = 0.1
_MAX_PENALTIES_TRIED = 10
_MIN_RELATIVE_GAIN = 0.005  # in held-out loss; the search for a penalty stops below both of these
_MIN_GAIN_PER_ROW = 0.001
_HELD_OUT_ROWS_FOR_TUNING = 1000
_FEW_ROWS_PER_CLASS = 32
_FEW_ROWS = 2500
_SMALL_PROBLEM = 100_000  # multiplications in a pass over the rows; below it, an exact fit costs nothing
_BINARY = OutputShape("softmax", 2)
Map = Callable[..., Iterable[Point]]


def fit(problem: Problem, settings: Linear) -> Fitted:
    """With few rows for each class a fit overfits, so cross-validation chooses between two remedies.

    It may halve the weight of the n-grams, and it may average the fit with a discriminant analysis.
    """
    has_classes = problem.output.link != "identity"
    has_few_rows = has_classes and len(problem) <= min(_FEW_ROWS_PER_CLASS * problem.output.size, _FEW_ROWS)

    def out_of_fold_error(fitted: Fitted) -> float:
        errors = fitted.out_of_fold(problem) - problem.output.as_matrix(problem.y)
        return np.square(errors)[problem.folds >= 0].sum()

    with threadpool_limits(1):  # so that the result does not depend on how many heads are fitted at once
        if problem.output.has_many_classes:
            return discriminant.fit(problem, 0.0 if settings.penalty == "auto" else settings.penalty)
        if has_few_rows and problem.sparse is not None and problem.splits and settings.penalty == "auto":
            fits = (fit_weighted(problem, "auto", ngram_weight) for ngram_weight in (1.0, 0.5))
            best = min(fits, key=out_of_fold_error)
            return min(best, _mean_fit(best, discriminant.fit(problem, 0.0)), key=out_of_fold_error)
        return fit_weighted(problem, settings.penalty, 1.0)


def _mean_fit(exact: Fitted, approximate: Fitted) -> Fitted:
    """The heads whose logits are the mean of those of two fits."""

    def mean(first: Head, second: Head) -> Head:
        assert isinstance(first.body, Affine)
        assert isinstance(second.body, SparseAffine)
        weights = (first.body.weights + second.body.all_weights()) / 2
        return replace(first, body=Affine(weights), offset=(first.offset + second.offset) / 2)

    by_fold = list(map(mean, exact.by_fold, approximate.by_fold))
    return replace(exact, head=mean(exact.head, approximate.head), by_fold=by_fold)


def refit(problem: Problem, tuned: Mapping[str, float]) -> Head:
    """Fit on other rows, with the values that an earlier fit was tuned to."""
    if problem.output.has_many_classes:
        return discriminant.fit(problem, tuned["penalty"], tuned["scale"], tuned["shift"]).head
    return fit_weighted(problem, **tuned).head


def fit_weighted(problem: Problem, penalty: float | Literal["auto"], ngram_weight: float) -> Fitted:
    basis = _Basis(problem, ngram_weight)
    rotated = replace(problem, features=basis.rotate(problem.features), y=basis.scaled_labels(problem.y))
    if problem.sparse is not None and ngram_weight != 1:
        rotated = replace(rotated, sparse=problem.sparse * np.float32(ngram_weight))
    splits = problem.splits
    strength = _PENALTY_WITHOUT_FOLDS if penalty == "auto" else penalty
    tuned_points: list[Point] = []  # the solutions of the folds that chose the penalty

    def solve(rows: Indices | None) -> Point:
        """Only the final fit gets a warm start. A fold must not start from a solution that saw its rows."""
        if rows is None:
            return _Loss(rotated).solve(strength, tuned_points[0] if tuned_points else None)
        return _Loss(rotated.take(rows)).solve(strength)

    with ThreadPoolExecutor(problem.threads) as pool:
        parallel_map: Map = pool.map if problem.threads > 1 else map  # Ctrl-C need not wait for a thread
        if penalty == "auto" and splits:
            held_out_rows = np.cumsum([len(held_out) for _, held_out in splits])
            count = 1 + np.searchsorted(held_out_rows, _HELD_OUT_ROWS_FOR_TUNING)
            folds = [
                (_Loss(rotated.take(training)), _Loss(rotated.take(held_out)))
                for training, held_out in splits[:count]
            ]
            strength, tuned_points = _tune_penalty(folds, parallel_map)
            del folds  # each holds a copy of the features
        remaining = [training for training, _ in splits[len(tuned_points) :]]
        final, *other_points = parallel_map(solve, [None, *remaining])
    return Fitted(
        basis.head(final),
        [basis.head(point) for point in tuned_points + other_points],
        {"penalty": strength, "ngram_weight": ngram_weight},
    )


def _tune_penalty(folds: list[tuple["_Loss", "_Loss"]], parallel_map: Map) -> tuple[float, list[Point]]:
    """Weaken the penalty until the held-out loss levels off. Each fit starts from the best one so far."""
    training, held_out = zip(*folds, strict=True)
    held_out_rows = sum(loss.rows for loss in held_out)
    best_penalty = 0.0
    best_points = [loss.start() for loss in training]
    losses: list[float] = []
    for step in range(_MAX_PENALTIES_TRIED):
        penalty = training[0].strongest_penalty / 3**step
        points = list(parallel_map(_Loss.solve, training, [penalty] * len(training), best_points))
        total = sum(loss.at(point)[0] for loss, point in zip(held_out, points, strict=True))
        losses.append(total / held_out_rows)
        if losses[-1] == min(losses):
            best_penalty, best_points = penalty, points
        gains = -np.diff(losses)  # at the strongest penalties they are small too, but growing
        min_gain = max(_MIN_RELATIVE_GAIN * losses[-1], _MIN_GAIN_PER_ROW)
        if len(gains) > 1 and gains[-1] < min(gains[-2], min_gain):
            break
    return best_penalty, best_points


class _Basis:
    """Dense features along their principal axes, where L-BFGS needs a fifth of the steps."""

    def __init__(self, problem: Problem, ngram_weight: float) -> None:
        self._ngram_weight = np.float32(ngram_weight)
        self._output = problem.output
        self._mean, scale = problem.standardisation()
        parts = np.array_split(problem.features, -(-len(problem) // 4096))  # to avoid a copy of the whole
        scaled = ((part - self._mean) * scale for part in parts)
        if 2 * len(problem) < problem.width:
            axes = np.linalg.svd(np.vstack(list(scaled)), full_matrices=False)[2].T
        else:
            axes = np.linalg.eigh(sum(part.T @ part for part in scaled))[1]
        self._axes = scale[:, None] * axes
        self._label_mean = 0.0
        self._label_scale = 1.0
        if problem.output.link == "identity":
            self._label_mean = problem.y.mean()
            self._label_scale = problem.y.std() or 1.0

    def rotate(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return (features - self._mean) @ self._axes

    def scaled_labels(self, y: NDArray[np.generic]) -> NDArray[np.float32]:
        """A column for each output. Two classes need only one, for the logit of the second."""
        matrix = self._output.as_matrix(y)
        if self._output == _BINARY:
            matrix = matrix[:, 1:]
        if self._output.link == "identity":
            matrix = (matrix - self._label_mean) / self._label_scale
        return matrix.astype(np.float32)

    def head(self, point: Point) -> Head:
        dense = self._axes.shape[1]
        weights = np.vstack([self._axes @ point[:dense], self._ngram_weight * point[dense:-1]])
        weights = weights * np.float32(self._label_scale)
        offset = self._label_mean + self._label_scale * point[-1].astype(np.float64)
        offset -= self._mean.astype(np.float64) @ weights[: len(self._mean)]
        if self._output == _BINARY:
            weights = np.pad(weights, ((0, 0), (1, 0)))
            offset = np.pad(offset, (1, 0))
        return Head(Affine(weights), offset, len(weights), self._output.link)


class _Loss:
    """The loss on some rows. A point has a row for each dense and each sparse feature, and then the bias."""

    def __init__(self, problem: Problem) -> None:
        self.rows = len(problem)
        self._dense = problem.features
        self._sparse = csr_array((self.rows, 0), dtype="f4") if problem.sparse is None else problem.sparse
        self._y = problem.y
        self._weights = problem.weights.astype(np.float32)[:, None]
        self._link = "sigmoid" if problem.output == _BINARY else problem.output.link
        outputs = self._y.shape[1]
        # About the mean second derivative of a row's loss, once the fit is under way.
        curvatures = {"identity": 1.0, "sigmoid": 0.15 / outputs**0.5, "softmax": 0.3 / outputs}
        self._curvature = curvatures[self._link]
        penalties = {"identity": 270.0, "sigmoid": 30 / outputs**0.5, "softmax": 30 / outputs}
        self.strongest_penalty = penalties[self._link]
        dense_squares = np.einsum("ij,ij->j", self._dense, self._dense)
        sparse_squares = self._sparse.power(2).sum(axis=0)
        self._squares = np.concatenate([dense_squares, sparse_squares, [self.rows]]).astype("f4")[:, None]

    def start(self) -> Point:
        point = np.zeros((len(self._squares), self._y.shape[1]), np.float32)
        if self._link != "identity":
            share = ((self._y * self._weights).sum(axis=0) + 0.5) / (self._weights.sum() + 1)
            point[-1] = np.log(share / (1 - share) if self._link == "sigmoid" else share)
        return point

    def at(self, point: Point) -> tuple[float, NDArray[np.float32]]:
        """The loss, and its derivative with respect to each row's scores."""
        dense = self._dense.shape[1]
        scores = self._dense @ point[:dense] + self._sparse @ point[dense:-1] + point[-1]
        if self._link == "identity":
            outputs = scores
            losses = (scores - self._y) ** 2 / 2
        elif self._link == "sigmoid":
            outputs = sigmoid(scores)
            losses = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - scores * self._y
        else:
            scores -= scores.max(axis=1, keepdims=True)
            odds = np.exp(np.maximum(scores, -40))  # smaller numbers are denormal in products, and slow
            total = odds.sum(axis=1, keepdims=True)
            outputs = odds / total
            losses = (np.log(total) - scores) * self._y
        loss = float((losses * self._weights).sum(dtype=np.float64))
        return loss, (outputs - self._y) * self._weights

    def solve(self, penalty: float, start: Point | None = None) -> Point:
        dense = self._dense.shape[1]

        def penalised(point: Point) -> tuple[float, Point]:
            loss, errors = self.at(point)
            gradient = penalty * point
            gradient[:dense] += self._dense.T @ errors
            gradient[dense:-1] += self._sparse.T @ errors
            gradient[-1] = errors.sum(axis=0)
            return loss + penalty / 2 * float(np.vdot(point[:-1], point[:-1])), gradient

        multiplications = (self._dense.size + self._sparse.nnz) * self._y.shape[1]
        tolerance = 1e-7 if multiplications < _SMALL_PROBLEM else 1e-3
        curvature = self._curvature * self._squares + np.float32(penalty)
        return minimize(penalised, self.start() if start is None else start, curvature, tolerance)
