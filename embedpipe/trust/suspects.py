"""Which labels a head that never saw them disagrees with most.

A class that the head has not learnt is no evidence against a row: it would doubt the right rows of it too.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray
from rapidfuzz import fuzz

_LEAST_RECALL = 0.3  # of a class that is learnt
_TYPO_SIMILARITY = 80
# One of several labels is learnt if its own rows get this mean probability, and this many times its share.
_LEAST_MEAN_PROBABILITY, _LEAST_LIFT = 0.15, 2
_SHORTFALL_OF_A_WRONG_LABEL = 0.75


@dataclass(frozen=True)
class Suspects:
    suspicion: NDArray[np.float64]
    suggestions: NDArray[Any]  # in the form of the truths


@dataclass(frozen=True)
class NumberAudit:
    def __call__(self, truths: NDArray[Any], outputs: NDArray[Any]) -> Suspects:
        return Suspects(np.abs(outputs[:, 0] - truths), outputs[:, 0])


@dataclass(frozen=True)
class ClassAudit:
    classes: Sequence[str]
    is_learnt: NDArray[np.bool_]

    @classmethod
    def fit(cls, truths: NDArray[Any], outputs: NDArray[Any], classes: Sequence[str]) -> "ClassAudit":
        truths = truths.astype(np.int64)
        hits = np.bincount(truths, outputs.argmax(axis=1) == truths, len(classes))
        return cls(
            classes, (hits > 0) & (hits >= _LEAST_RECALL * np.bincount(truths, minlength=len(classes)))
        )

    def __call__(self, truths: NDArray[Any], outputs: NDArray[Any]) -> Suspects:
        """By the probability that a label is not the right one.

        The margin to the likeliest class would do worse: it puts hard rows between two close classes first.
        """
        truths, likeliest = truths.astype(np.int64), outputs.argmax(axis=1)
        is_given = truths[:, None] == np.arange(len(self.classes))
        is_judged = (is_given & self.is_learnt).any(axis=1)
        for row in np.flatnonzero(~is_judged & is_given.any(axis=1)):  # a mistyped class is never learnt
            given, suggested = self.classes[truths[row]], self.classes[likeliest[row]]
            is_judged[row] = self.is_learnt[likeliest[row]] and _is_typo(given, suggested)
        suspicion = 1 - (outputs * is_given).sum(axis=1)
        return Suspects(suspicion * is_judged, np.where(is_judged, likeliest, truths))


def _is_typo(given: str, suggested: str) -> bool:
    """Names that differ in a number, such as "tier 1" and "tier 2", are two classes."""
    has_same_digits = list(filter(str.isdigit, given)) == list(filter(str.isdigit, suggested))
    return has_same_digits and fuzz.ratio(given.casefold(), suggested.casefold()) >= _TYPO_SIMILARITY


@dataclass(frozen=True)
class MultiLabelAudit:
    usual: NDArray[
        np.float64
    ]  # each label's mean probability on the rows that have it; 0 if it is not learnt

    @classmethod
    def fit(cls, truths: NDArray[np.bool_], outputs: NDArray[Any]) -> "MultiLabelAudit":
        rows = truths.sum(axis=0)
        usual, shares = (outputs * truths).sum(axis=0) / np.maximum(rows, 1), rows / max(len(truths), 1)
        return cls(usual * (usual >= np.clip(_LEAST_LIFT * shares, _LEAST_MEAN_PROBABILITY, 0.5)))

    def __call__(self, truths: NDArray[np.bool_], outputs: NDArray[Any]) -> Suspects:
        """A row is suspect if it lacks a likely label, or has one that is far less likely than usual."""
        truths = truths[:, : outputs.shape[1]]
        shortfalls = np.maximum(self.usual - outputs, 0) / np.maximum(self.usual, 1e-9) * truths
        suspicion = 1 - (1 - shortfalls.max(axis=1)) * (1 - (outputs * ~truths).max(axis=1))
        return Suspects(suspicion, np.where(truths, shortfalls < _SHORTFALL_OF_A_WRONG_LABEL, outputs >= 0.5))


Audit = NumberAudit | ClassAudit | MultiLabelAudit
