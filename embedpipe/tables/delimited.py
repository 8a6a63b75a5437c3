"""CSV and TSV: working out the separator and the quoting."""

import csv
import re
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice

import pyarrow as pa

from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.tables.formulas import unguarded, unguarded_column
from embedpipe.tables.grid import Grid, RaggedRowError, survey
from embedpipe.tables.header import Row, header_candidates, named, top_rows
from embedpipe.tables.lines import Lines, too_large
from embedpipe.tables.table import MAX_CELL_CHARACTERS, ReadOptions, Table, text_schema

_ONE_COLUMN = "\udfff"  # no decoded text holds a lone surrogate
_SEPARATORS = {"comma": ",", "tab": "\t", "semicolon": ";", "pipe": "|", "none": _ONE_COLUMN}
_SAMPLE_LINES = 100
_PROPERLY_QUOTED = re.compile(r'"[^"]*(""[^"]*){2,}"')
_SAMPLE_LINE_CHARACTERS = 500_000


@dataclass(frozen=True)
class Dialect:
    separator: str
    quote: str = '"'  # empty where quotes are plain characters
    escape: str | None = None
    space_before_quote: bool = False

    def rows(self, lines: Iterable[str], name: str, skipped: int = 0, strict: bool = True) -> Iterator[Row]:
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        if self.escape:  # the csv module would also take the backslashes out of C:\temp
            escapes = re.compile(rf'(\\[\\"\r\n{re.escape(self.separator)}])|\\')
            lines = (escapes.sub(lambda found: found[1] or "\\\\", line) for line in lines)
        reader = csv.reader(
            islice(lines, skipped, None),
            delimiter=self.separator,
            quotechar=self.quote or None,
            quoting=csv.QUOTE_MINIMAL if self.quote else csv.QUOTE_NONE,
            escapechar=self.escape,
            skipinitialspace=self.space_before_quote,
            strict=strict,
        )
        line = skipped + 1
        try:
            for row in reader:
                yield line, row
                line = skipped + reader.line_num + 1
        except csv.Error as error:
            if "field limit" in str(error):
                raise too_large(name, line) from None
            raise RaggedRowError(
                f"{name}, line {line:,}: a quoted cell is not closed properly ({error}). Double the quotes "
                "inside it, or pass --quote none if quotes are plain characters in this file."
            ) from None

    def __str__(self) -> str:
        word = next(
            (word for word, mark in _SEPARATORS.items() if mark == self.separator), repr(self.separator)
        )
        shape = "one column of text" if self.separator == _ONE_COLUMN else f"{word}-separated text"
        return shape if self.quote else f"{shape} with quotes as plain characters"


def open_delimited(lines: Lines, options: ReadOptions, wanted: Sequence[str], reporter: Reporter) -> Table:
    sample = [line[:_SAMPLE_LINE_CHARACTERS] for line in islice(lines, _SAMPLE_LINES)]
    if sample and "\0" in sample[0]:
        raise lines.undecodable(1)
    declared = re.match(r'"?sep=(.)"?[,;\t]*\s*$', sample[0], re.IGNORECASE) if sample else None
    skipped = int(bool(declared))
    if options.separator != "auto":
        separator = _character("--separator", options.separator, _SEPARATORS | {"\\t": "\t", "space": " "})
    else:
        separator = declared[1] if declared else _detect_separator(sample, wanted, options.no_header)

    def read_as(dialect: Dialect) -> Grid:
        read = partial(dialect.rows, lines, lines.name, skipped)
        return survey(lines.name, read, wanted, options.no_header, separator)

    if options.quote == "auto":
        usual = Dialect(separator, space_before_quote=_is_spaced(sample[skipped:], separator))
        dialect, grid = _settle_quoting(usual, read_as, wanted)
        grid.inspection.check_quotes(reporter)
    else:
        dialect = Dialect(separator, _character("--quote", options.quote, {"none": "", "": ""}))
        if dialect.quote == separator:
            raise InputError("--quote and --separator are the same character. Change one of them.")
        grid = read_as(dialect)
    if options.quote != '"':  # which vouches for the file's quoting
        grid.inspection.check_line_breaks()
    return replace(_without_guards(grid.table(str(dialect), reporter)), has_semicolons=separator == ";")


def _without_guards(table: Table) -> Table:
    """So that a file that embedpipe wrote reads as its original does."""
    schema = text_schema(map(unguarded, table.schema.names))

    def chunks() -> Iterator[pa.Table]:
        for chunk in table.chunks():
            yield pa.Table.from_arrays(list(map(unguarded_column, chunk.columns)), schema=schema)

    return replace(table, schema=schema, chunks=chunks)


def _character(option: str, given: str, words: dict[str, str]) -> str:
    if given.lower() in words:
        return words[given.lower()]
    if len(given) != 1 or given in "\r\n":
        raise InputError(f"{option} is {given!r}. Give one character, or {', '.join(filter(None, words))}.")
    return given


def _detect_separator(sample: list[str], wanted: Sequence[str], no_header: bool) -> str:
    """The separator under which a header names the wanted columns. Failing that, CleverCSV's choice."""
    headers = [
        (named(row, wanted), -line, len(row), separator == _ONE_COLUMN, separator)
        for separator in (() if no_header else _SEPARATORS.values())
        for line, row in header_candidates(
            top_rows(Dialect(separator).rows(sample, "", strict=False)), wanted
        )
    ]
    if headers and (best := max(headers))[0]:
        return best[-1]
    from clevercsv import Detector

    text = "".join(line if len(line) < 2000 else f"{line[:1000]}{line[-1000:]}" for line in sample)
    found = Detector().detect(text, delimiters=[",", "\t", ";", "|"]) if text.strip() else None
    if found is None:  # several fit equally well, and a tab is the least likely inside a text
        return next((mark for mark in "\t,;|" if mark in text), _ONE_COLUMN)
    return found.delimiter or _ONE_COLUMN


def _is_spaced(sample: list[str], separator: str) -> bool:
    """Whether the file is typed with a space after each separator, as in: 1, "a text"."""
    first_row_is = bool(sample) and sample[0].count(separator) == sample[0].count(f"{separator} ") > 0
    return first_row_is and any(f'{separator} "' in line for line in sample)


def _settle_quoting(
    usual: Dialect, read_as: Callable[[Dialect], Grid], wanted: Sequence[str]
) -> tuple[Dialect, Grid]:
    """Standard quoting, unless only another kind fits every row. A sample cannot tell: one row decides."""
    plain, has_tabs = replace(usual, quote=""), usual.separator == "\t"
    try:
        grid = read_as(usual)
    except RaggedRowError:
        others = (
            replace(usual, space_before_quote=True),
            replace(usual, escape="\\"),
            plain,
            replace(usual, quote="'"),
        )
        for dialect in others:
            with suppress(RaggedRowError):
                grid = read_as(dialect)
                names_columns = not grid.header_line or named(grid.columns, wanted) == named(wanted, wanted)
                fits = names_columns and (has_tabs or not grid.inspection.short_rows)
                if fits and (dialect.quote == usual.quote or not _doubles_quotes(grid)):
                    return dialect, grid
        raise
    if has_tabs:
        # A TSV is often written with no quoting, and then two stray quotes swallow the rows between them.
        with suppress(RaggedRowError):
            other = read_as(plain)
            if other.rows > grid.rows and not other.inspection.short_rows:
                return plain, other
    return usual, grid


def _doubles_quotes(plain: Grid) -> bool:
    return any(_PROPERLY_QUOTED.fullmatch(cell) for _, row in plain.read() for cell in row)
