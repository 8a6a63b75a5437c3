"""Parsing numbers as people write them: with either decimal mark, a currency, a unit or a fixed phrase."""

import math
import re
from functools import lru_cache
from hashlib import blake2b
from typing import NamedTuple

_SPACES = " \u00a0\u202f"


def _number_pattern(decimal: str, thousands: str) -> re.Pattern[str]:
    grouped = rf"[1-9]\d{{0,2}}(?:[{thousands}{_SPACES}'\u2019]\d{{3}})+"
    in_lakhs = r"[1-9]\d?(?:,\d\d)+,\d{3}" if decimal == "." else "(?!)"  # Indian grouping: 12,34,567
    return re.compile(
        rf"([+\u2212-]?)(?=[{decimal}]?\d)(\d+|{grouped}|{in_lakhs})?(?:[{decimal}](\d*))?([eE][+-]?\d+)?",
        re.ASCII,
    )


_PATTERNS = {"point": _number_pattern(".", ","), "comma": _number_pattern(",", ".")}
# Most numbers are whole, or can only have a decimal point. This pattern is their fast path.
_PLAIN = re.compile(r"-?(?:\d{1,18}|[1-9]\d{0,2}(?:,\d{3}){1,5}(?=\.))(\.(?:\d\d?|\d{4,30}))?", re.ASCII)
_IN_TEXT = re.compile(
    rf"(?:\d+(?:[.,'\u2019]\d+|[{_SPACES}]\d{{3}}(?!\d))*|(?<!\w)[.,]\d+)(?:[eE][+-]?\d+\b)?", re.ASCII
)
_CURRENCY = re.compile(r"[A-Za-z]{0,2}[$€£¥₹₩₽₺₪₫฿₱₦]")
_ACCOUNTANTS_ZERO = re.compile(rf"({_CURRENCY.pattern})\s*-|-\s*({_CURRENCY.pattern})")
_CHANGES_THE_VALUE = re.compile(
    r"(?i)[<>≤≥+]|(?<![^\W\d])(k|m|mn|mio|b|bn|cr|dr|lakh|crore|thousand|[mb]illion)s?\b"
)
# Full-width digits and signs, as East Asian keyboards type them, and the dashes that stand for a minus.
AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)} | {0xFFE5: 0xA5, 0x2212: 0x2D, 0x2013: 0x2D}
_CURRENCY_CODES = {"usd": "$", "us$": "$", "eur": "€", "gbp": "£", "jpy": "¥", "inr": "₹"}
_MAX_AMOUNT_LENGTH = 80


def readings(text: str) -> dict[str, float]:
    """Return the text's value under each decimal mark ("point", "comma") that can read it."""
    if match := _PLAIN.fullmatch(text):
        has_decimals = match[1]
        if has_decimals:
            return {"point": float(text.replace(",", ""))}
        return dict.fromkeys(_PATTERNS, float(text))
    values = {}
    for mark, pattern in _PATTERNS.items():
        if match := pattern.fullmatch(text):
            sign, whole, fraction, exponent = match.groups("")
            digits = re.sub(r"[^0-9]", "", whole)
            value = float(f"0{digits}.{fraction}{exponent}")
            if math.isfinite(value):
                values[mark] = -value if sign in ("-", "\u2212") else value
    return values


def is_number(text: str) -> bool:
    return bool(readings(text))


def is_ambiguous(text: str) -> bool:
    """Return whether the text's value depends on the decimal mark, as that of 1.785 does."""
    return len(set(readings(text).values())) > 1


def plain(value: float) -> str:
    """Format a number so that `float` reads it back exactly. A whole number gets no decimals."""
    return repr(float(value)).removesuffix(".0")


class Amount(NamedTuple):
    """A number in a cell, with whatever surrounds it."""

    digits: str  # the number as it is written
    readings: dict[str, float]  # its value under each decimal mark
    unit: str = ""  # everything else in the cell
    is_after_words: bool = False  # as a code often is: "store 17"


def read_amount(cell: str, position: int) -> Amount | None:
    """Return the amount in a cell, if it has one. `position` selects among the numbers of a phrase."""
    if position == 0 and cell[:1] in ("$", "£", "€"):  # a fast path for the most common prices
        values = readings(cell[1:])
        if values:
            return Amount(cell[1:], values, cell[0])
    if len(cell) > _MAX_AMOUNT_LENGTH:
        return None
    if not cell.isascii():
        cell = cell.translate(AS_ASCII)
    if values := readings(cell):
        return Amount(cell, values)
    if zero := _ACCOUNTANTS_ZERO.fullmatch(cell):
        return Amount("0", readings("0"), zero[1] or zero[2])

    numbers = list(_IN_TEXT.finditer(cell))
    if position >= len(numbers):
        return None
    number = numbers[position]
    before, after = cell[: number.start()], cell[number.end() :]
    if re.search(r"[^\W\d][-_]?$", before):  # a name, such as SKU-12 or v2
        return None
    is_negative, before, after = _split_sign(before, after)
    values = readings(f"-{number[0]}" if is_negative else number[0])
    if not values:
        return None
    unit = " ".join(f"{before} {after}".split())
    is_after_words = bool(before.strip()) and not after and not is_currency(before.strip())
    return Amount(number[0], values, unit, is_after_words)


def _split_sign(before: str, after: str) -> tuple[bool, str, str]:
    """Return whether the text around a number makes it negative, and that text without the sign."""
    if re.fullmatch(r"\W*\(\W*", before) and re.fullmatch(r"\W*\)\W*", after):  # as accountants write it
        return True, before.replace("(", ""), after.replace(")", "")
    if sign := re.search(r"^[+-]|(?<!\w)[+-](?=\S{0,3}$)", before):
        return sign[0] == "-", before[: sign.start()] + before[sign.end() :], after
    if re.fullmatch(r"-\W*|\W+-", after) and not after.startswith((",", ".")):  # as SAP does
        return True, before, after.replace("-", "")
    return False, before, re.sub(r"^[,.]-+", "", after)  # 12,- is a round price


@lru_cache(1000)
def unit_key(unit: str) -> str:
    """Return a key that is equal for the spellings of one unit: `review` and `reviews`, or `USD` and `$`.

    Words are hashed, because a model must hold no text from the data. Stored models depend on this key.
    """
    key = re.sub(r"(?<=[^\W\d]{2})s\b|\s", "", unit.casefold())
    key = _CURRENCY_CODES.get(key, key)
    if key in ("", "%") or _CURRENCY.fullmatch(key):
        return key
    return blake2b(key.encode(), digest_size=8).hexdigest()


def is_currency(unit: str) -> bool:
    return bool(_CURRENCY.fullmatch(unit_key(unit)))


def changes_the_value(unit: str) -> bool:
    """Return whether a unit cannot be left out: 5k is not 5, though 5 kg may be."""
    return bool(_CHANGES_THE_VALUE.search(unit))
