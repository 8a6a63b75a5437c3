"""Overlapping the steps of a stream."""

from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

T = TypeVar("T")
Prepared = TypeVar("Prepared")
Result = TypeVar("Result")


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


def overlapped(
    prepare: Callable[[T], Prepared], finish: Callable[[Prepared], Result], items: Iterable[T], at_once: int
) -> Generator[Result, None, None]:
    """Yield `finish(prepare(item))` for each item, in order.

    With `at_once` of 1, this thread finishes an item while another prepares the next. With more, that many
    threads each take a whole item.
    """
    if at_once == 1:
        with closing(prefetch(map(prepare, items))) as prepared:
            yield from map(finish, prepared)
        return
    started: deque[Future[Result]] = deque()
    with ThreadPoolExecutor(at_once) as pool:
        for item in items:
            started.append(pool.submit(lambda item: finish(prepare(item)), item))
            if len(started) > at_once:
                yield started.popleft().result()
        while started:
            yield started.popleft().result()
