"""Fields: two columns whose cells are compared. This finds their kind, and one spelling for each value."""

import re
from collections import Counter
from collections.abc import Sequence
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from statistics import median
from typing import Literal, NamedTuple, get_args
from unicodedata import normalize

from embedpipe.errors import InputError
from embedpipe.tables import gaps
from embedpipe.tables.extra_kinds import UNSPACED, count_words, has_dates, sample_of
from embedpipe.tables.number_reader import NumberReader
from embedpipe.tables.table import name_key

FieldKind = Literal["number", "date", "code", "name", "text"]

_MIN_SHARE = 0.7  # of a column's cells that must be of a kind
_MAX_NAME_WORDS = 6  # in the median cell; a street address is no longer
_MAX_CODE_LENGTH = 100
_MIN_CODE_DIGITS = 4  # as in a postcode
_WHOLE_NUMBER = re.compile(r"(\d+)[.,]0")  # as a column of floats spells it
_EXPONENT = re.compile(r"\d(?:\.(\d+))?e\+\d\d?", re.IGNORECASE)
_MAX_ROUNDED_DECIMALS = 5  # Excel shows a long code as 1.23457E+11, and saves it so
_MORE_DIGITS = re.compile(r"\W*\d{3}")
_PLAIN_WORD = re.compile(r"(?:^|\s)[^\W\d]{3,}[.,]?(?:\s|$)")
_ACCENTS = re.compile("[\u0300-\u036f]")
_INDIC = "\u0900-\u0dff"  # their vowel signs are no word characters to `re`
_WORD = re.compile(rf"[{UNSPACED}]|(?:[^\W_{UNSPACED}]|[{_INDIC}])+(?:[+#]+(?!\w))?")  # C++ is not C
# Calling codes are prefix-free: 1 and 7 have one digit, these have two, and the rest have three.
_TWO_DIGIT_CODES = "2[07]|3[0-469]|4[013-9]|5[1-8]|6[0-6]|8[1246]|9[0-58]"
_CALLING_CODE = re.compile(
    rf"^(?:\(?\+ ?|00 ?(?=[1-9]\d{{0,2}}[ -](?:\D*\d){{8}}))(?:[17]|{_TWO_DIGIT_CODES}|\d{{3}})"
    r"|^1(?=[ .(-]+\d{3}\D+\d{3}\D\d{4}$)"
)
_MIN_PHONE_LENGTH = 9
_DATE_AS_NUMBER = r"(19|20)\d\d[01]\d[0-3]\d|[2-7]\d{4}(\.\d+)?"  # 19840213, or Excel's count of days
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_DEFAULT_DATES = {"1899-12-30", "1899-12-31", "1900-01-01", "9999-12-31"}


class NamedField(NamedTuple):
    """One value of --field: a column of each side."""

    left: str
    right: str

    @classmethod
    def parse(cls, value: str, columns: Sequence[str]) -> "NamedField":
        """A value that is the whole name of one of the left `columns` is not split at its = sign."""
        left, equals, right = value.partition("=")
        if not equals or name_key(value) in map(name_key, columns):
            left = right = value
        if not (left.strip() and right.strip()):
            raise InputError(f"--field {value!r} lacks a column's name. Write it like price, or price=cost.")
        return cls(left.strip(), right.strip())

    @classmethod
    def of_pairs(cls, value: str, columns: Sequence[str]) -> "NamedField":
        """In a table of pairs, both columns are side by side, and NAME means left_NAME=right_NAME."""
        named = cls.parse(value, ())
        sampled = cls(f"left_{value.strip()}", f"right_{value.strip()}")
        if named.left == named.right or name_key(sampled.left) in map(name_key, columns):
            return sampled
        return named


def split_kind(value: str, columns: Sequence[str]) -> tuple[str, FieldKind | None]:
    """Take a stated kind off the end of a value of --field, as in zip:code."""
    name, colon, suffix = value.rpartition(":")
    if colon and name_key(value) not in map(name_key, columns):
        for kind in get_args(FieldKind):
            if name_key(suffix) == kind:
                return name, kind
    return value, None


def infer_field_kind(left_cells: Sequence[str], right_cells: Sequence[str]) -> FieldKind:
    """Return the kind as which two columns are compared."""
    samples = [sample for cells in (left_cells, right_cells) if (sample := _values_in(cells))]
    kinds = set(map(_kind_of, samples))
    if len(kinds) == 1:
        return kinds.pop()
    # One file may write a date as 19840213, or have only whole prices, which look like codes by themselves.
    if "date" in kinds and all(_are_dates(sample, _DATE_AS_NUMBER) for sample in samples):
        return "date"
    if kinds == {"number", "code"} and all(map(_are_numbers, samples)):
        return "code" if any(map(_has_leading_zeros, samples)) else "number"
    if "text" in kinds:
        return "text"
    return "code" if kinds and "name" not in kinds else "name"


