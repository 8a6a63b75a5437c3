"""Delimited text that parses, but into the wrong rows: stray quotes, and line breaks outside quotes.

Both look like something valid: a text of several lines, or rows that omit their last cells. The columns of
ids, dates, amounts and categories tell which it is, as a cell that lands in the wrong one does not fit there.
"""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from embedpipe.errors import InputError
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.header import Row, pattern
from embedpipe.tables.table import name_key

_CELLS_SAMPLED, _MOST_SUSPECTS, _LONGEST_PATTERN = 10_000, 1000, 60
_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def _has_line_break(text: str) -> bool:
    return "\n" in text or "\r" in text


class Columns:
    """What each column holds, where that is only a few values, or a few patterns of digits."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        self._known: dict[int, tuple[Callable[[str], str], set[str]]] = {}
        for column in range(width):
            cells = [
                row[column][:_LONGEST_PATTERN] for row in rows if column < len(row) and row[column].strip()
            ]
            values, patterns = set(map(name_key, cells)), set(map(pattern, cells))
            are_numbers = len(patterns) == 1 and re.fullmatch(r"\S*0\S*", next(iter(patterns)))
            if cells and len(values) <= len(cells) / 4:
                self._known[column] = name_key, values
            elif cells and (are_numbers or len(patterns) <= len(cells) / 2):
                self._known[column] = pattern, patterns

    def fit(self, row: Sequence[str]) -> list[bool]:
        """Of each filled cell that is in such a column."""
        return [
            key(row[column][:_LONGEST_PATTERN]) in known and not _has_line_break(row[column])
            for column, (key, known) in self._known.items()
            if column < len(row) and row[column].strip()
        ]

    def score(self, *rows: Sequence[str]) -> int:
        return sum(1 if fits else -1 for row in rows for fits in self.fit(row))


@dataclass
class Inspection:
    """It is shown each data row in turn, and keeps a bounded sample and the rows that need a closer look."""

    name: str
    width: int
    separator: str
    rows: int = 0
    short_rows: int = 0
    spanning_rows: int = 0
    writes_empty_cells: bool = False  # then it would not omit them either
    _sample: list[list[str]] = field(default_factory=list)
    _stride: int = 1
    _previous: Row | None = None
    _runs: list[list[Row]] = field(default_factory=list)  # a short row, with the rows before and after it
    _waits_for_next: bool = False
    _spanning: list[Row] = field(default_factory=list)

    def add(self, line: int, row: list[str]) -> None:
        self.rows += 1
        is_short = len(row) < self.width
        if is_short or self._waits_for_next:
            self._note_short(line, row, is_short)
        self._previous = line, row
        text = "".join(row)
        if "\n" in text or "\r" in text:
            self.spanning_rows += 1
            if len(self._spanning) < _MOST_SUSPECTS and self._may_be_rows(row):
                self._spanning.append((line, row))
        elif not is_short:
            if not row[self.width - 1]:
                self.writes_empty_cells = True
            if not self.rows % self._stride:
                self._sample.append([cell[:_LONGEST_PATTERN] for cell in row])
                if len(self._sample) * self.width > _CELLS_SAMPLED:  # it stays spread over the whole file
                    self._sample, self._stride = self._sample[::2], 2 * self._stride

    def _note_short(self, line: int, row: list[str], is_short: bool) -> None:
        self.short_rows += is_short
        if self._waits_for_next:
            self._runs[-1].append((line, row))
        elif self.short_rows <= _MOST_SUSPECTS:
            self._runs.append([self._previous, (line, row)] if self._previous else [(line, row)])
        self._waits_for_next = is_short and self.short_rows <= _MOST_SUSPECTS

    def _lines(self, row: Sequence[str]) -> list[str]:
        return [line for line in _LINE_BREAK.split(self.separator.join(row)) if line.strip()]

    def _may_be_rows(self, row: Sequence[str]) -> bool:
        """A quote inside the cell was doubled, so a program wrote it, and wrote it properly."""
        if any('"' in cell for cell in row if _has_line_break(cell)):
            return False
        lines = self._lines(row)
        return len(lines) > 1 and all(line.count(self.separator) >= self.width - 1 for line in lines)

    def check_quotes(self, reporter: Reporter) -> None:
        """Two stray quotes make valid CSV, in which one cell holds the rows between them."""
        if not self._spanning or self.width == 1:
            return
        columns = Columns([*self._sample, *(row for _, row in self._spanning)], self.width)
        suspects = [(line, row) for line, row in self._spanning if self._holds_rows(row, columns)]
        # Whatever quoted the other texts of several lines would not have left a stray quote.
        quotes_properly = self.spanning_rows > 2 * len(suspects)
        for line, row in suspects:
            message = (
                f"{self.name}, line {line:,}: a quote opens a cell that swallows the next lines, which look "
                "like rows. Double the stray quotes, or pass --quote none. If it is one text, pass "
                "--quote '\"'."
            )
            if not quotes_properly:
                raise InputError(message)
            if len(self._lines(row)) > 2:
                reporter.warn(Code.STRAY_QUOTES, message)
                return

    def _holds_rows(self, row: list[str], columns: Columns) -> bool:
        lines = [line.split(self.separator) for line in self._lines(row)]
        spanning = next(column for column, cell in enumerate(row) if _has_line_break(cell))
        if len(lines) == 2 and re.search(r"\d,\d{3}\b", row[spanning]):  # that comma is part of a number
            return False
        inner = [self._as_row(cells, spanning) for cells in lines]
        # The row's own cells fit in any case.
        inner[0][:spanning], inner[-1] = [""] * spanning, inner[-1][:spanning]
        if fits := [any(found) for cells in inner if (found := columns.fit(cells))]:
            return sum(fits) > len(fits) / 2 and len(fits) >= len(lines) / 2
        # In prose, a space follows a comma.
        are_exact = all(len(cells) == self.width for cells in lines)
        are_tight = not any(cell[:1] in ("", " ") for cells in lines for cell in cells[1:])
        return are_exact and are_tight and (len(lines) > 2 or len(row) < self.width)

    def _as_row(self, cells: list[str], text_column: int) -> list[str]:
        """A line's cells in their columns, whatever separators its text holds. The text is left out."""
        after = self.width - 1 - text_column
        return [*cells[:text_column], "", *cells[len(cells) - after :]]

    def check_line_breaks(self) -> None:
        """A line break outside quotes leaves lines that would make one whole row together."""
        if not self._runs:
            return
        columns = Columns(self._sample, self.width)
        for run in self._runs:
            for start in range(len(run) - 1):
                pieces = self._pieces_of_one_row(run, start)
                if pieces and self._is_broken(pieces, columns):
                    raise InputError(
                        f"{self.name}, line {run[start][0]:,}: this row seems to go on in line "
                        f"{run[start + 1][0]:,}, after a line break outside quotes. Put quotes around that "
                        "text. If they are rows of their own, give each all its separators."
                    )

    def _pieces_of_one_row(self, run: Sequence[Row], start: int) -> list[list[str]]:
        pieces, cells = [run[start][1]], len(run[start][1])
        for _, row in run[start + 1 : start + 50]:
            pieces.append(row)
            if (cells := cells + len(row) - 1) >= self.width:
                break
        return pieces if cells == self.width else []

    def _is_broken(self, pieces: Sequence[list[str]], columns: Columns) -> bool:
        joined = list(pieces[0])
        for first, *rest in pieces[1:]:
            joined[-1:] = [f"{joined[-1]}\n{first}", *rest]
        gain = columns.score(joined) - columns.score(*pieces)
        if gain:
            return gain > 0
        short = sum(len(piece) < self.width for piece in pieces)
        are_the_only_ones = short == self.short_rows == len(pieces) and self.rows > short
        return are_the_only_ones or (self.writes_empty_cells and len(pieces[0]) < self.width)
