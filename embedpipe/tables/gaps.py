"""Recognising gaps: what people and programs write in a cell that has no value."""

# The results of failed formulas, which a spreadsheet writes into its CSV files. They are never values.
SPREADSHEET_ERRORS = {
    "#n/a", "#ref!", "#value!", "#div/0!", "#name?", "#num!", "#null!", "#spill!", "#calc!",
    "#nv", "#bezug!", "#wert!", "#zahl!", "#n/d", "#valeur!", "#¡valor!",  # in other languages
}  # fmt: skip
# In a column of words, these can also be real values: NA may be North America.
AMBIGUOUS_WORDS = {"na", "none", "unknown", "missing", "tbd", "tba"}
_PLACEHOLDERS = {"", "n/a", "n.a.", "<na>", "nan", "nat", "null", "\\n", "-", "--", "\u2013", "\u2014", "?"}
# The exact spellings that R, pandas and SQL dumps use.
MISSING_VALUES = {"NA", "nan", "NaN", "<NA>", "NULL", "\\N"}
_GAPS = SPREADSHEET_ERRORS | AMBIGUOUS_WORDS | _PLACEHOLDERS


def is_gap(cell: str) -> bool:
    """Return whether a cell in a column of numbers, dates or lists means "no value"."""
    return cell.casefold() in _GAPS
