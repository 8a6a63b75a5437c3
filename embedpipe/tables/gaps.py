"""Recognising gaps: what people and programs write in a cell that has no value."""

import re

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
# What people type into a form that demands a value. A lone 0, or 9999, may be a real amount.
_FILLER = re.compile(
    r"[\s()+./?*_-]*|[ ()+/-]*0[0 ()/-]*0|[ (+]*9(?:[ ()./-]*9){6,}|x(?:[ ./-]*x){2,}"
    r"|not (?:available|applicable|known|provided|specified)|[(\[<](?:unknown|none|null|blank|empty)[)\]>]"
)
_MAX_FILLER_LENGTH = 40


def is_gap(cell: str) -> bool:
    """Return whether a cell in a column of numbers, dates or lists means "no value"."""
    return cell.casefold() in _GAPS


def is_spreadsheet_error(cell: str) -> bool:
    return cell.casefold() in SPREADSHEET_ERRORS


def is_placeholder(cell: str) -> bool:
    """Return whether a cell of a record says nothing about it, so that equal ones are no sign of a match."""
    return is_gap(cell) or (len(cell) <= _MAX_FILLER_LENGTH and bool(_FILLER.fullmatch(cell.casefold())))
