"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from embedpipe.tables.formulas import unescape_formula
from embedpipe.tables.table import name_key

Row = tuple[int, list[str]]  # the number of the line that the row starts on, and its cells

_MAX_ROWS_ABOVE_HEADER = 30
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
# What Qualtrics and SurveyMonkey write in a second header row, under columns of their own.
_QUALTRICS = {"responseid": "Response ID", "startdate": "Start Date", "v1": "ResponseID"}
_SURVEY_MONKEY = "Open-Ended Response"


def top_rows(rows: Iterator[Row]) -> list[Row]:
    """Take the rows that could be the header, from the first filled one on."""
    first = next((row for row in rows if count_filled(row[1])), None)
    return [first, *islice(rows, _MAX_ROWS_ABOVE_HEADER)] if first else []


def find_header(top: Sequence[Row], required: Sequence[str]) -> Row:
    """Return the row that names the most `required` columns, or else the first row that is not a title."""
    widths = sorted(count_filled(cells) for _, cells in top if count_filled(cells))
    median_width = widths[len(widths) // 2]
    first = next(row for row in top if count_filled(row[1]) >= min(median_width, 2))
    last_header_line, _ = with_survey_rows(first, top, required)
    if last_header_line != first[0]:
        return first
    best = max(header_candidates(top, required), key=lambda row: count_named(row[1], required))
    return best if count_named(best[1], required) else first


def header_candidates(top: Sequence[Row], required: Sequence[str]) -> Iterator[Row]:
    """Yield the first row, and each later row that names a required column and follows only titles.

    The second condition matters because a data cell can happen to equal a column's name.
    """
    yield from top[:1]
    rows = [cells for _, cells in top]
    for index in range(1, len(top)):
        if count_named(rows[index], required) and _follows_titles(rows, index, required):
            yield top[index]


def _follows_titles(rows: Sequence[list[str]], index: int, required: Sequence[str]) -> bool:
    """Return whether the rows above `rows[index]` are titles, rather than a header and data."""
    row = rows[index]
    if all(cell.strip().isdigit() for cell in row if cell.strip()):
        return False
    width = count_filled(row)
    above = [other for other in rows[:index] if count_filled(other)]
    wide_above = [other for other in above if count_filled(other) >= width]
    if not wide_above:
        return True
    names_several = count_named(row, required) > 1

    if count_filled(rows[index - 1]):
        # With no blank row between, only one title may be as wide as the header. A single column may have
        # two titles, if the first has a space and so is not a column's name.
        if len(above) == 2 and width == 1 and count_filled(above[0]) == count_filled(above[1]) == 1:
            return " " in above[0][0].strip()
        is_prose = all(cell.startswith(" ") for cell in above[0][1:] if cell)
        return len(above) == 1 and (is_prose or names_several)
    if names_several:
        return True
    has_header_above = all(map(str.isidentifier, wide_above[0])) and any(" " in cell.strip() for cell in row)
    resembles_data = _patterns([*wide_above[1:], row]) & _patterns(rows[index + 1 :])
    if has_header_above or resembles_data:
        return False
    return len(wide_above) == 1 or width < 3


def _patterns(rows: Sequence[list[str]]) -> set[tuple[int, str]]:
    """Return the column and the pattern of each filled cell."""
    return {(column, cell_pattern(cell)) for row in rows for column, cell in enumerate(row) if cell.strip()}


def cell_pattern(cell: str) -> str:
    """Replace each number with 0, so that the cells of a column of ids, dates or amounts become equal."""
    return _DIGITS.sub("0", cell.strip().casefold())


def with_survey_rows(header: Row, top: Sequence[Row], required: Sequence[str]) -> Row:
    """Merge a header with the rows that a survey tool adds below it. Return its last line and the names."""
    line, names = header
    below = [row for row in top if row[0] > line and count_filled(row[1])][:2]
    if not below:
        return header
    second_line, second_row = below[0]
    import_id_lines = [number for number, cells in below if any('"ImportId"' in cell for cell in cells)]
    if not import_id_lines and not _is_second_header(names, second_row):
        return header
    merged = []
    for name, question in zip_longest(names, second_row[: len(names)], fillvalue=""):
        is_required = count_named([question], required) and not count_named(names, [question])
        merged.append(question if is_required or not name.strip() else name)
    last_line = import_id_lines[-1] if import_id_lines else second_line
    return last_line, merged


def _is_second_header(names: Sequence[str], row: Sequence[str]) -> bool:
    if any(_QUALTRICS.get(name_key(name)) == cell for name, cell in zip(names, row, strict=False)):
        return True
    has_respondents = name_key(names[0]).replace("_", " ") == "respondent id"
    return not row[0] and (has_respondents or _SURVEY_MONKEY in row)


def count_named(row: Sequence[str], columns: Sequence[str]) -> int:
    """Count how many of these columns a row names."""
    keys = {name_key(unescape_formula(cell)) for cell in row if len(cell) < 1000}
    return len(keys & set(map(name_key, columns)))


def count_filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())
