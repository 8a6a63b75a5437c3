"""The texts that can be labelled."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

from xxhash import xxh3_64_intdigest

from embedpipe.errors import InputError, listing
from embedpipe.tables.documents import TextColumns, join_cells, read_cells
from embedpipe.tables.picks import LABEL, PICKED, ROW, SUGGESTION
from embedpipe.tables.table import Table, name_key

RANDOM_SHARE = 0.2
# The texts with lower keys are reserved for the random picks. If those were drawn from what the informative
# picks had left, they would be too easy.
RESERVED_KEYS = int(RANDOM_SHARE * 2**64)
_MAX_CELL_CHARACTERS = 30_000  # a spreadsheet's cell holds little more
_NO_PUNCTUATION = bytes.maketrans(b".,;!?'\"", b" " * 7)  # other signs carry meaning, as in :( or C#


def text_key(text: str, seed: int = 0) -> int:
    """A hash that is equal for texts that differ only in case, spacing and punctuation.

    It identifies a text however its file is sorted or saved. Histories store it, so it must not change.
    """
    plain = name_key(text).encode()
    return xxh3_64_intdigest(b" ".join(plain.translate(_NO_PUNCTUATION).split()) or plain, seed)


@dataclass(frozen=True)
class Pool:
    """The rows of the source file that have a text, as parallel lists."""

    name: str
    columns: list[str]  # of the texts, as the file spells them
    has_ids: bool
    ids: list[str]  # the cells of --id, or else the rows' numbers
    cells: list[list[str]]  # of each text column
    texts: list[str]
    seed: int = 0  # of the keys, and so of the random picks; only benchmarks change it

    @classmethod
    def read(cls, table: Table, text_columns: Sequence[str], id_column: str | None) -> "Pool":
        (positions,) = TextColumns(list(dict.fromkeys(text_columns)), is_pair=False).locate(table)
        names = [table.schema.names[position] for position in positions]
        if taken := [name for name in names if name_key(name) in (ROW, SUGGESTION, LABEL, PICKED)]:
            raise InputError(
                f"{table.name}: the file of labels needs the name {listing(taken)} for a column of its own. "
                "Rename that text column."
            )
        if id_column:
            positions.append(table.find(id_column))
        columns: list[list[str]] = [[] for _ in positions]
        for chunk in table.chunks():
            for column, cells in zip(columns, read_cells(chunk, positions), strict=True):
                column += (cell[:_MAX_CELL_CHARACTERS] for cell in cells)
        ids = columns.pop() if id_column else list(map(str, range(1, table.rows + 1)))
        texts = join_cells(columns)
        rows = [row for row, text in enumerate(texts) if text]
        if not rows:
            raise InputError(f"{table.name} has no text in {listing(names)}. Check --text.")
        return cls(
            name=table.name,
            columns=names,
            has_ids=bool(id_column),
            ids=[ids[row] for row in rows],
            cells=[[column[row] for row in rows] for column in columns],
            texts=[texts[row] for row in rows],
        )

    @cached_property
    def keys(self) -> list[int]:
        return [text_key(text, self.seed) for text in self.texts]

    @cached_property
    def row_of_key(self) -> dict[int, int]:
        """The first row of each distinct text."""
        rows: dict[int, int] = {}
        for row, key in enumerate(self.keys):
            rows.setdefault(key, row)
        return rows

    @cached_property
    def rows_of_id(self) -> dict[str, list[int]]:
        rows: dict[str, list[int]] = {}
        for row, name in enumerate(self.ids):
            rows.setdefault(name, []).append(row)
        return rows
