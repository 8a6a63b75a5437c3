"""The results of an audit of the data. They are apart from `audit`, which is slow to import."""

from dataclasses import dataclass

from embedpipe.evaluation.quoted_rows import QuotedRow


@dataclass(frozen=True)
class SuspectLabel:
    row: QuotedRow
    suggestion: str  # empty if none is shown
    suspicion: float
    is_disputed: bool  # the head would give another label


@dataclass(frozen=True)
class CurvePoint:
    rows: int
    score: float | None


@dataclass(frozen=True)
class EmbeddingMap:
    points: list[list[float]]
    values: list[float]  # as `Target.map_values` gives them


@dataclass(frozen=True)
class Audit:
    suspects: list[SuspectLabel]
    learning_curve: list[CurvePoint]  # empty without validation rows
    map: EmbeddingMap
