"""The engine for a single output file on Ray: the driver reads and writes, and actors compute batches.

A batch goes out as an Arrow table, and its values come back as arrays. Ray moves both without copying rows.
"""

import math
from collections.abc import Sequence
from concurrent.futures import Future
from threading import Lock

import numpy as np
import pyarrow as pa

from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.processor import ChunkProcessor, InputBatch, Values
from embedpipe.scoring.ray_pool import ActorPool
from embedpipe.tables.extras import ExtraColumn
from embedpipe.tables.table import ROWS_PER_CHUNK

_BATCHES_PER_ACTOR = 16  # with fewer, most actors would sit idle during the last batch
_MIN_BATCH_SIZE = 64  # rows
Batches = list[Future[tuple[Values, int]]]


def batch_size_for(rows: int, actors: int) -> int:
    return min(max(rows // (_BATCHES_PER_ACTOR * actors), _MIN_BATCH_SIZE), ROWS_PER_CHUNK)


class RayEngine:
    def __init__(self, pool: ActorPool, batch_size: int, extras: Sequence[ExtraColumn]) -> None:
        self._extras = extras
        self._pool = pool
        self._batch_size = batch_size
        self._lock = Lock()
        self.encoded = 0
        self.chunks_at_once = 1 + math.ceil(pool.size * batch_size / ROWS_PER_CHUNK)  # keeps every actor busy

    @property
    def started(self) -> float:
        return self._pool.started

    def prepare(self, cells: InputBatch) -> Batches:
        batches = []
        for start in range(0, len(cells), self._batch_size):
            columns = [column[start : start + self._batch_size] for column in (*cells.sides, *cells.extras)]
            block = pa.table({str(number): column for number, column in enumerate(columns)})
            batches.append(self._pool.submit(_compute, block, self._extras))
        return batches

    def finish(self, pending: Batches, advance: Advance) -> Values:
        results = []
        for batch in pending:
            values, encoded = batch.result()
            results.append(values)
            advance(len(values["truncated"]))
            with self._lock:
                self.encoded += encoded
        return {name: np.concatenate([values[name] for values in results]) for name in results[0]}


def _compute(
    processor: ChunkProcessor, runtime: Runtime, block: pa.Table, extras: Sequence[ExtraColumn]
) -> tuple[Values, int]:
    """The values of a block's rows, and the number of texts that were encoded."""
    columns = [column.to_pylist() for column in block.columns]
    sides = len(columns) - len(extras)
    processor = processor.with_extras(extras)
    encoded_before = processor.encoded
    values = processor.finish(
        processor.prepare(InputBatch(columns[:sides], columns[sides:])), lambda rows: None
    )
    return values, processor.encoded - encoded_before
