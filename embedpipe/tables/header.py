"""Finding the header among the first rows of a text file or a sheet."""

import re
from collections.abc import Iterator, Sequence
from itertools import islice, zip_longest

from embedpipe.tables.formulas import unguarded
from embedpipe.tables.table import name_key

Row = tuple[int, list[str]]  # the line that it starts on, and its cells

ROWS_ABOVE_HEADER = 30
_DIGITS = re.compile(r"\d+(?:[.,]\d+)*")
# What Qualtrics and SurveyMonkey write in a second header row, under columns of their own.
_QUALTRICS = {"responseid": "Response ID", "startdate": "Start Date", "v1": "ResponseID"}
_SURVEY_MONKEY = "Open-Ended Response"


def top_rows(rows: Iterator[Row]) -> list[Row]:
    """The rows that could be the header, with the empty ones between them."""
    first = next((row for row in rows if filled(row[1])), None)
    return [first, *islice(rows, ROWS_ABOVE_HEADER)] if first else []


def find_header(top: Sequence[Row], wanted: Sequence[str]) -> Row:
    """The row that names the most of the wanted columns, or else the first that is not a title."""
    usual = sorted(filled(row) for _, row in top if filled(row))
    typical = usual[len(usual) // 2]
    plain = next(row for row in top if filled(row[1]) >= min(typical, 2))
    if with_survey_rows(plain, top, wanted)[0] != plain[0]:
        return plain
    best = max(header_candidates(top, wanted), key=lambda row: named(row[1], wanted))
    return best if named(best[1], wanted) else plain


def header_candidates(top: Sequence[Row], wanted: Sequence[str]) -> Iterator[Row]:
    """The first row, and those that only titles precede. Data can spell a column's name by chance."""
    yield from top[:1]
    for index in range(1, len(top)):
        if named(top[index][1], wanted) and _follows_titles([row for _, row in top], index, wanted):
            yield top[index]


def _follows_titles(rows: Sequence[list[str]], index: int, wanted: Sequence[str]) -> bool:
    row, above, below = rows[index], list(filter(filled, rows[:index])), rows[index + 1 :]
    if all(cell.strip().isdigit() for cell in row if cell.strip()):
        return False
    as_wide = [each for each in above if filled(each) >= filled(row)]
    if not as_wide:
        return True
    names_several = named(row, wanted) > 1
    if filled(rows[index - 1]):  # with no gap, only one title may be as wide as the header
        if len(above) == 2 and filled(row) == 1 and filled(above[0]) == filled(above[1]) == 1:
            return " " in above[0][0].strip()  # or two, above a single column, if the first is no name
        is_prose = all(cell.startswith(" ") for cell in above[0][1:] if cell)
        return len(above) == 1 and (is_prose or names_several)
    if names_several:
        return True
    has_a_header_above = all(map(str.isidentifier, as_wide[0])) and any(" " in cell.strip() for cell in row)
    if has_a_header_above or _resembles([*as_wide[1:], row], below):
        return False
    return len(as_wide) == 1 or filled(row) < 3


def _resembles(rows: Sequence[list[str]], others: Sequence[list[str]]) -> bool:
    def patterns(some: Sequence[list[str]]) -> set[tuple[int, str]]:
        return {(column, pattern(cell)) for row in some for column, cell in enumerate(row) if cell.strip()}

    return bool(patterns(rows) & patterns(others))


def pattern(cell: str) -> str:
    """What the cells of a column of ids, dates, amounts or categories have in common."""
    return _DIGITS.sub("0", cell.strip().casefold())


def with_survey_rows(header: Row, top: Sequence[Row], wanted: Sequence[str]) -> Row:
    """The header with the rows that a survey tool puts below it: its last line, and the columns' names."""
    line, names = header
    below = list(islice((row for row in top if row[0] > line and filled(row[1])), 2))
    extra = [index for index, (_, row) in enumerate(below) if any('"ImportId"' in cell for cell in row)]
    if not extra and not (below and _is_second_header(names, below[0][1])):
        return header
    questions = below[0][1][: len(names)]
    names = [
        question if not name.strip() or (named([question], wanted) and not named(names, [question])) else name
        for name, question in zip_longest(names, questions, fillvalue="")
    ]
    return below[extra[-1] if extra else 0][0], names


def _is_second_header(names: Sequence[str], row: Sequence[str]) -> bool:
    if any(_QUALTRICS.get(name_key(name)) == cell for name, cell in zip(names, row, strict=False)):
        return True
    has_respondents = name_key(names[0]).replace("_", " ") == "respondent id"
    return not row[0] and (has_respondents or _SURVEY_MONKEY in row)


def named(row: Sequence[str], wanted: Sequence[str]) -> int:
    """How many of the wanted columns a row names."""
    return len({name_key(unguarded(cell)) for cell in row if len(cell) < 1000} & set(map(name_key, wanted)))


def filled(row: Sequence[str]) -> int:
    return sum(1 for cell in row if cell.strip())
