"""Opening a table. Its format is detected from its contents, whatever its extension."""

import shutil
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from embedpipe import s3
from embedpipe.errors import InputError
from embedpipe.privacy import PRIVATE
from embedpipe.reporting import Reporter
from embedpipe.s3 import Location
from embedpipe.tables.delimited import open_delimited
from embedpipe.tables.fasttext import is_fasttext, open_fasttext
from embedpipe.tables.folder import as_one_table, table_files
from embedpipe.tables.json_records import is_json, open_json
from embedpipe.tables.lines import Lines
from embedpipe.tables.parquet import open_parquet
from embedpipe.tables.table import ReadOptions, Table

# Formats that cannot be read, by their first bytes.
_UNREADABLE = {
    b"\xd0\xcf\x11\xe0": "an old .xls or a password-protected workbook. Save it as a plain .xlsx or as CSV",
    b"\xfd7zX": "compressed with xz. Unpack it, or use gzip",
    b"\x28\xb5\x2f\xfd": "compressed with zstd. Unpack it, or use gzip",
    b"ARROW1\0": "a Feather file. Save it as Parquet",
    b"\xff\xff\xff\xff": "an Arrow stream, as `save_to_disk` writes. Save the data with `to_parquet`",
    b"BZh9": "compressed with bzip2. Unpack it, or use gzip",
}


def open_table(
    path: Path, name: str, options: ReadOptions, required: Sequence[str], reporter: Reporter
) -> Table:
    """Open a file or a folder, check all of it and count its rows.

    `name` is what messages call it. `required` names the columns that the caller needs, which helps to tell
    the header from a title above it.
    """
    if path.is_dir():
        parts = [
            open_table(path / part, f"{name}/{part}", options, required, reporter)
            for part in table_files(path)
        ]
        return as_one_table(parts, name, required)
    with path.open("rb") as file:
        magic = file.read(8)
    for prefix, explanation in _UNREADABLE.items():
        if magic.startswith(prefix):
            raise InputError(f"{name} is {explanation}.")
    if magic.startswith(b"PAR1"):
        return open_parquet(path, name, required)
    if magic.startswith(b"PK\x03\x04"):
        from embedpipe.tables.workbook import open_workbook

        return open_workbook(path, name, options, required, reporter)
    lines = Lines(path, name, options.encoding, is_gzip=magic.startswith(b"\x1f\x8b"))
    if is_json(lines):
        table = open_json(lines, required)
    elif is_fasttext(lines, options, required):
        table = open_fasttext(lines)
    else:
        table = open_delimited(lines, options, required, reporter)
    return replace(table, form=f"gzipped {table.form}") if lines.is_gzip else table


def open_tables(
    paths: Sequence[Path], options: ReadOptions, required: Sequence[str], reporter: Reporter
) -> Table:
    """Open several files and folders as one table."""
    if len(paths) == 1:
        return open_table(paths[0], paths[0].name, options, required, reporter)
    are_distinct = len({path.name for path in paths}) == len(paths)
    names = [path.name if are_distinct else f"{path.parent.name}/{path.name}" for path in paths]
    tables = [
        open_table(path, name, options, required, reporter) for path, name in zip(paths, names, strict=True)
    ]
    parts = [part for table in tables for part in table.parts or [table]]
    return as_one_table(parts, f"{names[0]} and {len(names) - 1} more", required)


def is_stream(path: Path) -> bool:
    """Return whether `path` is standard input, a pipe or a device, which can be read only once."""
    return str(path) == "-" or path.is_fifo() or path.is_char_device()


@contextmanager
def rereadable(path: Location) -> Iterator[Path]:
    """Yield `path` itself, or a temporary copy if it is standard input, a pipe or a URL."""
    if not (isinstance(path, Path) and is_stream(path)):
        with s3.local_copy(path) as copy:
            yield copy
        return
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        copy = Path(folder) / "stdin"
        copy.touch(0o666 & ~PRIVATE)
        source = sys.stdin.buffer if str(path) == "-" else path.open("rb")
        with source, copy.open("wb") as target:
            shutil.copyfileobj(source, target)
        yield copy


@contextmanager
def rereadable_file(file: Location) -> Iterator[tuple[Path, str]]:
    """Yield a path from which `file` can be read repeatedly, and its name for messages."""
    with rereadable(file) as path:
        if not path.exists():
            raise InputError(f"{file} does not exist. Check the path.")
        yield path, "standard input" if str(file) == "-" else str(file)
