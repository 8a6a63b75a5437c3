"""Using threads to overlap the steps of a stream of work."""

import os
from collections import deque
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing
from typing import TypeVar

ItemT = TypeVar("ItemT")
PreparedT = TypeVar("PreparedT")
OutputT = TypeVar("OutputT")


def usable_cores() -> int:
    """Return the number of physical cores that this process may use, within any container limit."""
    from joblib import cpu_count

    return cpu_count(only_physical_cores=True)


def limit_native_threads(threads: int) -> None:
    """Size the thread pools of native libraries that are imported later, here or in a child process."""
    for library in "OMP", "OPENBLAS", "RAYON":
        os.environ[f"{library}_NUM_THREADS"] = str(threads)


def prefetch(items: Iterable[ItemT]) -> Generator[ItemT, None, None]:
    """Yield `items` while a thread produces the next one. The thread is never more than one item ahead."""
    wrapped = ((item,) for item in items)  # so that None can mark the end, even if an item is None
    with ThreadPoolExecutor(1) as thread:
        future = thread.submit(next, wrapped, None)
        while (ready := future.result()) is not None:
            future = thread.submit(next, wrapped, None)
            yield ready[0]


def overlapped(
    prepare: Callable[[ItemT], PreparedT],
    finish: Callable[[PreparedT], OutputT],
    items: Iterable[ItemT],
    workers: int,
) -> Generator[OutputT, None, None]:
    """Yield `finish(prepare(item))` for each item, in order.

    With one worker, the calling thread finishes an item while another thread prepares the next. With more,
    each worker thread prepares and finishes a whole item.
    """
    if workers == 1:
        with closing(prefetch(map(prepare, items))) as prepared:
            yield from map(finish, prepared)
        return

    def process(item: ItemT) -> OutputT:
        return finish(prepare(item))

    futures: deque[Future[OutputT]] = deque()
    with ThreadPoolExecutor(workers) as pool:
        for item in items:
            futures.append(pool.submit(process, item))
            if len(futures) > workers:
                yield futures.popleft().result()
        while futures:
            yield futures.popleft().result()
