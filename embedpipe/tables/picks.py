"""The columns of a file that `label` keeps, and which of its rows were picked at random."""

from dataclasses import replace

from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.tables.documents import read_cells
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.table import Table, name_key

ROW = "row"
SUGGESTION = "suggested_label"
LABEL = "label"
PICKED = "picked"
RANDOM = "random"
INFORMATIVE = "informative"


def has_picks(table: Table) -> bool:
    """Whether the table has the column `picked`, filled as `label` fills it."""
    if table.parts:
        return any(map(has_picks, table.parts))
    if list(map(name_key, table.schema.names)).count(PICKED) != 1:
        return False
    values = set(_picks(table)) - {""}
    known = values & {RANDOM, INFORMATIVE}
    return bool(known) and (known == values or table.has(SUGGESTION))


def with_picks(rows: LabelledRows, table: Table) -> LabelledRows:
    """Return the rows, marked by how they were picked. Those of an ordinary file count as random."""
    picks: list[str] = []
    for part in table.parts or [table]:
        picks += _picks(part) if has_picks(part) else [RANDOM] * part.rows
    return replace(rows, is_random=[picks[number - 1] == RANDOM for number in rows.numbers])


def random_rows(rows: LabelledRows, table: Table, reporter: Reporter) -> LabelledRows:
    """Return the rows that may measure a model. Of a file that `label` keeps, those are the random ones."""
    if not has_picks(table):
        return rows
    rows = with_picks(rows, table)
    if not any(rows.is_random):
        raise InputError(f"{table.name} has no row that was picked at random, and only those can measure.")
    reporter.note(f"{table.name}: only the rows that were picked at random count, as the others are harder")
    return rows.where(rows.is_random)


def _picks(table: Table) -> list[str]:
    column = table.find(PICKED)
    return [cell.casefold() for chunk in table.chunks() for cell in read_cells(chunk, [column])[0]]