def code_key(cell: str) -> str:
    """Return a code without separators other than @, leading zeros or a phone number's calling code."""
    cell = normalize("NFKC", cell[:_MAX_CODE_LENGTH]).casefold()
    if number := _EXPONENT.fullmatch(cell):
        is_rounded = len(number[1] or "") <= _MAX_ROUNDED_DECIMALS
        cell = "" if is_rounded else f"{Decimal(cell):f}"
    if number := _WHOLE_NUMBER.fullmatch(cell):
        cell = number[1]
    if len(cell) >= _MIN_PHONE_LENGTH:
        cell = _CALLING_CODE.sub("", cell)
    key = "".join(sign for sign in cell if sign.isalnum() or sign == "@")
    if not key.isascii():
        key = "".join(str(int(sign)) if sign.isdecimal() else sign for sign in key)
    return "" if len(key) > 1 and gaps.is_placeholder(key) else key.lstrip("0") or key


def date_key(seconds: float) -> str:
    """Return a date's seconds since 1970, in the century that a year of two digits is read as.

    So a birthday on 04/23/55 equals one on 1955-04-23.
    """
    try:
        date = _EPOCH + timedelta(seconds=seconds)
    except OverflowError:
        return ""
    if date.date().isoformat() in _DEFAULT_DATES:
        return ""
    if 1900 <= date.year <= 1968:
        date = date.replace(year=date.year + 100)
    return repr((date - _EPOCH).total_seconds())


def words_key(cell: str) -> str:
    """Return the words of a name or a text, without case, punctuation or accents."""
    bare = _ACCENTS.sub("", normalize("NFKD", cell.casefold()))
    return " ".join(_WORD.findall(normalize("NFC", bare)))


def _values_in(cells: Sequence[str]) -> list[str]:
    return [cell for cell in sample_of(cells) if not gaps.is_placeholder(cell)]


def _kind_of(sample: Sequence[str]) -> FieldKind:
    if _are_dates(sample):
        return "date"
    if _are_numbers(sample):
        return "code" if _are_numeric_codes(sample) else "number"
    if sum(map(_is_code, sample)) >= _MIN_SHARE * len(sample):
        return "code"
    return "text" if median(map(count_words, sample)) > _MAX_NAME_WORDS else "name"


def _are_dates(sample: Sequence[str], other_form: str = "") -> bool:
    others = sum(bool(re.fullmatch(other_form, cell)) for cell in sample)
    return has_dates(sample, _MIN_SHARE * len(sample) - others)


def _are_numbers(sample: Sequence[str]) -> bool:
    """A number after fixed words or beside other digits, as in SKU-104 or 555-0104, is part of a code."""
    reader = NumberReader.with_most_common_unit(sample)
    amounts = (amount for amount in map(reader.amount, sample) if amount and reader.accepts(amount))
    count = sum(not (amount.is_after_words or _MORE_DIGITS.match(amount.unit)) for amount in amounts)
    return reader.position == 0 and count >= _MIN_SHARE * len(sample)


def _are_numeric_codes(sample: Sequence[str]) -> bool:
    """Return whether whole numbers name things: they are equally long, and are not rounded as amounts are."""
    bare = (re.sub(r"^\+| |[.,]0$", "", cell) for cell in sample)
    digits = [code_key(cell) if _EXPONENT.fullmatch(cell) else cell for cell in bare]
    digits = [cell for cell in digits if cell.isdigit()]
    if len(digits) < _MIN_SHARE * len(sample):
        return False
    length, count = Counter(map(len, digits)).most_common(1)[0]
    if length >= _MIN_PHONE_LENGTH or _has_leading_zeros(digits):
        return True
    are_rounded = sum(cell.endswith(("0", "99")) for cell in digits) > len(digits) / 2
    return length >= _MIN_CODE_DIGITS and count >= 0.85 * len(digits) and not are_rounded


def _has_leading_zeros(sample: Sequence[str]) -> bool:
    return any(len(cell) > 1 and cell[0] == "0" and cell.isdigit() for cell in sample)


def _is_code(cell: str) -> bool:
    """Return whether a cell is like a phone number, a postcode, a part number or an email address."""
    if " " not in cell:
        return "@" in cell or any(map(str.isdigit, cell))
    return any(map(str.isdigit, cell)) and not _PLAIN_WORD.search(cell)
