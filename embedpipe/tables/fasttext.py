"""fastText's format: a text on each line, with its labels as words like `__label__billing`."""

import json
import re
from collections.abc import Iterator, Sequence

from embedpipe.errors import InputError
from embedpipe.tables.json_records import JSON_SOURCE
from embedpipe.tables.lines import Lines
from embedpipe.tables.table import ReadOptions, Table, chunked, name_key, text_schema

_PREFIX = "__label__"
_LABEL = re.compile(rf"(?<!\S){_PREFIX}(\S+)\s*")


def is_fasttext(lines: Lines, options: ReadOptions, wanted: Sequence[str]) -> bool:
    if options.no_header or options.separator != "auto":
        return False
    start = lines.start()
    is_header = any(_PREFIX in column and name_key(column) in name_key(start) for column in wanted)
    return bool(_LABEL.search(start)) and not is_header


def open_fasttext(lines: Lines) -> Table:
    count = most_labels = 0
    for _, labels in _rows(lines):
        count, most_labels = count + 1, max(most_labels, len(labels))
    schema = text_schema(["text", "label"])
    if most_labels > 1:
        schema = schema.set(1, schema.field(1).with_metadata(JSON_SOURCE))

    def cells() -> Iterator[list[str]]:
        for text, labels in _rows(lines):
            yield [text, json.dumps(labels, ensure_ascii=False) if most_labels > 1 else "".join(labels)]

    return Table(lines.name, schema, count, "fastText's lines", lambda: chunked(cells(), schema))


def _rows(lines: Lines) -> Iterator[tuple[str, list[str]]]:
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
