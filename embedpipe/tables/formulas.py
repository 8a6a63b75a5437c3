"""Escaping a CSV cell with an apostrophe, so that a spreadsheet does not run it as a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are full-width forms
_SIGNED_NUMBER = re.compile(
    r"\s*[+-][$€£¥₹]?[\d.,]*(?:[ \u00a0\u202f]\d{3}(?:[.,]\d+)?)*(?:e[+-]?\d+)?\s?[%$€£¥₹]?\s*", re.IGNORECASE
)


def _needs_escape(text: str) -> bool:
    """A text that only looks escaped needs escaping too, or it would lose its own apostrophe when read."""
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare)) and not _SIGNED_NUMBER.fullmatch(bare)


def escape_formula(text: str) -> str:
    """Escape a text that a spreadsheet would run as a formula."""
    return f"'{text}" if _needs_escape(text) else text


def escape_column(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """Escape a column of texts. Only those that do not start with a letter or a digit need a closer look."""
    texts = column.combine_chunks()
    is_suspect = pc.match_substring_regex(texts, "^[^0-9A-Za-z]").fill_null(False)
    escaped = pa.array(map(escape_formula, texts.filter(is_suspect).to_pylist()), pa.string())
    return pa.chunked_array([pc.replace_with_mask(texts, is_suspect, escaped)])


def unescape_formula(text: str) -> str:
    """Undo `escape_formula`."""
    return text[1:] if text.startswith("'") and _needs_escape(text) else text


def unescape_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    """Undo `escape_column`. Most columns have no leading apostrophe, and are returned as they are."""
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pa.array(map(unescape_formula, column.to_pylist()), pa.string())
