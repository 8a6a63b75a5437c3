"""What a command does to the texts of a table, and the engine that does it in this process."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol

import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder, chunks_at_once, cut_message
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.tables.documents import read_cells, read_sides
from embedpipe.tables.table import Table

Values = dict[str, NDArray[Any]]  # each has a row for each row of a chunk; "cut" marks texts that were cut
Columns = dict[str, pa.Array]
BUNDLE_FOLDER = "model"  # the name of the copy on another machine


@dataclass(frozen=True)
class Cells:
    """What is read of some rows."""

    sides: list[list[str]]
    extras: list[list[str]]

    def __len__(self) -> int:
        return len(self.sides[0])


@dataclass(frozen=True)
class InputColumns:
    table: Table
    sides: list[list[int]]
    extras: Sequence[int] = ()

    def cells(self, chunk: pa.Table) -> Cells:
        return Cells(read_sides(chunk, self.sides), read_cells(chunk, self.extras))


class Work(ABC):
    """`prepare` and `finish` may run on another machine than the rest, so they leave nothing for it."""

    label: str
    empty_rows_get: str
    embedders: Sequence[CachedEmbedder] = ()

    @property
    @abstractmethod
    def identity(self) -> object:
        """All, besides the input, that decides the values."""

    @abstractmethod
    def fields(self) -> list[pa.Field]:
        """Those of `columns`."""

    @abstractmethod
    def prepare(self, cells: Cells) -> Any:
        """The steps that may run in a thread while `finish` does the chunk before."""

    @abstractmethod
    def finish(self, pending: Any, advance: Advance) -> Values: ...

    @abstractmethod
    def columns(self, values: Values) -> Columns: ...

    @property
    def encoded(self) -> int:
        return sum(embedder.encoded for embedder in self.embedders)

    def cut_message(self, cut: int, rows: int) -> str:
        return cut_message(cut, rows, min(each.spec.tokens_read for each in self.embedders))

    def watch(self, cells: Cells, values: Values) -> None:  # noqa: B027 (optional)
        """Every chunk passes here, also one that an interrupted run or another machine worked on."""

    def conclude(self, table: Table) -> None:  # noqa: B027 (optional)
        """Once every row is done."""


@dataclass(frozen=True)
class ModelBundle:
    """What another machine needs to do a piece of work."""

    files: Mapping[str, Path]  # by their paths from one folder
    load: Callable[[Path, Runtime], Work]  # from a copy of that folder


class Engine(Protocol):
    """It is handed the chunks in order, but for those that an interrupted run has done."""

    @property
    def chunks_at_once(self) -> int:
        """With more than one, as many threads call `prepare` and `finish`, in any order."""

    @property
    def encoded(self) -> int: ...

    @property
    def started(self) -> float:
        """When its model was ready."""

    def prepare(self, number: int, cells: Cells) -> Any: ...

    def finish(self, pending: Any, advance: Advance) -> Values: ...


class LocalEngine:
    def __init__(self, work: Work) -> None:
        self._work, self.started = work, time.perf_counter()
        self.chunks_at_once = chunks_at_once(work.embedders)

    @property
    def encoded(self) -> int:
        return self._work.encoded

    def prepare(self, number: int, cells: Cells) -> Any:
        return self._work.prepare(cells)

    def finish(self, pending: Any, advance: Advance) -> Values:
        return self._work.finish(pending, advance)
