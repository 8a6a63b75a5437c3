"""Reading CSV and TSV, and detecting their separator and quoting."""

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
from embedpipe.tables.formulas import unescape_column, unescape_formula
from embedpipe.tables.grid import Grid, RaggedRowError, scan_rows
from embedpipe.tables.header import Row, count_named, header_candidates, top_rows
from embedpipe.tables.lines import Lines, too_large_error
from embedpipe.tables.table import MAX_CELL_CHARACTERS, ReadOptions, Table, text_schema

_ONE_COLUMN = "\udfff"  # a separator that never occurs: no decoded text holds a lone surrogate
_SEPARATORS = {"comma": ",", "tab": "\t", "semicolon": ";", "pipe": "|", "none": _ONE_COLUMN}
_SAMPLE_LINES = 100
_SAMPLE_LINE_CHARACTERS = 500_000
_PROPERLY_QUOTED = re.compile(r'"[^"]*(""[^"]*){2,}"')


@dataclass(frozen=True)
class Dialect:
    """How a file separates and quotes its cells."""

    separator: str
    quote: str = '"'  # empty where quotes are plain characters
    escape: str | None = None
    space_before_quote: bool = False

    def rows(self, lines: Iterable[str], name: str, skipped: int = 0, strict: bool = True) -> Iterator[Row]:
        """Parse the lines after the first `skipped`, and yield each row with its line number."""
        csv.field_size_limit(MAX_CELL_CHARACTERS)
        if self.escape:  # double other backslashes, or the csv module would remove the one in C:\temp
            escapes = re.compile(rf'(\\[\\"\r\n{re.escape(self.separator)}])|\\')
            lines = (escapes.sub(lambda match: match[1] or "\\\\", line) for line in lines)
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
                raise too_large_error(name, line) from None
            cause = str(error).replace(f"'{_ONE_COLUMN}'", "end of line")  # a surrogate cannot be printed
            raise RaggedRowError(
                f"{name}, line {line:,}: a quoted cell is not closed properly ({cause}). Double the quotes "
                "inside it, or pass --quote none if quotes are plain characters in this file."
            ) from None

    def __str__(self) -> str:
        words = {separator: word for word, separator in _SEPARATORS.items()}
        word = words.get(self.separator, repr(self.separator))
        shape = "one column of text" if self.separator == _ONE_COLUMN else f"{word}-separated text"
        return shape if self.quote else f"{shape} with quotes as plain characters"


def open_delimited(
    lines: Lines,
    options: ReadOptions,
    required: Sequence[str],
    reporter: Reporter,
    keeps_empty_rows: bool = False,
) -> Table:
    """Open delimited text. The separator and the quoting are detected, unless `options` gives them."""
    sample = [line[:_SAMPLE_LINE_CHARACTERS] for line in islice(lines, _SAMPLE_LINES)]
    if sample and "\0" in sample[0]:
        raise lines.encoding_error(1)
    # Excel lets a first line such as "sep=;" declare the separator.
    declared = re.match(r'"?sep=(.)"?[,;\t]*\s*$', sample[0], re.IGNORECASE) if sample else None
    skipped = 1 if declared else 0
    if options.separator != "auto":
        separator = _parse_character(
            "--separator", options.separator, _SEPARATORS | {"\\t": "\t", "space": " "}
        )
    elif declared:
        separator = declared[1]
    else:
        separator = _detect_separator(sample, required, options.no_header)

    def read_as(dialect: Dialect) -> Grid:
        read = partial(dialect.rows, lines, lines.name, skipped)
        return scan_rows(lines.name, read, required, options.no_header, separator)

    if options.quote == "auto":
        standard = Dialect(separator, space_before_quote=_is_spaced(sample[skipped:], separator))
        dialect, grid = _detect_quoting(standard, read_as, required)
        grid.detector.check_quotes(reporter)
    else:
        dialect = Dialect(separator, _parse_character("--quote", options.quote, {"none": "", "": ""}))
        if dialect.quote == separator:
            raise InputError("--quote and --separator are the same character. Change one of them.")
        grid = read_as(dialect)
    if options.quote != '"':  # with that option, the user vouches for the file's quoting
        grid.detector.check_line_breaks()
    if keeps_empty_rows:
        grid = grid.keeping_empty_rows()
    table = _unescape_formulas(grid.table(str(dialect), reporter))
    return replace(table, has_semicolons=separator == ";")


