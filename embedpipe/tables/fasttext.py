"""Reading fastText's format: a text on each line, with its labels as words such as `__label__billing`."""

import json
import re
from collections.abc import Iterator, Sequence

from embedpipe.errors import InputError
from embedpipe.tables.json_records import JSON_SOURCE
from embedpipe.tables.lines import Lines
from embedpipe.tables.table import ReadOptions, Table, chunked, name_key, text_schema

_PREFIX = "__label__"
_LABEL = re.compile(rf"(?<!\S){_PREFIX}(\S+)\s*")


def is_fasttext(lines: Lines, options: ReadOptions, required: Sequence[str]) -> bool:
    """Return whether the first line has a fastText label that is not the name of a required column."""
    if options.no_header or options.separator != "auto":
        return False
    start = lines.start()
    is_header = any(_PREFIX in column and name_key(column) in name_key(start) for column in required)
    return bool(_LABEL.search(start)) and not is_header


def open_fasttext(lines: Lines) -> Table:
    """Open the file as the columns `text` and `label`. Labels are JSON lists if any line has several."""
    row_count = 0
    has_several = False
    for _, labels in _parse_lines(lines):
        row_count += 1
        has_several |= len(labels) > 1
    schema = text_schema(["text", "label"])
    if has_several:
        schema = schema.set(1, schema.field(1).with_metadata(JSON_SOURCE))

    def rows() -> Iterator[list[str]]:
        for text, labels in _parse_lines(lines):
            yield [text, json.dumps(labels, ensure_ascii=False) if has_several else "".join(labels)]

    return Table(lines.name, schema, row_count, "fastText's lines", lambda: chunked(rows(), schema))


def _parse_lines(lines: Lines) -> Iterator[tuple[str, list[str]]]:
    """Yield the text and the labels of each line that is not blank."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        labels = _LABEL.findall(line)
        if number == 1 and any(re.search(r"[,;|].", label) for label in labels):
            raise InputError(
                f"{lines.name}, line 1: a separator follows the fastText label in {line.strip()[:40]!r}. "
                "Pass --no-header to read delimited text, and name the columns by position."
            )
        yield _LABEL.sub("", line).strip(), labels
