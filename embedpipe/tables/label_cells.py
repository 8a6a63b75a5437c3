"""Parsing the lists and objects that labelling tools, Python, R and SQL write in a label cell."""

import ast
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from embedpipe.tables.numbers import plain, readings
from embedpipe.tables.table import whole_text

_WRAPPED_LIST = re.compile(
    r"(?:array|tensor|list|frozenset)\((?P<inside>[\[{].*[\]}])(?:,\s*\w+=.*)?\)", re.DOTALL
)
_NUMPY_SCALAR = re.compile(r"np\.\w+\(('[^']*'|\"[^\"]*\"|[^()]*)\)|np\.(True|False)_")
_QUOTED = r"""'(?:[^'\\]|\\.)*+'|"(?:[^"\\]|\\.)*+\""""
_ITEM = re.compile(rf"""\s*+(?:u?({_QUOTED})|([^\s,'"\[\]{{}}():=]++))(?:\s*+,|\s++|\Z)""", re.DOTALL)
_SQL_ITEM = re.compile(r'"((?:[^"\\]|\\.)*)"|([^,]+)')
_OPENS_A_STRUCTURE = re.compile(r"""\[\s*["'{\[]|\{\s*["']|\(\s*["'].*["']\s*,|Row\(\w+=""")
_NESTED = re.compile(r"\[\s*\(.*,.*\)\s*\]|[\w.]*\((\d+,\s*)?[\[{].*\)", re.DOTALL)  # such as a sparse vector
_CONSTANTS = {"true": True, "false": False, "none": None, "null": None, "nan": None, "na": None}
_EMPTY = {"set()", "frozenset()", "character(0)", "()"}
# Label Studio puts an answer under its type, and spaCy's and Argilla's records under a fixed key.
_ANSWER_KEYS = {"choices", "taxonomy", "rating", "number", "cats", "labels", "label", "value"}
_TRUE = {"1", "true", "yes", "y", "x", "wahr", "vrai"}
_FALSE = {"0", "false", "no", "n", "", "falsch", "faux"}


class UnknownStructureError(ValueError):
    """The cell is a list or an object, but not one of labels."""


@dataclass(frozen=True)
class LabelList:
    """A cell that holds a list. A missing item is an empty string."""

    items: list[str]
    is_answer: bool = False  # it was wrapped in an object, as Label Studio wraps an answer


@dataclass(frozen=True)
class LabelFlags:
    """A cell that holds an object, which says for each label whether it applies."""

    applies: dict[str, bool]


@dataclass(frozen=True)
class Bracketed:
    """A cell such as `[bug]`. Only the rest of its column shows whether it is a label or an unquoted list."""

    inside: str

    def items(self, separator: str) -> list[str]:
        if separator != ",":
            return self.inside.split(separator)
        without_spaces = re.sub(r',\s+"', ',"', self.inside)
        return [quoted or bare for quoted, bare in _SQL_ITEM.findall(without_spaces)]


ParsedCell = str | LabelList | LabelFlags | Bracketed


def parse(cell: str) -> ParsedCell:
    """Return the list or object in a cell, or the cell itself if it is plain text."""
    if cell in _EMPTY:
        return LabelList([])
    wrapped = _WRAPPED_LIST.fullmatch(cell)
    source = wrapped["inside"] if wrapped else cell
    if re.fullmatch(r'c\(["\d].*\)', source, re.DOTALL):  # an R vector
        source = f"[{source[2:-1]}]"
    if scala := re.fullmatch(r"(?:WrappedArray|ArraySeq|ArrayBuffer|List)\(([^\[\]{}]*)\)", source):
        return LabelList(Bracketed(scala[1]).items(","))
    if source[:1] + source[-1:] in ("[]", "{}", "()"):
        source = _NUMPY_SCALAR.sub(lambda match: match[1] or match[2], source)
        value = _parse_literal(source)
        if value is not None:
            return _from_value(value)
        inside = source[1:-1]
        if source[0] != "(" and not re.search(r"""[\[\]{}]|^\s*'""", inside):
            has_braces = source[0] == "{"
            if "..." in inside or (has_braces and re.search("[:=]|->", inside)):
                raise UnknownStructureError
            if has_braces:  # an SQL array, since no label has braces around it
                return LabelList(Bracketed(inside).items(","))
            return Bracketed(inside)
    if _OPENS_A_STRUCTURE.match(source) or _NESTED.fullmatch(source):
        raise UnknownStructureError
    return cell


