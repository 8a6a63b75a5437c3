"""Whether a file has clearly more novel rows than the rows that set a model's thresholds."""

from dataclasses import dataclass
from math import lgamma, log
from typing import Self

import numpy as np
from numpy.typing import NDArray

from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import DEFAULT_SCOPE, Scores

_BORDERLINE_NOVELTY = 0.75
_SIGNIFICANCE = 0.001
_PRIOR_ROWS = 20  # a class's share is shrunk towards the overall share by this many rows
# A large file differs significantly from any other, even where that is harmless. So a share must exceed the
# usual one by a tolerance.
_NOVEL_TOLERANCE = 0.025  # 15% of rows out of scope add about 7 points if only half of them are caught
_BORDERLINE_TOLERANCE = 0.12
Counts = NDArray[np.int64]  # of rows, by their most probable class


@dataclass(frozen=True)
class NoveltyCounts:
    rows: Counts
    novel: Counts  # they are out of scope
    borderline: Counts  # they are in scope, but near its edge

    @classmethod
    def of(cls, novelty: Scores, top_classes: NDArray[np.int64], classes: int) -> Self:
        is_novel = novelty > DEFAULT_SCOPE
        is_borderline = (novelty > _BORDERLINE_NOVELTY) & ~is_novel
        selections = top_classes, top_classes[is_novel], top_classes[is_borderline]
        return cls(*(np.bincount(selected, minlength=classes) for selected in selections))


@dataclass(frozen=True)
class Drift:
    share: float  # of the file's rows that are novel, or of its other rows that are borderline
    usual_share: float
    is_clear: bool
    is_borderline: bool = False  # which of the two the shares are


@dataclass(frozen=True)
class DriftTest:
    usual: NoveltyCounts
    min_novel_share: float = 1 - DEFAULT_SCOPE
    novel_tolerance: float = _NOVEL_TOLERANCE

    @classmethod
    def of(cls, held_out: HeldOutScores, classes: int) -> Self:
        return cls(NoveltyCounts.of(held_out.novelty, held_out.top_classes, classes))

    def __call__(self, file: NoveltyCounts) -> Drift:
        """Compare the share of novel rows, and then the share of borderline rows among the others.

        If the held-out rows have many novel ones, a file can have no more than that and still be far harder.
        """
        usual = self.usual
        novel = _compare(
            file.novel, file.rows, usual.novel, usual.rows, self.min_novel_share, self.novel_tolerance
        )
        borderline = _compare(
            file.borderline,
            file.rows - file.novel,
            usual.borderline,
            usual.rows - usual.novel,
            min_share=1 - _BORDERLINE_NOVELTY / DEFAULT_SCOPE,
            tolerance=_BORDERLINE_TOLERANCE,
        )
        if borderline.is_clear and not novel.is_clear:
            return Drift(borderline.share, borderline.usual_share, is_clear=True, is_borderline=True)
        return novel


def _compare(
    marked: Counts, rows: Counts, usual_marked: Counts, usual_rows: Counts, min_share: float, tolerance: float
) -> Drift:
    """Test whether the share of marked rows exceeds the usual one by more than the tolerance.

    Some classes look more novel than others. So that a file of only such a class is no drift, it is compared
    with the usual rows in its own mix of classes.
    """
    total = int(rows.sum())
    usual_total = max(int(usual_rows.sum()), 1)
    overall_share = max(int(usual_marked.sum()) / usual_total, min_share)
    if not total:
        return Drift(0.0, overall_share, is_clear=False)
    mix = rows / total
    class_rows = usual_rows + _PRIOR_ROWS
    class_shares = (usual_marked + _PRIOR_ROWS * overall_share) / class_rows
    usual_share = max(float(mix @ class_shares), overall_share)
    share = int(marked.sum()) / total
    limit = usual_share + tolerance
    if share <= limit:
        return Drift(share, usual_share, is_clear=False)

    # A binomial test. The usual share is an estimate too, so the file counts as fewer rows than it has.
    trials = 1 / (1 / total + max(np.sum(mix**2 / class_rows), 1 / usual_total))
    return Drift(share, usual_share, _is_significant(share * trials, (1 - share) * trials, limit))


def _is_significant(marked: float, unmarked: float, share: float) -> bool:
    """Whether so many marked rows would be very unlikely at this share."""
    log_ways = lgamma(marked + unmarked + 1) - lgamma(marked + 1) - lgamma(unmarked + 1)
    if log_ways + marked * log(share) + (unmarked + 1) * log(1 - share) > log(_SIGNIFICANCE):
        return False  # the first term of the p-value is too large already
    from scipy.special import betainc  # slow to import, and an ordinary file never needs it

    return bool(betainc(marked, unmarked + 1, share) < _SIGNIFICANCE)
