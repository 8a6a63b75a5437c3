"""Warnings, notes and progress. The library sends them to a reporter, and never prints them itself."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from enum import StrEnum, auto

Advance = Callable[[float], None]  # moves a progress bar on by a number of units


class Code(StrEnum):
    """The kinds of warning. Users' scripts depend on these names, so a code is never renamed."""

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
    MISTYPED_LABELS = auto()
    NO_BETTER_THAN_BASELINE = auto()
    NO_CORRECTIONS = auto()
    NO_LABELS = auto()
    NO_VALID_ROWS = auto()
    NOT_ENGLISH = auto()
    OLD_MODEL = auto()
    OPEN_SERVER = auto()
    PRECISION_FALLBACK = auto()
    RARE_CLASSES = auto()
    REPEATED_IDS = auto()
    RUN_FAILED = auto()
    SHARED_TEXTS = auto()
    SHORT_ROWS = auto()
    SKIPPED_ROWS = auto()
    SMALL_VOCABULARY = auto()
    SOURCE_CHANGED = auto()
    STRAY_QUOTES = auto()
    UNREACHABLE = auto()
    UNREADABLE_EXTRAS = auto()
    UNSEEN_LABELS = auto()
    UNUSABLE_GPU = auto()
    UNUSED_FIELD = auto()


@dataclass(frozen=True)
class Notice:
    """A warning."""

    code: Code
    message: str


class Reporter:
    """Collects warnings and shows nothing. The command line has a subclass that prints."""

    draws_bars = False

    def __init__(self) -> None:
        self.warnings: list[Notice] = []

    def warn(self, code: Code, message: str) -> None:
        """Record and show a warning, unless the same one has been given already."""
        notice = Notice(code, message)
        if notice not in self.warnings:
            self.warnings.append(notice)
            self.show_warning(notice)

    def show_warning(self, notice: Notice) -> None:
        """Show a warning. This is called once for each distinct one."""

    def note(self, message: str) -> None:
        """Report what is happening."""

    def waiting(self, message: str) -> None:
        """Report why the run is blocked. Unlike a note, this is shown even in quiet mode."""
        self.note(message)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        """Track `total` units of work. Call the yielded function with the units just completed."""
        self.note(label)
        yield lambda units: None


class Muted(Reporter):
    """A reporter for background work. It forwards only waits, which would otherwise look like a hang."""

    def __init__(self, shown: Reporter) -> None:
        super().__init__()
        self._shown = shown  # the reporter that the user sees

    def waiting(self, message: str) -> None:
        self._shown.waiting(message)
