"""Settling how a column writes `1.785` or `02/11/2024`: once, for the whole column."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from embedpipe.errors import InputError
from embedpipe.tables.documents import read_cells
from embedpipe.tables.table import Table


class Stored(BaseModel):
    """A model folder holds it, so a change to its fields needs a migration."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Convention(Stored):
    value: str = ""  # as --decimal or --date-order takes it; empty while no cell has shown or needed it
    is_continental: bool = False  # whether the file that settled it had that style


@dataclass(frozen=True)
class Origin:
    """One file's column."""

    place: str
    has_semicolons: bool = False
    has_stored_fractions: bool = False


@dataclass
class Evidence(ABC):
    """What the cells of one file's column show. They may come in any number of batches."""

    option: ClassVar[str]
    origin: Origin
    proofs: dict[str, str] = field(default_factory=dict)  # for a convention, a cell that only it can read
    ambiguous: str = ""  # a cell that each convention reads in another way

    @abstractmethod
    def add(self, cells: Sequence[str]) -> None: ...

    @property
    @abstractmethod
    def is_continental(self) -> bool:
        """Whether the file has the style of places that write decimal commas and put the day first."""

    @property
    @abstractmethod
    def likely(self) -> str:
        """The convention that the column's style points to, if any."""

    @property
    def usual(self) -> str:
        """The convention to assume where nothing speaks against it, if any."""
        return ""

    @abstractmethod
    def readings(self) -> str:
        """Those of the ambiguous cell, in words."""

    def speaks_against(self, earlier: Convention) -> bool:
        return self.is_continental != earlier.is_continental and self.likely not in ("", earlier.value)

    def choose(self, given: str, earlier: Convention) -> str:
        if len(self.proofs) == 1:
            return next(iter(self.proofs))
        if given != "auto":
            return given
        if self.proofs:
            first, second = self.proofs.values()
            raise InputError(
                f"{self.origin.place}: {first!r} and {second!r} follow different conventions. Write the "
                f"column in one way, or say how to read the unclear cells with {self.option}."
            )
        if earlier.value:
            if not self.speaks_against(earlier):
                return earlier.value
        elif self.likely or self.usual:
            return self.likely or self.usual
        raise InputError(
            f"{self.origin.place}: {self.ambiguous!r} could be {self.readings()}, and no other cell shows "
            f"which. Pass {self.option}."
        )


def settle(files: Sequence[Evidence], given: str, trained: Convention) -> Convention:
    """A file's own cells come first, then the option, the table's other files, and the model's training."""
    proven = {
        value: Convention(value=value, is_continental=file.is_continental)
        for file in files
        for value in file.proofs
    }
    earlier = next(iter(proven.values())) if len(proven) == 1 else Convention() if proven else trained
    choices = {file.choose(given, earlier): file for file in files if file.ambiguous}
    if len(choices) > 1:
        first, second = choices.values()
        raise InputError(
            f"{first.origin.place} and {second.origin.place} follow different conventions, so "
            f"{first.ambiguous!r} cannot be read by one rule. Write both in one way, or read them one by one."
        )
    for value, file in choices.items():
        return Convention(value=value, is_continental=file.is_continental)
    if not proven and given != "auto":
        return Convention(value=given, is_continental=any(file.is_continental for file in files))
    return earlier


AnyEvidence = TypeVar("AnyEvidence", bound=Evidence)


def gather(
    table: Table, columns: Mapping[str, Callable[[Origin], AnyEvidence]]
) -> dict[str, list[AnyEvidence]]:
    """For each column, the evidence of each file, in one pass and in bounded memory."""
    found: dict[str, list[AnyEvidence]] = {column: [] for column in columns}
    for part in table.parts or [table]:
        present = list(filter(part.has, columns))
        places = list(map(part.find, present))
        for column, place in zip(present, places, strict=True):
            has_fractions = part.schema.names[place] in part.stored_fractions
            found[column].append(
                columns[column](Origin(part.place(column), part.has_semicolons, has_fractions))
            )
        for chunk in part.chunks() if present else ():
            for column, cells in zip(present, read_cells(chunk, places), strict=True):
                found[column][-1].add(cells)
    return found
