"""What runs on the nodes of a Ray cluster.

Each chunk of the table is split into batches. One row of the Ray dataset holds a whole pickled batch.
"""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from embedpipe import __version__
from embedpipe.errors import InputError
from embedpipe.files import unpack
from embedpipe.reporting import Code, Notice
from embedpipe.runtime import Runtime
from embedpipe.scoring.processor import BUNDLE_FOLDER, ChunkProcessor, InputBatch, InputColumns, Values


class RowPosition(NamedTuple):
    chunk: int
    row: int  # within the chunk


@dataclass(frozen=True)
class BatchResult:
    start: RowPosition
    values: Values = field(default_factory=dict)
    encoded: int = 0
    seconds: float = 0.0
    warnings: list[Notice] = field(default_factory=list)
    error: str = ""  # returned and not raised, or the user would see it inside Ray's traceback

    @property
    def end(self) -> RowPosition:
        return RowPosition(self.start.chunk, self.start.row + len(self.values["truncated"]))


def to_block(value: object) -> pa.Table:
    """Pickle a value into a table of one cell, which Ray Data moves as one block."""
    return pa.table({"pickle": pa.array([pickle.dumps(value)], pa.large_binary())})


def from_block(block: pa.Table) -> Any:
    return pickle.loads(block["pickle"][0].as_buffer())


class BatchSource(Datasource):  # type: ignore[misc]
    """The table's batches from `start` on.

    A single task on the driver's node reads the table again, as fast as the actors consume it.
    """

    def __init__(self, source: InputColumns, start: RowPosition, batch_size: int) -> None:
        super().__init__()
        self._source = source
        self._start = start
        self._batch_size = batch_size

    @property
    def supports_distributed_reads(self) -> bool:
        return False

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(self._read, unknown)]

    def _read(self) -> Iterator[pa.Table]:
        for index, chunk in enumerate(self._source.table.chunks()):
            if index < self._start.chunk:
                continue
            first_row = self._start.row if index == self._start.chunk else 0
            for row in range(first_row, len(chunk), self._batch_size):
                cells = self._source.cells(chunk.slice(row, self._batch_size))
                yield to_block((RowPosition(index, row), cells))


@dataclass(frozen=True)
class ActorConfig:
    files: Any  # a reference to the contents of a ModelBundle's files, in the cluster's object store
    load: Callable[[Path, Runtime], ChunkProcessor]
    version: str  # of embedpipe on the driver
    threads: int
    device: str


class Actor:
    """Loads the model once, and then turns each batch into a `BatchResult`."""

    def __init__(self, config: ActorConfig) -> None:
        os.environ["RAYON_NUM_THREADS"] = str(config.threads)  # the tokenizer's threads
        self._load_error = ""
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            self._runtime = Runtime(Path(folder), config.device, config.threads, use_cache=False)
            try:
                if config.version != __version__:
                    raise InputError(
                        f"Its node has embedpipe {__version__}. Install {config.version} on every node."
                    )
                model_folder = unpack(ray.get(config.files), Path(folder, BUNDLE_FOLDER))
                self._processor = config.load(model_folder, self._runtime)
            except InputError as error:
                self._load_error = str(error)

    def __call__(self, block: pa.Table) -> pa.Table:
        start, cells = from_block(block)
        if self._load_error:
            return to_block(BatchResult(start, error=self._load_error))
        try:
            return to_block(self._compute(start, cells))
        except InputError as error:
            return to_block(BatchResult(start, error=str(error)))

    def _compute(self, start: RowPosition, cells: InputBatch) -> BatchResult:
        processor = self._processor
        started = time.perf_counter()
        encoded_before = processor.encoded
        values = processor.finish(processor.prepare(cells), lambda rows: None)
        seconds = time.perf_counter() - started
        # The driver has already warned of an unreachable level, and with the model's real path.
        warnings = [notice for notice in self._runtime.reporter.warnings if notice.code != Code.UNREACHABLE]
        return BatchResult(start, values, processor.encoded - encoded_before, seconds, warnings)