def _parse_literal(source: str) -> Any:
    """Parse a list or an object that is JSON, or that Python or NumPy printed. Otherwise return None."""
    try:
        return json.loads(source, parse_constant=lambda _: None)
    except RecursionError:
        raise UnknownStructureError from None
    except ValueError:
        pass
    if source[0] == "(" and not re.search(r"""^\(\s*["'].*,|,\s*\)$|^\([\d\s]+(,[\d\s]+)+\)$""", source):
        return None  # a label in parentheses, not a tuple
    items = _parse_flat_list(source[1:-1].strip())
    if items is not None:
        return items
    try:  # this comes last, because Python would join NumPy's ['a' 'b'] into one string
        value = ast.literal_eval(re.sub(r"(?<=: )nan\b", "None", source))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list | tuple) else None


def _parse_flat_list(inside: str) -> list[str | float | bool | None] | None:
    """Parse quoted strings, numbers and constants between commas or spaces. Otherwise return None."""
    items: list[str | float | bool | None] = []
    position = 0
    while position < len(inside):
        match = _ITEM.match(inside, position)
        if not match:
            return None
        quoted, bare = match[1], match[2]
        position = match.end()
        if quoted:
            items.append(re.sub(r"""\\(["'\\])""", r"\1", quoted[1:-1]))
        elif bare.casefold() in _CONSTANTS:
            items.append(_CONSTANTS[bare.casefold()])
        elif bare.lstrip("-").isdigit():
            items.append(bare)
        else:
            number = readings(bare).get("point")
            if number is None:
                return None
            items.append(number)
    return items


def _from_value(value: Any) -> LabelList | LabelFlags:
    return _from_object(value) if isinstance(value, dict) else _from_list(value)


def _from_object(value: dict[Any, Any]) -> LabelList | LabelFlags:
    if len(value) == 1:
        key, answer = next(iter(value.items()))
        if key in _ANSWER_KEYS and (key in ("rating", "number") or not _is_flag(answer)):
            return _from_answer(key, answer)
    if not all(map(_is_flag, value.values())):
        raise UnknownStructureError
    applies = {}
    for label, flag in value.items():
        if flag is not None:
            applies[_item_text(label)] = bool(as_flag(_item_text(flag)))
    return LabelFlags(applies)


def _from_list(value: Sequence[Any]) -> LabelList:
    if len(value) > 1 and any(isinstance(item, float) and not item.is_integer() for item in value):
        raise UnknownStructureError  # probabilities or measurements
    items = []
    for item in value:
        if isinstance(item, dict) and len(item) == 1 and set(item) <= _ANSWER_KEYS:
            answer = _from_answer(*next(iter(item.items())))
            if isinstance(answer, LabelFlags):
                raise UnknownStructureError
            items += answer.items
        else:
            items.append(_item_text(item))
    return LabelList(items, is_answer=any(isinstance(item, dict) for item in value))


def _from_answer(key: str, answer: Any) -> LabelList | LabelFlags:
    """Read what a labelling tool stores under one of `_ANSWER_KEYS`."""
    if key == "taxonomy" and isinstance(answer, list) and all(isinstance(path, list) for path in answer):
        return LabelList([" > ".join(map(_item_text, path)) for path in answer], is_answer=True)
    parsed = _from_value(answer if isinstance(answer, dict | list) else [answer])
    return LabelList(parsed.items, is_answer=True) if isinstance(parsed, LabelList) else parsed


def _is_flag(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple | set) and as_flag(_item_text(value)) is not None


def as_flag(text: str) -> bool | None:
    """Return True for a yes, False for a no, and None for any other text."""
    key = re.sub(r"[.,]0*$", "", text.strip().casefold())
    if key in _TRUE:
        return True
    if key in _FALSE:
        return False
    return None


def _item_text(item: Any) -> str:
    if not isinstance(item, str | int | float | None):
        raise UnknownStructureError
    if isinstance(item, float):
        return plain(item)
    return "" if item is None else whole_text(str(item))
