"""What people and their tools write in a cell that has no value."""

# A spreadsheet's failed formulas, which its CSV files spell out. They are never a value.
SPREADSHEET_ERRORS = {"#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!", "#spill!", "#calc!"}
SPREADSHEET_ERRORS |= {
    "#nv",
    "#bezug!",
    "#wert!",
    "#zahl!",
    "#n/d",
    "#valeur!",
    "#¡valor!",
}  # in other languages
# Where values are words, these may be values too: NA is also North America.
WORDS = {"na", "none", "unknown", "missing", "tbd", "tba"}
_MARKS = {"", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "-", "--", "\u2013", "\u2014", "?"}
# Just as R, pandas and SQL dumps spell them.
MISSING_VALUES = {"NA", "nan", "NaN", "<NA>", "NULL", "\\N"}
_GAPS = SPREADSHEET_ERRORS | WORDS | _MARKS


def is_gap(cell: str) -> bool:
    """Among numbers, dates or lists."""
    return cell.casefold() in _GAPS
