"""The interface between a command, such as `score` or `encode`, and the code that streams a table."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from copy import copy
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any, Self

import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.embedding import CachedEmbedder, chunks_at_once, truncation_message
from embedpipe.errors import counted
from embedpipe.reporting import Advance, Code, Reporter
from embedpipe.runtime import Runtime
from embedpipe.scoring.tally import Tally
from embedpipe.tables.documents import TextColumns, read_cells, read_sides
from embedpipe.tables.extras import ExtraColumn
from embedpipe.tables.table import Table

# What is computed for a chunk, in arrays with one entry for each row. "truncated" marks the truncated texts.
Values = dict[str, NDArray[Any]]
Columns = dict[str, pa.Array]
BUNDLE_FOLDER = "model"  # the folder into which another machine unpacks a ModelBundle


@dataclass(frozen=True)
class InputBatch:
    """The inputs of a batch of rows."""

    sides: list[list[str]]  # one list of texts, or two for pairs
    extras: list[list[str]]  # one list for each extra column

    def __len__(self) -> int:
        return len(self.sides[0])

    @classmethod
    def join(cls, batches: Sequence["InputBatch"]) -> "InputBatch":
        """Return the rows of one batch or more."""
        sides = zip(*(batch.sides for batch in batches), strict=True)
        extras = zip(*(batch.extras for batch in batches), strict=True)
        return cls([list(chain(*parts)) for parts in sides], [list(chain(*parts)) for parts in extras])


@dataclass(frozen=True)
class InputColumns:
    """A table, and the positions of the columns to read from it."""

    table: Table
    sides: list[list[int]]
    extras: Sequence[int] = ()

    @classmethod
    def locate(cls, table: Table, texts: TextColumns, extra_names: Sequence[str]) -> Self:
        return cls(table, texts.locate(table), list(map(table.find, extra_names)))

    def cells(self, chunk: pa.Table) -> InputBatch:
        return InputBatch(read_sides(chunk, self.sides), read_cells(chunk, self.extras))


class ChunkProcessor(ABC):
    """What a command computes for each chunk of a table, and the columns that it adds.

    Its methods may run on different machines, so it keeps no state between them.
    """

    label: str  # of the progress bar
    empty_row_result: str  # completes the warning "3 rows with no text got ..."
    extras: Sequence[ExtraColumn] = ()  # the extra columns, as they read the table
    max_quick_rows = 0  # a job of so few rows takes only seconds, and keeps no journal to resume from
    prepares_with_blas = False  # if so, the idle threads of BLAS would spin on cores that other chunks need

    @property
    @abstractmethod
    def identity(self) -> object:
        """Everything besides the input that affects the values. A job resumes only if it is unchanged."""

    @abstractmethod
    def fields(self) -> list[pa.Field]:
        """Return the names and types of the new columns."""

    @abstractmethod
    def prepare(self, cells: InputBatch) -> Any:
        """Do the steps, such as tokenising, that can run while `finish` handles the previous chunk."""

    @abstractmethod
    def finish(self, pending: Any, advance: Advance) -> Values:
        """Compute a chunk's values from the result of `prepare`."""

    @abstractmethod
    def columns(self, values: Values) -> Columns:
        """Convert a chunk's values to the new columns."""

    @property
    def embedders(self) -> Sequence[CachedEmbedder]:
        return ()

    @property
    def encoded(self) -> int:
        """The number of texts that have gone through an encoder."""
        return sum(embedder.encoded for embedder in self.embedders)

    @property
    def chunks_at_once(self) -> int:
        """The number of threads that should each work on a whole chunk."""
        return chunks_at_once(self.embedders)

    def truncation_message(self, truncated_rows: int, rows: int) -> str:
        """Return the warning about truncated texts."""
        max_tokens = min(embedder.spec.tokens_read for embedder in self.embedders)
        return truncation_message(truncated_rows, rows, max_tokens)

    def tally(self, cells: InputBatch, values: Values) -> Tally:
        """Called with every chunk, including those that an interrupted run or another machine computed."""
        empty_rows = len(cells) - sum(map(all, zip(*cells.sides, strict=True)))
        return Tally(len(cells), empty_rows, int(values["truncated"].sum()))

    def conclude(self, tally: Tally, name: str, reporter: Reporter) -> None:
        """Report on the whole of the table with this name, after its last chunk."""
        if tally.empty_rows:
            message = f"{counted(tally.empty_rows, 'row')} with no text got {self.empty_row_result}."
            reporter.warn(Code.EMPTY_TEXTS, f"{name}: {message}")
        if tally.truncated_rows:
            reporter.warn(
                Code.CUT_TEXTS, f"{name}: {self.truncation_message(tally.truncated_rows, tally.rows)}"
            )

    def with_extras(self, extras: Sequence[ExtraColumn]) -> Self:
        """Return a processor that shares this one's model, and reads the extra columns in another way."""
        other = copy(self)
        other.extras = extras
        return other


@dataclass(frozen=True)
class ModelBundle:
    """What another machine needs to load a `ChunkProcessor`."""

    files: Mapping[str, Path]  # keyed by their paths relative to BUNDLE_FOLDER
    load: Callable[[Path, Runtime], ChunkProcessor]  # called with the unpacked folder
