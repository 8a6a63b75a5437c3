"""Overlapping the steps of a stream."""

from collections.abc import Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

T = TypeVar("T")


def usable_cores() -> int:
    """The physical cores that this process may use, within a container's limit."""
    from joblib import cpu_count

    return cpu_count(only_physical_cores=True)


def prefetch(items: Iterable[T]) -> Generator[T, None, None]:
    """Yield `items` while a thread makes the next one. It never runs more than one ahead."""
    remaining = ((item,) for item in items)
    with ThreadPoolExecutor(1) as thread:
        upcoming = thread.submit(next, remaining, None)
        while (ready := upcoming.result()) is not None:
            upcoming = thread.submit(next, remaining, None)
            yield ready[0]
