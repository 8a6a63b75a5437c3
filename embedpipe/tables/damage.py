"""Delimited text that parses, but into the wrong rows: stray quotes, and line breaks outside quotes.

Both look like something valid: a text of several lines, or rows that omit their last cells. The columns of
ids, dates, amounts and categories tell which it is, as a cell that lands in the wrong one does not fit there.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from embedpipe.errors import InputError
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.header import Row, pattern
from embedpipe.tables.table import name_key

_CELLS_SAMPLED, _MOST_SUSPECTS, _LONGEST_PATTERN = 10_000, 1000, 60
_LEAST_SOUND_TEXTS, _LINES_BEYOND_DOUBT = 10, 4
_FOOTER = re.compile(r"[(#©]|(total|export|generat|confidential)|\d+ (row|record)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def _has_line_break(text: str) -> bool:
    return "\n" in text or "\r" in text


def _is_spaced(row: Sequence[str]) -> bool:
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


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
    first_short_line: int = 0
    spanning_rows: int = 0
    empty_last_cells: int = 0  # a program that writes them would not omit them
    rows_without_number: int = 0  # in their first cell
    last_whole_line: int = 0
    longest_row: int = 0  # in characters
    _fragments: list[tuple[Row, Row]] = field(default_factory=list)  # each with the row before it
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
        if not row[0].isdigit():
            self.rows_without_number += 1
            if self.rows_without_number <= _MOST_SUSPECTS:
                self._note_fragment(line, row, is_short)
        if not is_short:
            self.last_whole_line = line
        self._previous = line, row
        text = "".join(row)
        if len(text) > self.longest_row:
            self.longest_row = len(text)
        if "\n" in text or "\r" in text:
            self.spanning_rows += 1
            if len(self._spanning) < _MOST_SUSPECTS and self._may_be_rows(row):
                self._spanning.append((line, row))
        elif not is_short:
            self.empty_last_cells += not row[self.width - 1]
            if not self.rows % self._stride:
                self._sample.append([cell[:_LONGEST_PATTERN] for cell in row])
                if len(self._sample) * self.width > _CELLS_SAMPLED:  # it stays spread over the whole file
                    self._sample, self._stride = self._sample[::2], 2 * self._stride

    def _note_short(self, line: int, row: list[str], is_short: bool) -> None:
        self.short_rows += is_short
        self.first_short_line = self.first_short_line or line  # the first call is for a short row
        if self._waits_for_next:
            self._runs[-1].append((line, row))
        elif self.short_rows <= _MOST_SUSPECTS:
            self._runs.append([self._previous, (line, row)] if self._previous else [(line, row)])
        self._waits_for_next = is_short and self.short_rows <= _MOST_SUSPECTS

    def _note_fragment(self, line: int, row: list[str], is_short: bool) -> None:
        """The end of a text, whose own commas may have made it look like a whole row."""
        if not (self._previous and self._previous[1][0].isdigit() and re.match(r"\W*[^\W\d]+\b", row[0])):
            return
        before, is_phrase = self._previous[1], " " in row[0].strip()
        has_prose = any(cell.startswith(" ") for cell in row) and not _is_spaced(before)
        is_cut = is_short or len(before) < self.width
        if sum([is_phrase, has_prose, is_cut]) > 1:
            self._fragments.append((self._previous, (line, row)))

    def _lines(self, row: Sequence[str]) -> list[str]:
        return [line for line in _LINE_BREAK.split(self.separator.join(row)) if line.strip()]

    def _may_be_rows(self, row: Sequence[str]) -> bool:
        lines = self._lines(row)
        # A quote inside the cell was doubled, which speaks for a program that wrote it properly.
        if len(lines) < _LINES_BEYOND_DOUBT and any('"' in cell for cell in row if _has_line_break(cell)):
            return False
        whole = sum(line.count(self.separator) >= self.width - 1 for line in lines)
        return len(lines) > 1 and whole >= 0.75 * len(lines)

    def check_quotes(self, reporter: Reporter) -> None:
        """Two stray quotes make valid CSV, in which one cell holds the rows between them."""
        if not self._spanning or self.width == 1:
            return
        columns = Columns([*self._sample, *(row for _, row in self._spanning)], self.width)
        suspects = [(line, row) for line, row in self._spanning if self._holds_rows(row, columns)]
        # Whatever quoted the other texts of several lines would not have left a stray quote.
        quotes_properly = self.spanning_rows - len(suspects) >= _LEAST_SOUND_TEXTS
        for line, row in suspects:
            message = (
                f"{self.name}, line {line:,}: a quote opens a cell that swallows the next lines, which look "
                "like rows. Double the stray quotes, or pass --quote none. If it is one text, pass "
                "--quote '\"'."
            )
            if not quotes_properly or len(self._lines(row)) >= _LINES_BEYOND_DOUBT:
                raise InputError(message)
            if line == suspects[0][0]:
                reporter.warn(Code.STRAY_QUOTES, message)

    def _holds_rows(self, row: list[str], columns: Columns) -> bool:
        lines = [line.split(self.separator) for line in self._lines(row)]
        spanning = next(column for column, cell in enumerate(row) if _has_line_break(cell))
        if len(lines) == 2 and re.search(r"\d,\d{3}\b", row[spanning]):  # that comma is part of a number
            return False
        inner = [self._as_row(cells, spanning, _is_spaced(row)) for cells in lines]
        # The row's own cells fit in any case.
        inner[0][:spanning], inner[-1] = [""] * spanning, inner[-1][:spanning]
        if fits := [any(found) for cells in inner if (found := columns.fit(cells))]:
            return sum(fits) > len(fits) / 2 and len(fits) >= len(lines) / 2
        are_exact = all(len(cells) == self.width for cells in lines)
        are_tight = not any(cell[:1] in ("", " ") for cells in lines for cell in cells[1:])
        return are_exact and are_tight and (len(lines) > 2 or len(row) < self.width)

    def _as_row(self, cells: list[str], text_column: int, is_spaced: bool) -> list[str]:
        """A line's cells in their columns, whatever separators its text holds. The text is left out."""
        if len(cells) < self.width:
            return []
        before, after = cells[: text_column + 1], cells[len(cells) - (self.width - 1 - text_column) :]
        if not is_spaced and any(cell.startswith(" ") for cell in [*before[1:], *after]):
            return []  # in prose, a space follows a comma
        return [*before[:-1], "", *after]

    def check_line_breaks(self) -> None:
        """A line break outside quotes leaves lines that make one row together, or a line with no id."""
        for (line, _), (next_line, _) in self._breaks():
            raise InputError(
                f"{self.name}, line {line:,}: this row seems to go on in line {next_line:,}, after a line "
                "break outside quotes. Put quotes around that text. If they are rows of their own, pass "
                "--quote '\"'."
            )

    def _breaks(self) -> Iterator[tuple[Row, Row]]:
        columns = Columns(self._sample if self._runs else [], self.width)
        for run in self._runs:
            for start in range(len(run) - 1):
                pieces = self._pieces_of_one_row(run, start)
                if pieces and self._is_footer(run[start], run[start + 1]):
                    break
                if pieces and self._is_broken(pieces, columns):
                    yield run[start], run[start + 1]
        if self.rows_without_number <= min(self.rows / 10, _MOST_SUSPECTS):
            yield from (pair for pair in self._fragments if not self._is_footer(*pair))

    def _is_footer(self, before: Row, row: Row) -> bool:
        """Or a comment."""
        (line_before, cells_before), (line, cells) = before, row
        follows_gap = line - line_before > 1 + "".join(cells_before).count("\n")
        is_last = line >= self.last_whole_line and len(cells_before) >= self.width
        return cells[0].startswith("#") or (is_last and (follows_gap or bool(_FOOTER.match(cells[0]))))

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
        if short == len(pieces):
            return short == self.short_rows < self.rows or self.empty_last_cells > 2 * self.short_rows
        if len(pieces[0]) == self.width:
            return False
        # The break is in the first column, where only the rest of the file can tell.
        are_capitalised = sum(row[0][:1].islower() for row in self._sample) < len(self._sample) / 10
        goes_on = are_capitalised and pieces[1][0][:1].islower() and short == self.short_rows
        return goes_on or self.empty_last_cells > 2 * self.short_rows
