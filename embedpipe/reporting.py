"""How the library speaks without printing: warnings, notes and progress go to a reporter."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto

Advance = Callable[[float], None]


class Code(StrEnum):
    """Users' scripts gate on these names, so a code is never renamed."""

    CACHE_DAMAGED = auto()
    COLUMN_RENAMED = auto()
    CONFLICTING_LABELS = auto()
    CUT_TEXTS = auto()
    DRIFT = auto()
    EMPTY_TEXTS = auto()
    IMBALANCED = auto()
    LATE_HEADER = auto()
    LOW_RECALL = auto()
    MERGED_LABELS = auto()
    NO_BETTER_THAN_BASELINE = auto()
    NO_CORRECTIONS = auto()
    NO_LABELS = auto()
    NO_VALID_ROWS = auto()
    NOT_ENGLISH = auto()
    OLD_MODEL = auto()
    PRECISION_FALLBACK = auto()
    RARE_CLASSES = auto()
    REPEATED_IDS = auto()
    RUN_FAILED = auto()
    SHARED_TEXTS = auto()
    SHORT_ROWS = auto()
    SKIPPED_ROWS = auto()
    SMALL_VOCABULARY = auto()
    STRAY_QUOTES = auto()
    UNREACHABLE = auto()
    UNREADABLE_EXTRAS = auto()
    UNSEEN_LABELS = auto()
    UNUSABLE_GPU = auto()


@dataclass(frozen=True)
class Notice:
    code: Code
    message: str


class Reporter:
    """Collects warnings and shows nothing. The command line has a subclass that prints."""

    draws_bars = False

    def __init__(self) -> None:
        self.warnings: list[Notice] = []

    def warn(self, code: Code, message: str) -> None:
        if (notice := Notice(code, message)) not in self.warnings:
            self.warnings.append(notice)
            self.show_warning(notice)

    def show_warning(self, notice: Notice) -> None:
        """Called once for each distinct warning."""

    def note(self, message: str) -> None:
        """Say what is happening."""

    def waiting(self, message: str) -> None:
        """Say why nothing is happening. It is shown also where notes are not."""
        self.note(message)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """Track `total` units of work. Call the yielded function with each number of units done."""
        self.note(label)
        yield lambda units: None


class Muted(Reporter):
    """For work on the side. It passes on nothing but a wait, which would look like a hang."""

    def __init__(self, shown: Reporter) -> None:
        super().__init__()
        self._shown = shown

    def waiting(self, message: str) -> None:
        self._shown.waiting(message)
