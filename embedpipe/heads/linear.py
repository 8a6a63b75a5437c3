"""Fitting logistic or ridge regression, on dense blocks and sparse n-grams together."""

from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from embedpipe.config.heads import Linear
from embedpipe.heads.lbfgs import Point, minimize
from embedpipe.heads.problem import Fitted, Problem, Rows
from embedpipe.heads.stored import Affine, Head, sigmoid

_PENALTY_WITHOUT_TUNING = 0.1
_PENALTIES_TRIED, _LEAST_GAIN, _LEAST_GAIN_A_ROW = 10, 0.005, 0.001
_ROWS_TO_JUDGE = 1000  # held out, to pick the penalty
_FEW_ROWS_A_CLASS, _FEW_ROWS = 32, 2500
_SMALL = 100_000  # multiplications in a pass over the rows; below it, an exact fit costs nothing

Map = Callable[..., Iterable[Point]]


def fit_linear(problem: Problem, settings: Linear) -> Fitted:
    """From a few rows of many classes, n-grams are learnt by heart. So the folds may halve their weight."""
    is_few = len(problem.targets) <= min(_FEW_ROWS_A_CLASS * problem.classes, _FEW_ROWS)
    if not (is_few and problem.sparse is not None and problem.splits and settings.penalty == "auto"):
        return fit_weighted(problem, settings.penalty, 1.0)
    truths = (
        problem.targets
        if problem.link == "sigmoid"
        else problem.targets[:, None] == np.arange(problem.classes)
    )
    fits = (fit_weighted(problem, "auto", ngram_weight) for ngram_weight in (1.0, 0.5))
    return min(fits, key=lambda fit: np.square(fit.held_out(problem) - truths)[problem.folds >= 0].sum())


def fit_weighted(problem: Problem, penalty: float | Literal["auto"], ngram_weight: float) -> Fitted:
    basis, is_tuned = _Basis(problem, ngram_weight), penalty == "auto"
    rotated = replace(problem, features=basis.rotate(problem.features), targets=basis.targets(problem))
    if problem.sparse is not None and ngram_weight != 1:
        rotated = replace(rotated, sparse=problem.sparse * np.float32(ngram_weight))
    splits, link = problem.splits, problem.link
    strength = _PENALTY_WITHOUT_TUNING if penalty == "auto" else penalty
    found: list[Point] = []

    def loss_on(rows: Rows | None) -> _Loss:
        return _Loss(rotated if rows is None else rotated.take(rows), link)

    def solve(rows: Rows | None) -> Point:
        """No fold starts from another's answer, which has seen its rows."""
        return loss_on(rows).solve(strength, found[0] if found and rows is None else None)

    with ThreadPoolExecutor(problem.threads) as threads:
        each: Map = threads.map if problem.threads > 1 else map  # Ctrl-C need not wait for a thread
        if is_tuned and splits:
            enough = 1 + np.searchsorted(np.cumsum([len(held) for _, held in splits]), _ROWS_TO_JUDGE)
            strength, found = _tune([(loss_on(fit), loss_on(held)) for fit, held in splits[:enough]], each)
        final, *rest = each(solve, [None, *(fit for fit, _ in splits[len(found) :])])
    return Fitted(
        basis.head(final),
        list(map(basis.head, found + rest)),
        {"penalty": strength, "ngram_weight": ngram_weight},
    )


def _tune(folds: list[tuple["_Loss", "_Loss"]], each: Map) -> tuple[float, list[Point]]:
    """Weaken the penalty until the held-out loss levels off. Each fit starts from the best one's answer."""
    fits, judges = zip(*folds, strict=True)
    best, rows = (0.0, [fit.start() for fit in fits]), sum(judge.rows for judge in judges)
    losses: list[float] = []
    for penalty in (fits[0].strongest_penalty / 3**step for step in range(_PENALTIES_TRIED)):
        points = list(each(_Loss.solve, fits, [penalty] * len(fits), best[1]))
        losses.append(sum(judge.at(point)[0] for judge, point in zip(judges, points, strict=True)) / rows)
        if losses[-1] == min(losses):
            best = penalty, points
        gains = -np.diff(losses)  # at the strongest penalties they are small too, but growing
        if len(gains) > 1 and gains[-1] < min(gains[-2], max(_LEAST_GAIN * losses[-1], _LEAST_GAIN_A_ROW)):
            break
    return best


