"""Deciding, once for a whole column, how to read an ambiguous cell such as `1.785` or `02/11/2024`."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import ClassVar, TypeVar

from pydantic import BaseModel, ConfigDict

from embedpipe.errors import InputError
from embedpipe.tables.documents import read_cells
from embedpipe.tables.table import Table


class Stored(BaseModel):
    """The base of what is saved in a model folder. Changing a subclass's fields needs a migration."""

    model_config = ConfigDict(frozen=True, defer_build=True)


class Convention(Stored):
    """A column's decimal mark, or its order of day and month."""

    value: str = ""  # a value of --decimal or --date-order; empty until a cell has shown or needed one
    is_continental: bool = False  # whether the file that it came from had the continental European style


@dataclass(frozen=True)
class ColumnSource:
    """Where a column comes from, and what its file's format says about it."""

    place: str  # the file and the column, for messages
    has_semicolons: bool = False
    has_stored_fractions: bool = False


@dataclass
class ColumnEvidence(ABC):
    """What the cells of one file's column show about its convention. Cells can be added in batches."""

    option: ClassVar[str]  # the flags that a message suggests
    source: ColumnSource
    proofs: dict[str, str] = field(default_factory=dict)  # by convention, a cell that no other one can read
    ambiguous: str = ""  # a cell whose value depends on the convention

    @abstractmethod
    def add(self, cells: Sequence[str]) -> None:
        """Take account of a batch of cells."""

    @property
    @abstractmethod
    def is_continental(self) -> bool:
        """Whether the file has the style of countries that write decimal commas and put the day first."""

    @property
    @abstractmethod
    def likely(self) -> str:
        """The convention that the column's style suggests, or an empty string."""

    @property
    def default(self) -> str:
        """The convention to assume when there is no other evidence, or an empty string."""
        return ""

    @abstractmethod
    def describe_ambiguity(self) -> str:
        """Return the possible meanings of the ambiguous cell, for a message."""

    def contradicts(self, earlier: Convention) -> bool:
        """Return whether this column's style rules out a convention that was found elsewhere."""
        return self.is_continental != earlier.is_continental and self.likely not in ("", earlier.value)

    def choose(self, requested: str, earlier: Convention) -> str:
        """Return the convention for this file's ambiguous cells. `requested` is the user's option."""
        if len(self.proofs) == 1:
            return next(iter(self.proofs))
        if requested != "auto":
            return requested
        if self.proofs:
            first, second = self.proofs.values()
            raise InputError(
                f"{self.source.place}: {first!r} and {second!r} follow different conventions. Write the "
                f"column in one way, or say how to read the ambiguous cells with {self.option}."
            )
        if earlier.value:
            if not self.contradicts(earlier):
                return earlier.value
        elif self.likely or self.default:
            return self.likely or self.default
        raise InputError(
            f"{self.source.place}: {self.ambiguous!r} could be {self.describe_ambiguity()}, and no other "
            f"cell shows which. Pass {self.option}."
        )


def choose_convention(files: Sequence[ColumnEvidence], requested: str, trained: Convention) -> Convention:
    """Return one convention for a column that may span several files.

    A file's own cells take priority, then the user's option, then the table's other files, and last the
    convention that the model was trained with.
    """
    proven = {
        value: Convention(value=value, is_continental=file.is_continental)
        for file in files
        for value in file.proofs
    }
    if not proven:
        earlier = trained
    elif len(proven) == 1:
        earlier = next(iter(proven.values()))
    else:
        earlier = Convention()

    choices = {file.choose(requested, earlier): file for file in files if file.ambiguous}
    if len(choices) > 1:
        first, second = choices.values()
        raise InputError(
            f"{first.source.place} and {second.source.place} follow different conventions, so "
            f"{first.ambiguous!r} cannot be read by one rule. Write both in one way, or read them one by one."
        )
    if choices:
        value, file = choices.popitem()
        return Convention(value=value, is_continental=file.is_continental)
    if not proven and requested != "auto":
        return Convention(value=requested, is_continental=any(file.is_continental for file in files))
    return earlier


EvidenceT = TypeVar("EvidenceT", bound=ColumnEvidence)


def gather_evidence(
    table: Table, factories: Mapping[str, Callable[[ColumnSource], EvidenceT]]
) -> dict[str, list[EvidenceT]]:
    """Return each file's evidence for each column, from one pass over the table in bounded memory.

    `factories` maps a column's name to a function that creates its empty evidence.
    """
    evidence: dict[str, list[EvidenceT]] = {column: [] for column in factories}
    for part in table.parts or [table]:
        columns = [column for column in factories if part.has(column)]
        if not columns:
            continue
        indices = [part.find(column) for column in columns]
        for column, index in zip(columns, indices, strict=True):
            has_fractions = part.schema.names[index] in part.stored_fractions
            source = ColumnSource(part.place(column), part.has_semicolons, has_fractions)
            evidence[column].append(factories[column](source))
        for chunk in part.chunks():
            for column, cells in zip(columns, read_cells(chunk, indices), strict=True):
                evidence[column][-1].add(cells)
    return evidence
