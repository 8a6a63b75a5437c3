"""The apostrophe that keeps a spreadsheet from running a CSV cell as a formula."""

import re

import pyarrow as pa
import pyarrow.compute as pc

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@\uff1d\uff0b\uff0d\uff20]")  # the last four are their wide forms
_SIGNED_NUMBER = re.compile(
    r"\s*[+-][$€£¥₹]?[\d.,]*(?:[ \u00a0\u202f]\d{3}(?:[.,]\d+)?)*(?:e[+-]?\d+)?\s?[%$€£¥₹]?\s*", re.IGNORECASE
)


def _needs_guard(text: str) -> bool:
    """Also a text that only looks guarded, which would otherwise lose its own apostrophe when read."""
    bare = text.lstrip("'")
    return bool(_FORMULA.match(bare)) and not _SIGNED_NUMBER.fullmatch(bare)


def guarded(text: str) -> str:
    return f"'{text}" if _needs_guard(text) else text


def unguarded(text: str) -> str:
    return text[1:] if text.startswith("'") and _needs_guard(text) else text


def unguarded_column(column: pa.ChunkedArray) -> pa.ChunkedArray | pa.Array:
    if not pc.any(pc.starts_with(column, "'")).as_py():
        return column
    return pa.array(map(unguarded, column.to_pylist()), pa.string())
