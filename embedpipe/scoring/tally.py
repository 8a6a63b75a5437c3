"""What is counted while rows are processed. The tallies of chunks, and of parts, add up."""

from dataclasses import dataclass, field
from typing import Self

import numpy as np

from embedpipe.tables.extras import add_examples


@dataclass
class Tally:
    """Its fields are plain JSON values, so the receipt of a finished part can hold them."""

    rows: int = 0
    empty_rows: int = 0
    truncated_rows: int = 0
    # Only for scoring:
    counts: dict[str, int] = field(default_factory=dict)  # of the rows that each flag marks
    novelty: list[list[int]] = field(default_factory=list)  # the fields of a `NoveltyCounts`
    unreadable: dict[str, dict[str, int]] = field(default_factory=dict)  # from `unreadable_cells`

    def add(self, other: Self) -> None:
        self.rows += other.rows
        self.empty_rows += other.empty_rows
        self.truncated_rows += other.truncated_rows
        for name, count in other.counts.items():
            self.counts[name] = self.counts.get(name, 0) + count
        if other.novelty:
            self.novelty = np.add(self.novelty or 0, other.novelty).tolist()
        for column, cells in other.unreadable.items():
            add_examples(self.unreadable.setdefault(column, {}), cells)
