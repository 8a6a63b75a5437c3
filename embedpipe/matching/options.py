"""The options of `match`, and their checks."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from numbers import Real
from typing import Literal

from embedpipe.config.settings import EncoderSettings
from embedpipe.errors import InputError
from embedpipe.matching.reranker import check_can_rerank
from embedpipe.model.manifest import SavedTask
from embedpipe.tables.table import Conventions

Threshold = float | Literal["auto"] | None

_MAX_TOP_K = 1000


@dataclass(frozen=True)
class MatchOptions:
    encoder: EncoderSettings
    top_k: int = 10
    model: SavedTask | None = None  # a pair model, to rerank the candidates
    threshold: Threshold = None
    sample: int | None = None
    seed: int = 0
    fields: Sequence[str] = ()  # each is COL or COL=RIGHT_COL
    conventions: Conventions = field(default_factory=Conventions)
    one_to_one: bool = False
    groups_all_rows: bool = False  # whether every row gets a group, even a row alone

    def __post_init__(self) -> None:
        if not 1 <= self.top_k <= _MAX_TOP_K:
            raise InputError(f"--top-k is {self.top_k}. Give a number from 1 to {_MAX_TOP_K:,}.")
        if self.sample is not None and self.sample < 1:
            raise InputError(f"--sample is {self.sample}. Give 1 or more.")
        if self.seed < 0:
            raise InputError(f"--seed is {self.seed}. Give 0 or more.")
        if self.sample and self.groups_all_rows:
            raise InputError(
                "--sample gives pairs to label, and --groups the final result. Use one at a time."
            )
        if self.model:
            check_can_rerank(self.model)
        max_score = math.inf if self.scores_are_numbers else 1
        if isinstance(self.threshold, float) and not self.threshold <= max_score:  # this also refuses NaN
            raise InputError(
                f"--threshold is {self.threshold:g}, which no score can reach. Give a value such as 0.8."
            )

    @property
    def scores_are_numbers(self) -> bool:
        """Whether a regression model gives the scores, on the scale of its labels."""
        return self.model is not None and self.model.task.target.link == "identity"


def parse_threshold(value: object, is_needed: bool) -> Threshold:
    """Read --threshold. Groups need one, so with them it is `auto` by default."""
    if value is None:
        return "auto" if is_needed else None
    if isinstance(value, Real):
        return float(value)
    if str(value).strip().casefold() == "auto":
        return "auto"
    try:
        return float(str(value))
    except ValueError:
        raise InputError(f"--threshold is {value!r}. Give a number such as 0.8, or auto.") from None
