"""The lists and objects that labelling tools, and the libraries of Python, R and SQL, write in a cell."""

import ast
import json
import re
from dataclasses import dataclass
from typing import Any

from embedpipe.tables.numbers import plain, readings
from embedpipe.tables.table import whole_text

_WRAPPERS = re.compile(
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
_TRUE, _FALSE = (
    {"1", "true", "yes", "y", "x", "wahr", "vrai"},
    {"0", "false", "no", "n", "", "falsch", "faux"},
)


class UnknownStructureError(ValueError):
    """The cell is a list or an object, but not one of labels."""


@dataclass(frozen=True)
class Items:
    """A list. A missing item is empty."""

    items: list[str]
    is_answer: bool = False  # as Label Studio writes one


@dataclass(frozen=True)
class Flags:
    """An object that says of each label whether it applies."""

    applies: dict[str, bool]


@dataclass(frozen=True)
class Bracketed:
    """Such as `[bug]`, which only its column shows to be a label, or a list with no quotes."""

    inside: str

    def items(self, separator: str) -> list[str]:
        if separator != ",":
            return self.inside.split(separator)
        return [quoted or bare for quoted, bare in _SQL_ITEM.findall(re.sub(r',\s+"', ',"', self.inside))]


Cell = str | Items | Flags | Bracketed


def parse(cell: str) -> Cell:
    if cell in _EMPTY:
        return Items([])
    source = wrapped["inside"] if (wrapped := _WRAPPERS.fullmatch(cell)) else cell
    if re.fullmatch(r'c\(["\d].*\)', source, re.DOTALL):
        source = f"[{source[2:-1]}]"
    if scala := re.fullmatch(r"(?:WrappedArray|ArraySeq|ArrayBuffer|List)\(([^\[\]{}]*)\)", source):
        return Items(Bracketed(scala[1]).items(","))
    if source[:1] + source[-1:] in ("[]", "{}", "()"):
        source = _NUMPY_SCALAR.sub(lambda found: found[1] or found[2], source)
        if (value := _literal(source)) is not None:
            return _of_value(value)
        inside = source[1:-1]
        if source[0] != "(" and not re.search(r"""[\[\]{}]|^\s*'""", inside):
            if "..." in inside or (source[0] == "{" and re.search("[:=]|->", inside)):
                raise UnknownStructureError
            # SQL's arrays have braces, as no label does.
            return Items(Bracketed(inside).items(",")) if source[0] == "{" else Bracketed(inside)
    if _OPENS_A_STRUCTURE.match(source) or _NESTED.fullmatch(source):
        raise UnknownStructureError
    return cell


def _literal(source: str) -> Any:
    """The list or object in JSON, or as Python or NumPy prints it. None, if it is neither."""
    try:
        return json.loads(source, parse_constant=lambda _: None)
    except RecursionError:
        raise UnknownStructureError from None
    except ValueError:
        pass
    if source[0] == "(" and not re.search(r"""^\(\s*["'].*,|,\s*\)$|^\([\d\s]+(,[\d\s]+)+\)$""", source):
        return None
    if (items := _flat_list(source[1:-1].strip())) is not None:
        return items
    try:  # only now, as Python would join NumPy's ['a' 'b'] into one text
        value = ast.literal_eval(re.sub(r"(?<=: )nan\b", "None", source))
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, dict | list | tuple) else None


def _flat_list(inside: str) -> list[Any] | None:
    items, position = list[Any](), 0
    while position < len(inside):
        if not (item := _ITEM.match(inside, position)):
            return None
        quoted, bare, position = item[1], item[2], item.end()
        if quoted:
            items.append(re.sub(r"""\\(["'\\])""", r"\1", quoted[1:-1]))
        elif bare.casefold() in _CONSTANTS:
            items.append(_CONSTANTS[bare.casefold()])
        elif bare.lstrip("-").isdigit():
            items.append(bare)
        elif "point" in (values := readings(bare)):
            items.append(values["point"])
        else:
            return None
    return items


def _of_value(value: Any) -> Items | Flags:
    if isinstance(value, dict):
        (key, answer), *others = value.items() or [("", None)]
        if key in _ANSWER_KEYS and not others and (key in ("rating", "number") or not _is_flag(answer)):
            return _of_answer(key, answer)
        if not all(map(_is_flag, value.values())):
            raise UnknownStructureError
        return Flags(
            {_text(label): bool(as_flag(_text(flag))) for label, flag in value.items() if flag is not None}
        )
    if len(value) > 1 and any(isinstance(item, float) and not item.is_integer() for item in value):
        raise UnknownStructureError  # probabilities or measurements
    items = []
    for item in value:
        if isinstance(item, dict) and len(item) == 1 and set(item) <= _ANSWER_KEYS:
            answer = _of_answer(*next(iter(item.items())))
            if isinstance(answer, Flags):
                raise UnknownStructureError
            items += answer.items
        else:
            items.append(_text(item))
    return Items(items, is_answer=any(isinstance(item, dict) for item in value))


def _of_answer(key: str, answer: Any) -> Items | Flags:
    if key == "taxonomy" and isinstance(answer, list) and all(isinstance(path, list) for path in answer):
        return Items([" > ".join(map(_text, path)) for path in answer], is_answer=True)
    found = _of_value(answer if isinstance(answer, dict | list) else [answer])
    return Items(found.items, is_answer=True) if isinstance(found, Items) else found


def _is_flag(value: Any) -> bool:
    return not isinstance(value, dict | list | tuple | set) and as_flag(_text(value)) is not None


def as_flag(text: str) -> bool | None:
    """None, if the text says neither yes nor no."""
    key = re.sub(r"[.,]0*$", "", text.strip().casefold())
    return True if key in _TRUE else False if key in _FALSE else None


def _text(item: Any) -> str:
    if not isinstance(item, str | int | float | None):
        raise UnknownStructureError
    if isinstance(item, float):
        return plain(item)
    return "" if item is None else whole_text(str(item))
