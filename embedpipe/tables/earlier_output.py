"""Telling a command's earlier output, which it may replace, from a file that the user made."""

import re
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions, Table
from embedpipe.tables.writing import format_of

_SEPARATORS = {"csv": "comma", "tsv": "tab"}


@dataclass(frozen=True)
class OutputKind:
    """How to recognise the files that one command writes."""

    command: str
    # A regular expression for the header's last columns, each preceded by a |. A | in a name is matched as _.
    last_columns: str
    is_untouched: Callable[[Table], bool] = lambda table: True  # a further check of the rows

    def check_replaceable(self, path: Path, name: str, flag: str = "--out") -> None:
        """Refuse to replace an existing file, unless it is empty or an earlier output of this command."""
        if path.stat().st_size and not self.is_earlier_output(path):
            raise InputError(
                f"{flag} {name} exists, and is not just an earlier output of `{self.command}`, so it is left "
                "as it is. Choose another name, or pass --overwrite to replace it."
            )

    def is_earlier_output(self, path: Path) -> bool:
        file_format = format_of(path)
        options = ReadOptions(separator=_SEPARATORS.get(file_format, "auto"), quote='"')
        try:
            if file_format == "xlsx":
                from embedpipe.tables.workbook import sheet_count

                if sheet_count(path) > 1:
                    return False
            table = open_table(path, path.name, options, (), Reporter())
            header = "".join(f"|{name.replace('|', '_')}" for name in table.schema.names)
            return bool(re.search(rf"(?:{self.last_columns})\Z", header)) and self.is_untouched(table)
        except InputError:  # embedpipe can read every file that it writes
            return False
