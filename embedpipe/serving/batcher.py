"""Answering requests in batches. Those that arrive while the model is busy form the next one."""

import asyncio
from collections import deque
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any

from embedpipe.scoring.processor import InputBatch
from embedpipe.scoring.tally import Tally
from embedpipe.serving.bodies import NAME
from embedpipe.serving.limits import MAX_WAITING_REQUESTS, MAX_WAITING_ROWS, busy_error
from embedpipe.serving.served_model import Query

_ROWS_PER_BATCH = 256  # a larger one is no faster for each row, and makes its first request wait longer


@dataclass(frozen=True)
class Answer:
    predictions: list[dict[str, Any]]
    tally: Tally


class Batcher:
    """It lives in the event loop, and runs the model in one other thread."""

    def __init__(self, on_batch: Callable[[int], None]) -> None:
        """`on_batch` is told the number of rows in each batch."""
        self._on_batch = on_batch
        self._queue: deque[tuple[Query, asyncio.Future[Answer]]] = deque()
        self._rows = 0
        self._thread = ThreadPoolExecutor(1)
        self._running: asyncio.Task[None] | None = None

    def check_room(self, rows: int = 0) -> None:
        if len(self._queue) >= MAX_WAITING_REQUESTS or self._rows + rows > MAX_WAITING_ROWS:
            raise busy_error()

    async def answer(self, query: Query) -> Answer:
        if not len(query.cells):
            return Answer([], Tally())
        self.check_room(len(query.cells))
        future: asyncio.Future[Answer] = asyncio.get_running_loop().create_future()
        self._queue.append((query, future))
        self._rows += len(query.cells)
        if not self._running:
            self._running = asyncio.create_task(self._run())
        return await future

    async def _run(self) -> None:
        loop = asyncio.get_running_loop()
        while self._queue:
            queries, futures = zip(*self._next_batch(), strict=True)
            results = await loop.run_in_executor(self._thread, _answer_each, queries)
            for future, result in zip(futures, results, strict=True):
                if future.cancelled():
                    continue
                if isinstance(result, Exception):
                    future.set_exception(result)
                else:
                    future.set_result(result)
        self._running = None

    def _next_batch(self) -> list[tuple[Query, asyncio.Future[Answer]]]:
        """The oldest request, and the others that can share its pass through the model."""
        first = self._queue[0][0]
        batch: list[tuple[Query, asyncio.Future[Answer]]] = []
        others: deque[tuple[Query, asyncio.Future[Answer]]] = deque()
        rows = 0
        for query, future in self._queue:
            fits = not batch or rows + len(query.cells) <= _ROWS_PER_BATCH
            if fits and query.scorer is first.scorer and query.extras == first.extras:
                batch.append((query, future))
                rows += len(query.cells)
            else:
                others.append((query, future))
        self._queue = others
        self._rows -= rows
        self._on_batch(rows)
        return batch


def _answer_each(queries: Sequence[Query]) -> list[Answer | Exception]:
    """If the batch fails, each request is tried alone, so that only the one at fault fails."""
    try:
        return list(_answer_together(queries))
    except Exception as error:
        if len(queries) == 1:
            return [error]
    return [result for query in queries for result in _answer_each([query])]


def _answer_together(queries: Sequence[Query]) -> list[Answer]:
    scorer = queries[0].scorer.with_extras(queries[0].extras)
    cells = InputBatch.join([query.cells for query in queries])
    values = scorer.finish(scorer.prepare(cells), lambda rows: None)
    columns = scorer.columns(values)
    rows = zip(*(column.to_pylist() for column in columns.values()), strict=True)
    predictions = [dict(zip(columns, row, strict=True)) for row in rows]

    answers = []
    start = 0
    for query in queries:
        own = slice(start, start + len(query.cells))
        tally = scorer.tally(query.cells, {name: array[own] for name, array in values.items()})
        scorer.conclude(tally, NAME, query.reporter)
        answers.append(Answer(predictions[own], tally))
        start = own.stop
    return answers