def _unescape_formulas(table: Table) -> Table:
    """Remove the apostrophes that escape formulas, so that embedpipe's output reads as its input did."""
    schema = text_schema(map(unescape_formula, table.schema.names))

    def chunks() -> Iterator[pa.Table]:
        for chunk in table.chunks():
            yield pa.Table.from_arrays(list(map(unescape_column, chunk.columns)), schema=schema)

    return replace(table, schema=schema, chunks=chunks)


def _parse_character(option: str, value: str, by_word: dict[str, str]) -> str:
    """Return the character that an option gives, either directly or as a word such as "tab"."""
    if value.lower() in by_word:
        return by_word[value.lower()]
    if len(value) != 1 or value in "\r\n":
        raise InputError(f"{option} is {value!r}. Give one character, or {', '.join(filter(None, by_word))}.")
    return value


def _detect_separator(sample: list[str], required: Sequence[str], no_header: bool) -> str:
    """Return the separator with which a header names the required columns, or else CleverCSV's choice."""
    if not no_header:
        separator = separator_from_header(sample, required)
        if separator:
            return separator
    from clevercsv import Detector

    text = "".join(line if len(line) < 2000 else f"{line[:1000]}{line[-1000:]}" for line in sample)
    dialect = Detector().detect(text, delimiters=[",", "\t", ";", "|"]) if text.strip() else None
    if dialect is None:  # several fit equally well, and a tab is the least likely inside a text
        return next((separator for separator in "\t,;|" if separator in text), _ONE_COLUMN)
    return dialect.delimiter or _ONE_COLUMN


def separator_from_header(sample: list[str], required: Sequence[str]) -> str | None:
    """Return the separator whose header names the most required columns. The earliest, widest wins a tie."""
    candidates = []
    for separator in _SEPARATORS.values():
        top = top_rows(Dialect(separator).rows(sample, "", strict=False))
        for line, row in header_candidates(top, required):
            if matches := count_named(row, required):
                rank = matches, -line, len(row), separator == _ONE_COLUMN
                candidates.append((rank, separator))
    return max(candidates)[1] if candidates else None


def _is_spaced(sample: list[str], separator: str) -> bool:
    """Return whether the file was typed with a space after each separator, as in: 1, "a text"."""
    if not sample or separator not in sample[0]:
        return False
    is_first_line_spaced = sample[0].count(separator) == sample[0].count(f"{separator} ")
    return is_first_line_spaced and any(f'{separator} "' in line for line in sample)


def _detect_quoting(
    standard: Dialect, read_as: Callable[[Dialect], Grid], required: Sequence[str]
) -> tuple[Dialect, Grid]:
    """Read the file with standard quoting, unless only another kind fits every row.

    Each attempt reads the whole file, because a single row can decide.
    """
    unquoted = replace(standard, quote="")
    has_tabs = standard.separator == "\t"
    try:
        grid = read_as(standard)
    except RaggedRowError:
        alternatives = (
            replace(standard, space_before_quote=True),
            replace(standard, escape="\\"),
            unquoted,
            replace(standard, quote="'"),
        )
        required_count = count_named(required, required)  # without repeats
        for dialect in alternatives:
            with suppress(RaggedRowError):
                grid = read_as(dialect)
                has_columns = not grid.header_line or count_named(grid.columns, required) == required_count
                fits = has_columns and (has_tabs or not grid.detector.short_rows)
                if fits and (dialect.quote == standard.quote or not _has_doubled_quotes(grid)):
                    return dialect, grid
        raise
    if has_tabs:
        # A TSV is often written with no quoting, and then two stray quotes swallow the rows between them.
        with suppress(RaggedRowError):
            unquoted_grid = read_as(unquoted)
            if unquoted_grid.rows > grid.rows and not unquoted_grid.detector.short_rows:
                return unquoted, unquoted_grid
    return standard, grid


def _has_doubled_quotes(grid: Grid) -> bool:
    """Return whether any cell still has standard quoting in it, which shows that the file uses that."""
    return any(_PROPERLY_QUOTED.fullmatch(cell) for _, row in grid.read() for cell in row)
