"""What runs on a Ray cluster's nodes. A row of the dataset is a whole piece of a chunk."""

import os
import pickle
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from embedpipe import __version__
from embedpipe.errors import InputError
from embedpipe.files import unpack
from embedpipe.reporting import Code, Notice
from embedpipe.runtime import Runtime
from embedpipe.scoring.work import BUNDLE_FOLDER, Cells, InputColumns, Values, Work

Place = tuple[int, int]  # a chunk's number, and a row of it


@dataclass(frozen=True)
class Done:
    place: Place
    values: Values = field(default_factory=dict)
    encoded: int = 0
    seconds: float = 0.0
    warnings: list[Notice] = field(default_factory=list)
    error: str = ""  # raised, it would reach the user inside Ray's traceback

    @property
    def end(self) -> Place:
        return self.place[0], self.place[1] + len(self.values["cut"])


def packed(piece: object) -> pa.Table:
    return pa.table({"piece": pa.array([pickle.dumps(piece)], pa.large_binary())})


def unpacked(batch: pa.Table) -> Any:
    return pickle.loads(batch["piece"][0].as_buffer())


class Pieces(Datasource):  # type: ignore[misc]
    """One task on the driver's node reads the table again, as fast as the actors take its pieces."""

    def __init__(self, source: InputColumns, first: Place, size: int) -> None:
        super().__init__()
        self._source, self._first, self._size = source, first, size

    @property
    def supports_distributed_reads(self) -> bool:
        return False

    def estimate_inmemory_data_size(self) -> None:
        return None

    def get_read_tasks(self, *_: Any, **__: Any) -> list[ReadTask]:
        unknown = BlockMetadata(num_rows=None, size_bytes=None, input_files=None, exec_stats=None)
        return [ReadTask(self._read, unknown)]

    def _read(self) -> Iterator[pa.Table]:
        first_chunk, first_row = self._first
        for number, chunk in enumerate(self._source.table.chunks()):
            if number < first_chunk:
                continue
            for row in range(first_row if number == first_chunk else 0, len(chunk), self._size):
                yield packed(((number, row), self._source.cells(chunk.slice(row, self._size))))


@dataclass(frozen=True)
class ActorConfig:
    files: Any  # a reference to their contents, in the cluster's object store
    load: Callable[[Path, Runtime], Work]
    version: str
    threads: int
    device: str


class Actor:
    def __init__(self, config: ActorConfig) -> None:
        os.environ["RAYON_NUM_THREADS"] = str(config.threads)  # the tokenizer's
        self._error = ""
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            self._runtime = Runtime(Path(folder), config.device, config.threads, use_cache=False)
            try:
                if config.version != __version__:
                    raise InputError(
                        f"It has embedpipe {__version__}. Install {config.version} on every node."
                    )
                self._work = config.load(
                    unpack(ray.get(config.files), Path(folder, BUNDLE_FOLDER)), self._runtime
                )
            except InputError as error:
                self._error = str(error)

    def __call__(self, batch: pa.Table) -> pa.Table:
        place, cells = unpacked(batch)
        try:
            return packed(Done(place, error=self._error) if self._error else self._do(place, cells))
        except InputError as error:
            return packed(Done(place, error=str(error)))

    def _do(self, place: Place, cells: Cells) -> Done:
        work, started, encoded = self._work, time.perf_counter(), self._work.encoded
        values = work.finish(work.prepare(cells), lambda rows: None)
        seconds = time.perf_counter() - started
        # The driver has said what cannot be reached, under the model's own name.
        warnings = [each for each in self._runtime.reporter.warnings if each.code != Code.UNREACHABLE]
        return Done(place, values, work.encoded - encoded, seconds, warnings)
