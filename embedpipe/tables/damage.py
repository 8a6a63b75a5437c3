"""Detecting delimited text that parses, but into the wrong rows: stray quotes, and unquoted line breaks.

Both look like something valid: a text of several lines, or rows that omit their last cells. Columns of ids,
dates, amounts and categories tell them apart, because a cell that lands in the wrong column does not fit it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from embedpipe.errors import InputError
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.header import Row, cell_pattern
from embedpipe.tables.table import name_key

_MAX_SAMPLE_CELLS = 10_000
_MAX_SUSPECTS = 1000  # the rows of each suspicious kind that are kept for a closer look
_MAX_PATTERN_LENGTH = 60  # only this much of a cell is compared with its column
_MIN_PROPERLY_QUOTED = 10  # this many sound multi-line texts show that the file's writer quotes properly
_CONCLUSIVE_LINES = 4  # a cell with this many lines that look like rows is certainly not one text
_MAX_PIECES = 50  # the lines over which a broken row is followed
_FOOTER = re.compile(r"[(#©]|(total|export|generat|confidential)|\d+ (row|record)", re.IGNORECASE)
_LINE_BREAK = re.compile(r"\r\n|\r|\n")


def _has_line_break(text: str) -> bool:
    return "\n" in text or "\r" in text


def _is_spaced(row: Sequence[str]) -> bool:
    """Return whether a row was typed with a space after each separator."""
    return len(row) > 1 and all(cell.startswith(" ") for cell in row[1:])


class ColumnProfile:
    """What is typical of each column that holds only a few values, or a few patterns of digits."""

    def __init__(self, rows: Sequence[Sequence[str]], width: int) -> None:
        # By column, a function that gives a cell's key, and the keys that were seen.
        self._typical: dict[int, tuple[Callable[[str], str], set[str]]] = {}
        for column in range(width):
            cells = [
                row[column][:_MAX_PATTERN_LENGTH] for row in rows if column < len(row) and row[column].strip()
            ]
            if not cells:
                continue
            values = set(map(name_key, cells))
            patterns = set(map(cell_pattern, cells))
            are_numbers = len(patterns) == 1 and re.fullmatch(r"\S*0\S*", next(iter(patterns)))
            if len(values) <= len(cells) / 4:
                self._typical[column] = name_key, values
            elif are_numbers or len(patterns) <= len(cells) / 2:
                self._typical[column] = cell_pattern, patterns

    def matches(self, row: Sequence[str]) -> list[bool]:
        """Return whether each filled cell of a profiled column is typical of that column."""
        return [
            key(row[column][:_MAX_PATTERN_LENGTH]) in typical and not _has_line_break(row[column])
            for column, (key, typical) in self._typical.items()
            if column < len(row) and row[column].strip()
        ]

    def score(self, *rows: Sequence[str]) -> int:
        """Return the number of typical cells minus the number of untypical ones."""
        return sum(1 if is_typical else -1 for row in rows for is_typical in self.matches(row))


@dataclass
class DamageDetector:
    """Sees each data row in turn, and keeps a bounded sample and the rows that need a closer look."""

    name: str
    width: int
    separator: str
    rows: int = 0
    short_rows: int = 0
    first_short_line: int = 0
    multiline_rows: int = 0
    empty_last_cells: int = 0  # a program that writes empty last cells would not also omit them
    rows_without_id: int = 0  # their first cell is not a number
    last_full_line: int = 0
    max_row_length: int = 0  # in characters
    _fragments: list[tuple[Row, Row]] = field(default_factory=list)  # each after the row that precedes it
    _sample: list[list[str]] = field(default_factory=list)
    _stride: int = 1  # one row in this many is sampled
    _previous: Row | None = None
    _runs: list[list[Row]] = field(default_factory=list)  # short rows, with the rows before and after them
    _is_in_run: bool = False
    _multiline: list[Row] = field(default_factory=list)

    def add(self, line: int, row: list[str]) -> None:
        """Take account of the next data row. This runs for every row of a file, so it must stay cheap."""
        self.rows += 1
        is_short = len(row) < self.width
        if is_short or self._is_in_run:
            self._extend_run(line, row, is_short)
        if not row[0].isdigit():
            self.rows_without_id += 1
            if self.rows_without_id <= _MAX_SUSPECTS:
                self._note_fragment(line, row, is_short)
        if not is_short:
            self.last_full_line = line
        self._previous = line, row
        text = "".join(row)
        if len(text) > self.max_row_length:
            self.max_row_length = len(text)
        if "\n" in text or "\r" in text:
            self.multiline_rows += 1
            if len(self._multiline) < _MAX_SUSPECTS and self._may_hold_rows(row):
                self._multiline.append((line, row))
        elif not is_short:
            if not row[self.width - 1]:
                self.empty_last_cells += 1
            if self.rows % self._stride == 0:
                self._add_to_sample(row)

    def _add_to_sample(self, row: list[str]) -> None:
        self._sample.append([cell[:_MAX_PATTERN_LENGTH] for cell in row])
        if len(self._sample) * self.width > _MAX_SAMPLE_CELLS:
            self._sample = self._sample[::2]  # thinning keeps the sample spread over the whole file
            self._stride *= 2

    def _extend_run(self, line: int, row: list[str], is_short: bool) -> None:
        """Keep a short row, or the row that follows one."""
        if is_short:
            self.short_rows += 1
            self.first_short_line = self.first_short_line or line
        if self._is_in_run:
            self._runs[-1].append((line, row))
        elif self.short_rows <= _MAX_SUSPECTS:
            self._runs.append([self._previous, (line, row)] if self._previous else [(line, row)])
        self._is_in_run = is_short and self.short_rows <= _MAX_SUSPECTS

    def _note_fragment(self, line: int, row: list[str], is_short: bool) -> None:
        """Keep a row that may be the end of the previous row's text, though its commas fill the columns."""
        if not self._previous:
            return
        _, previous = self._previous
        if not (previous[0].isdigit() and re.match(r"\W*[^\W\d]+\b", row[0])):
            return
        starts_with_phrase = " " in row[0].strip()
        has_prose = any(cell.startswith(" ") for cell in row) and not _is_spaced(previous)
        is_incomplete = is_short or len(previous) < self.width
        if sum([starts_with_phrase, has_prose, is_incomplete]) > 1:
            self._fragments.append((self._previous, (line, row)))

    def _lines(self, row: Sequence[str]) -> list[str]:
        """Return the lines that a row spans in the file, without blank ones."""
        return [line for line in _LINE_BREAK.split(self.separator.join(row)) if line.strip()]

    def _may_hold_rows(self, row: Sequence[str]) -> bool:
        """Return whether most lines of a multi-line row have enough separators to be rows themselves."""
        lines = self._lines(row)
        # A quote inside the cell must have been doubled, which suggests that a program wrote it properly.
        if len(lines) < _CONCLUSIVE_LINES and any('"' in cell for cell in row if _has_line_break(cell)):
            return False
        full_lines = sum(line.count(self.separator) >= self.width - 1 for line in lines)
        return len(lines) > 1 and full_lines >= 0.75 * len(lines)

    def check_quotes(self, reporter: Reporter) -> None:
        """Look for two stray quotes, which make valid CSV in which one cell holds the rows between them."""
        if not self._multiline or self.width == 1:
            return
        profile = ColumnProfile([*self._sample, *(row for _, row in self._multiline)], self.width)
        suspects = [(line, row) for line, row in self._multiline if self._holds_rows(row, profile)]
        # A program that quoted many other multi-line texts properly would not have left a stray quote.
        quotes_properly = self.multiline_rows - len(suspects) >= _MIN_PROPERLY_QUOTED
        for index, (line, row) in enumerate(suspects):
            message = (
                f"{self.name}, line {line:,}: a quote opens a cell that swallows the next lines, which look "
                "like rows. Double the stray quotes, or pass --quote none. If it is one text, pass "
                "--quote '\"'."
            )
            if not quotes_properly or len(self._lines(row)) >= _CONCLUSIVE_LINES:
                raise InputError(message)
            if index == 0:
                reporter.warn(Code.STRAY_QUOTES, message)

    def _holds_rows(self, row: list[str], profile: ColumnProfile) -> bool:
        """Return whether the lines of a multi-line row look like the file's other rows."""
        lines = [line.split(self.separator) for line in self._lines(row)]
        text_column = next(column for column, cell in enumerate(row) if _has_line_break(cell))
        if len(lines) == 2 and re.search(r"\d,\d{3}\b", row[text_column]):  # that comma is part of a number
            return False
        inner_rows = [self._as_row(cells, text_column, _is_spaced(row)) for cells in lines]
        # The cells before and after the quoted one match their columns in any case, so they are left out.
        inner_rows[0][:text_column] = [""] * text_column
        inner_rows[-1] = inner_rows[-1][:text_column]
        votes = [any(matches) for matches in map(profile.matches, inner_rows) if matches]
        if votes:
            return sum(votes) > len(votes) / 2 and len(votes) >= len(lines) / 2
        # No column has a profile, so only the shape of the lines can tell.
        have_right_width = all(len(cells) == self.width for cells in lines)
        looks_like_prose = any(cell[:1] in ("", " ") for cells in lines for cell in cells[1:])
        return have_right_width and not looks_like_prose and (len(lines) > 2 or len(row) < self.width)

    def _as_row(self, cells: list[str], text_column: int, is_spaced: bool) -> list[str]:
        """Align a line's cells with the columns, leaving out the text, which may contain separators.

        The result is empty if the line cannot be a row.
        """
        if len(cells) < self.width:
            return []
        columns_after = self.width - 1 - text_column
        before = cells[: text_column + 1]
        after = cells[len(cells) - columns_after :]
        if not is_spaced and any(cell.startswith(" ") for cell in [*before[1:], *after]):
            return []  # in prose, a space follows a comma
        return [*before[:-1], "", *after]

    def check_line_breaks(self) -> None:
        """Look for an unquoted line break, which leaves lines that make one row, or a line with no id."""
        first_break = next(self._breaks(), None)
        if first_break:
            (line, _), (next_line, _) = first_break
            raise InputError(
                f"{self.name}, line {line:,}: this row seems to continue on line {next_line:,}, after a line "
                "break outside quotes. Put quotes around that text. If they are separate rows, pass "
                "--quote '\"'."
            )

    def _breaks(self) -> Iterator[tuple[Row, Row]]:
        """Yield each pair of neighbouring rows that seem to be parts of one."""
        profile = ColumnProfile(self._sample if self._runs else [], self.width)
        for run in self._runs:
            for start in range(len(run) - 1):
                pieces = self._pieces_of_one_row(run, start)
                if not pieces:
                    continue
                if self._is_footer_or_comment(run[start], run[start + 1]):
                    break
                if self._is_broken(pieces, profile):
                    yield run[start], run[start + 1]
        has_ids = self.rows_without_id <= min(self.rows / 10, _MAX_SUSPECTS)
        if has_ids:
            yield from (pair for pair in self._fragments if not self._is_footer_or_comment(*pair))

    def _is_footer_or_comment(self, previous: Row, row: Row) -> bool:
        previous_line, previous_cells = previous
        line, cells = row
        if cells[0].startswith("#"):
            return True
        follows_blank_line = line - previous_line > 1 + "".join(previous_cells).count("\n")
        is_last = line >= self.last_full_line and len(previous_cells) >= self.width
        return is_last and (follows_blank_line or bool(_FOOTER.match(cells[0])))

    def _pieces_of_one_row(self, run: Sequence[Row], start: int) -> list[list[str]]:
        """Return the rows from `start` on that join into exactly one full row, or an empty list."""
        _, first = run[start]
        pieces = [first]
        joined_width = len(first)
        for _, row in run[start + 1 : start + _MAX_PIECES]:
            pieces.append(row)
            joined_width += len(row) - 1
            if joined_width >= self.width:
                break
        return pieces if joined_width == self.width else []

    def _is_broken(self, pieces: Sequence[list[str]], profile: ColumnProfile) -> bool:
        """Return whether the pieces are more plausible as one row than as separate rows."""
        joined = list(pieces[0])
        for first, *rest in pieces[1:]:
            joined[-1] += f"\n{first}"
            joined += rest
        gain = profile.score(joined) - profile.score(*pieces)
        if gain:
            return gain > 0
        short_pieces = sum(len(piece) < self.width for piece in pieces)
        are_the_only_short_rows = short_pieces == self.short_rows
        writes_empty_cells = self.empty_last_cells > 2 * self.short_rows
        if short_pieces == len(pieces):
            return (are_the_only_short_rows and self.short_rows < self.rows) or writes_empty_cells
        if len(pieces[0]) == self.width:
            return False
        # The break is in the first column, so only the style of the other rows can tell.
        are_capitalised = sum(row[0][:1].islower() for row in self._sample) < len(self._sample) / 10
        continues_sentence = are_capitalised and pieces[1][0][:1].islower()
        return (continues_sentence and are_the_only_short_rows) or writes_empty_cells
