"""How a model did on rows that it was not fitted on. Prediction sets and review thresholds come from this."""

import math
from dataclasses import dataclass, fields
from functools import cached_property
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.novelty import DEFAULT_SCOPE, Scores
from embedpipe.trust.proportions import wilson_lower_bound

_MIN_CONFIDENCE = 0.5  # below it, a prediction is more likely wrong than right
_MIN_AUTOMATED_ROWS = 20  # fewer could reach a target by luck
_NOVELTY_POWERS = 0, 0.125, 0.25, 0.5, 1, 2
_MIN_OUT_OF_SCOPE_ROWS = 10  # to choose among those powers


def rows_needed(level: float) -> int:
    """The fewest rows that can support a coverage or a scope."""
    return math.ceil(round(level / (1 - level), 6))


def rows_needed_for_accuracy(level: float) -> int:
    """The fewest rows that can support a target accuracy, even if all of them are right."""
    return max(rows_needed(level), _MIN_AUTOMATED_ROWS)


@dataclass(frozen=True)
class ReviewRule:
    """Decides which rows can be automated."""

    scope: float
    novelty_power: float = 0.0
    threshold: float = 0.0  # of `reliability`; infinite if every row needs review

    @property
    def is_reachable(self) -> bool:
        return math.isfinite(self.threshold)

    def reliability(self, confidences: Scores, novelty: Scores) -> Scores:
        """The confidence, discounted by the novelty."""
        return confidences * (1 - novelty) ** self.novelty_power

    def is_automated(self, confidences: Scores, novelty: Scores) -> NDArray[np.bool_]:
        is_eligible = (confidences >= _MIN_CONFIDENCE) & (novelty <= self.scope)
        return is_eligible & (self.reliability(confidences, novelty) >= self.threshold)


@dataclass(frozen=True)
class SetRule:
    """Decides how large the prediction sets or intervals are."""

    margin: float  # infinite if there are too few rows for the coverage
    counts_out_of_scope: bool  # if not, the coverage holds only for the rows that have a known class

    def is_counted(self, nonconformity: Scores) -> NDArray[np.bool_]:
        """The rows to which the coverage applies."""
        return np.isfinite(nonconformity) | self.counts_out_of_scope

    def is_covered(self, nonconformity: Scores) -> NDArray[np.bool_]:
        return np.isfinite(nonconformity) & (nonconformity <= self.margin)


@dataclass(frozen=True)
class HeldOutScores:
    """Each array has one value for each row."""

    nonconformity: Scores  # infinite for a row that is out of scope, because no set can contain its label
    confidences: Scores  # 0 for a model without probabilities
    is_correct: NDArray[np.bool_]
    novelty: Scores  # 0 for a model without a detector
    top_classes: NDArray[np.int64]  # the index of the largest output

    def __len__(self) -> int:
        return len(self.nonconformity)

    @property
    def is_in_scope(self) -> NDArray[np.bool_]:
        return np.isfinite(self.nonconformity)

    def set_rule(self, coverage: float) -> SetRule:
        """The conformal quantile of the nonconformity scores.

        Rows that are out of scope count as misses. If they alone would break the promise, they are left out.
        """
        in_scope = self._sorted_nonconformity
        for rows in len(self), len(in_scope):
            rank = math.ceil(round((rows + 1) * coverage, 9))
            if rank <= len(in_scope):
                return SetRule(float(in_scope[rank - 1]), counts_out_of_scope=rows == len(self))
        return SetRule(math.inf, counts_out_of_scope=False)

    def review_rule(self, accuracy: float, scope: float | None = None) -> ReviewRule:
        """The rule that automates the most rows that reach `accuracy`, with one standard error to spare."""
        lenient = ReviewRule(scope or DEFAULT_SCOPE, self._novelty_power)
        order = self._most_reliable_first
        rows = order[lenient.is_automated(self.confidences, self.novelty)[order]]
        reliability = lenient.reliability(self.confidences[rows], self.novelty[rows])
        counts = np.arange(1, len(rows) + 1)
        is_reached = wilson_lower_bound(np.cumsum(self.is_correct[rows]), counts, 1) >= accuracy - 1e-12
        is_last_of_tie = np.diff(reliability, append=-1) < 0
        candidates = np.flatnonzero(is_reached & is_last_of_tie & (counts >= _MIN_AUTOMATED_ROWS))
        if not len(candidates):
            return ReviewRule(lenient.scope, threshold=math.inf)
        if candidates[-1] == len(rows) - 1:
            return lenient
        return ReviewRule(lenient.scope, lenient.novelty_power, float(reliability[candidates[-1]]))

    @cached_property
    def _sorted_nonconformity(self) -> Scores:
        return np.sort(self.nonconformity[self.is_in_scope])

    @cached_property
    def _novelty_power(self) -> float:
        """Confidence alone misses errors that are out of scope. With examples of those, novelty can help.

        The best power has the highest accuracy, averaged over every share of rows that could be automated.
        """
        if np.count_nonzero(~self.is_in_scope) < _MIN_OUT_OF_SCOPE_ROWS:
            return 0.0

        def mean_accuracy(power: float) -> float:
            correct = np.cumsum(self.is_correct[self._order(power)])
            return float(np.mean(correct / np.arange(1, len(self) + 1)))

        return max(_NOVELTY_POWERS, key=mean_accuracy)

    @cached_property
    def _most_reliable_first(self) -> NDArray[np.int64]:
        return self._order(self._novelty_power)

    def _order(self, novelty_power: float) -> NDArray[np.int64]:
        reliability = ReviewRule(DEFAULT_SCOPE, novelty_power).reliability(self.confidences, self.novelty)
        return np.argsort(-reliability, kind="stable")

    @property
    def _arrays(self) -> dict[str, NDArray[Any]]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def concat(self, other: Self) -> Self:
        theirs = other._arrays
        return type(self)(*(np.concatenate([ours, theirs[name]]) for name, ours in self._arrays.items()))

    def where(self, is_taken: NDArray[np.bool_], other: Self) -> Self:
        """These scores for the marked rows, and for the rest those of another model on the same rows."""
        theirs = other._arrays
        return type(self)(*(np.where(is_taken, ours, theirs[name]) for name, ours in self._arrays.items()))

    def save(self, path: Path) -> None:
        path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in self._arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))