class _Basis:
    """Dense features along their principal axes, where L-BFGS needs a fifth of the steps.

    Each block first gets the same total variance, so that a lone cosine counts as much as a wide block.
    """

    def __init__(self, problem: Problem, ngram_weight: float) -> None:
        self._ngram_weight = np.float32(ngram_weight)
        self._mean, self._link, self._classes = problem.features.mean(axis=0), problem.link, problem.classes
        parts = np.array_split(problem.features, -(-len(problem.features) // 4096))  # no copy of the whole
        squares = sum(((part - self._mean) ** 2).sum(axis=0) for part in parts) / len(problem.features)
        variances = np.add.reduceat(squares, np.cumsum([0, *problem.block_widths[:-1]]))
        spreads = np.sqrt(np.where(variances > 1e-12, variances, 1))
        scale = np.repeat((problem.emphasis or 1) / spreads, problem.block_widths).astype(np.float32)
        scaled = ((part - self._mean) * scale for part in parts)
        if 2 * len(problem.features) < problem.width:
            axes = np.linalg.svd(np.vstack(list(scaled)), full_matrices=False)[2].T
        else:
            axes = np.linalg.eigh(sum(part.T @ part for part in scaled))[1]
        self._axes = scale[:, None] * axes
        self._centre, self._unit = 0.0, 1.0
        if problem.link == "identity":
            self._centre, self._unit = problem.targets.mean(), problem.targets.std() or 1.0

    def rotate(self, features: NDArray[np.float32]) -> NDArray[np.float32]:
        return (features - self._mean) @ self._axes

    def targets(self, problem: Problem) -> NDArray[np.float32]:
        """A column for each output. Two classes have one: the logit of the second."""
        if self._link == "softmax":
            return np.eye(self._classes, dtype=np.float32)[problem.targets.astype(int), self._classes == 2 :]
        return ((problem.targets - self._centre) / self._unit).reshape(len(problem.targets), -1).astype("f4")

    def head(self, point: Point) -> Head:
        edge = self._axes.shape[1]
        weights = np.vstack([self._axes @ point[:edge], self._ngram_weight * point[edge:-1]]) * np.float32(
            self._unit
        )
        offset = self._centre + self._unit * point[-1].astype(np.float64)
        offset -= self._mean.astype(np.float64) @ weights[: len(self._mean)]
        if self._link == "softmax" and self._classes == 2:
            weights, offset = np.pad(weights, ((0, 0), (1, 0))), np.pad(offset, (1, 0))
        return Head(Affine(weights), offset, len(weights), self._link)


class _Loss:
    """The loss on some rows. A point has a row for each dense and sparse feature, then the bias."""

    def __init__(self, rows: Problem, link: str) -> None:
        self._dense, self._targets, self.rows = rows.features, rows.targets, len(rows.targets)
        self._sparse = csr_array((len(rows.targets), 0), dtype="f4") if rows.sparse is None else rows.sparse
        self._weights, outputs = rows.weights.astype(np.float32)[:, None], rows.targets.shape[1]
        self._link = "sigmoid" if link == "softmax" and outputs == 1 else link
        # About the mean second derivative of a row's loss, once the fit is under way.
        self._bend = {"identity": 1.0, "sigmoid": 0.15 / outputs**0.5, "softmax": 0.3 / outputs}[self._link]
        penalties = {"identity": 270.0, "sigmoid": 30 / outputs**0.5, "softmax": 30 / outputs}
        self.strongest_penalty = penalties[self._link]
        dense, sparse = np.einsum("ij,ij->j", self._dense, self._dense), self._sparse.power(2).sum(axis=0)
        self._energy = np.concatenate([dense, sparse, [len(self._dense)]]).astype(np.float32)[:, None]

    def start(self) -> Point:
        point = np.zeros((len(self._energy), self._targets.shape[1]), np.float32)
        if self._link != "identity":
            share = ((self._targets * self._weights).sum(axis=0) + 0.5) / (self._weights.sum() + 1)
            point[-1] = np.log(share / (1 - share) if self._link == "sigmoid" else share)
        return point

    def at(self, point: Point) -> tuple[float, NDArray[np.float32]]:
        """The loss, and its derivative by each row's scores."""
        edge = self._dense.shape[1]
        scores = self._dense @ point[:edge] + self._sparse @ point[edge:-1] + point[-1]
        if self._link == "identity":
            outputs, losses = scores, (scores - self._targets) ** 2 / 2
        elif self._link == "sigmoid":
            outputs = sigmoid(scores)
            losses = np.maximum(scores, 0) + np.log1p(np.exp(-np.abs(scores))) - scores * self._targets
        else:
            scores -= scores.max(axis=1, keepdims=True)
            odds = np.exp(np.maximum(scores, -40))  # smaller numbers are denormal in products, and slow
            total = odds.sum(axis=1, keepdims=True)
            outputs, losses = odds / total, (np.log(total) - scores) * self._targets
        return float((losses * self._weights).sum(dtype=np.float64)), (
            outputs - self._targets
        ) * self._weights

    def solve(self, penalty: float, start: Point | None = None) -> Point:
        def penalised(point: Point) -> tuple[float, Point]:
            (loss, errors), edge = self.at(point), self._dense.shape[1]
            gradient = penalty * point
            gradient[:edge] += self._dense.T @ errors
            gradient[edge:-1] += self._sparse.T @ errors
            gradient[-1] = errors.sum(axis=0)
            return loss + penalty / 2 * float(np.vdot(point[:-1], point[:-1])), gradient

        work = (self._dense.size + self._sparse.nnz) * self._targets.shape[1]
        tolerance = 1e-7 if work < _SMALL else 1e-3
        curvature = self._bend * self._energy + np.float32(penalty)
        return minimize(penalised, self.start() if start is None else start, curvature, tolerance)
