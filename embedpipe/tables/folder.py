"""Reading a folder of files as one table. Files are taken in order of name, and columns matched by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path, PurePosixPath
from typing import Any

import pyarrow as pa

from embedpipe import s3
from embedpipe.digests import digest_file, digest_files, digest_value
from embedpipe.errors import InputError, counted
from embedpipe.s3 import Location
from embedpipe.tables.table import Table, as_text, cells, name_key, values

# This includes formats that cannot be read, so that such a file raises an error and is not skipped.
_TABLE = re.compile(
    r"(\.(csv|tsv|txt|jsonl|ndjson|json|parquet|pq|xlsx?|feather|arrow)|^part-[^.]*)(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_BOOKKEEPING = ".", "_", "~$"  # such as Spark's _SUCCESS, and Excel's lock files
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}

ColumnKey = tuple[str, int]  # a column's normalised name, and how many earlier columns have that name


def table_files(folder: Path) -> list[str]:
    """Return the relative paths of a folder's table files in natural order: part-2 before part-10."""
    all_names = glob("**", root_dir=folder, recursive=True)  # noqa: PTH207 (pathlib skips linked folders)
    names = [name for name in _table_names(all_names) if _has_content(folder / name)]
    _refuse_table_logs(folder, names)
    return names


def parts_of(folder: Location) -> dict[str, Location]:
    """Return the table files of a local or an S3 folder in order, by their relative paths. It reads none."""
    if isinstance(folder, Path):
        return {Path(name).as_posix(): folder / name for name in table_files(folder)}
    files = s3.files_under(folder)
    for log, product in _TABLE_LOGS.items():
        if any(PurePosixPath(name).match(pattern) for name in files for pattern in (log, f"{log}/*")):
            raise _table_log_error(folder.name, product, log)
    return {name: files[name] for name in _table_names(files)}


def _table_names(names: Iterable[str]) -> list[str]:
    tables = (
        name
        for name in names
        if _TABLE.search(Path(name).name)
        and not any(part.startswith(_BOOKKEEPING) for part in Path(name).parts)
    )
    return sorted(tables, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(30), name))


def files_of(path: Path) -> list[Path]:
    """Return the files that hold a table's rows. `path` is a file or a folder."""
    return [path / name for name in table_files(path)] if path.is_dir() else [path]


def digest_of(path: Path) -> str:
    """Return a digest of a table's contents. `path` is a file or a folder."""
    return digest_value(digest_files(path, table_files(path))) if path.is_dir() else digest_file(path)


def _refuse_table_logs(folder: Path, names: Sequence[str]) -> None:
    """Refuse a Delta Lake, Hudi or Iceberg table: only its log says which of its files are current."""
    subfolders = {folder / parent for name in names for parent in Path(name).parents}
    root = folder.resolve()
    while "=" in root.name:  # a partition of the table, such as year=2026
        root = root.parent
    for candidate in *sorted(subfolders), root:
        for log, product in _TABLE_LOGS.items():
            if any(candidate.glob(log)):
                raise _table_log_error(candidate.resolve().name, product, log)


def _table_log_error(name: str, product: str, log: str) -> InputError:
    return InputError(
        f"{name} is a table of {product}: it has {log}. Its files also hold deleted and outdated rows. "
        "Export the current rows as plain Parquet, and name that."
    )


def _has_content(path: Path) -> bool:
    """Spark writes an empty file for an empty partition."""
    return path.is_file() and path.stat().st_size > 0


def as_one_table(tables: Sequence[Table], name: str, required: Sequence[str]) -> Table:
    """Concatenate tables. Each must have the `required` columns, and gets empty cells for any other."""
    if not tables:
        raise InputError(f"{name} is a folder with no table in it. Name a file, or a folder of them.")
    tables = [table for table in tables if table.rows] or tables[:1]
    variants = defaultdict[ColumnKey, list[pa.Field]](list)  # a column's field in each file
    class_lists = defaultdict[ColumnKey, set[tuple[str, ...]]](set)  # its distinct lists of class names
    faults: dict[ColumnKey, str] = {}
    for table in tables:
        for column in required:
            table.find(column)  # raises an error that names the file
        for key, field in zip(column_keys(table.schema.names), table.schema, strict=True):
            variants[key].append(field)
            if names := table.class_names.get(field.name):
                class_lists[key].add(tuple(names))
            if field.name in table.faults:
                faults.setdefault(key, table.faults[field.name])

    fields = {}
    class_names = {}
    for key, file_fields in variants.items():
        if len(class_lists[key]) > 1:  # a code means a different class in each file, so names replace codes
            fields[key] = pa.field(file_fields[0].name, pa.string())
        else:
            fields[key] = _common_field(file_fields)
        if len(class_lists[key]) == 1:
            class_names[fields[key].name] = next(iter(class_lists[key]))
    schema = pa.schema(fields.values())

    def chunks() -> Iterator[pa.Table]:
        for table in tables:
            keys = column_keys(table.schema.names)
            for chunk in table.chunks():
                present = dict(zip(keys, chunk.columns, strict=True))
                for key, column in zip(keys, table.schema.names, strict=True):
                    if len(class_lists[key]) > 1 and column in table.class_names:
                        present[key] = _codes_to_names(present[key], table.class_names[column])
                columns = [
                    _as_type(present[key], field.type) if key in present else pa.nulls(len(chunk), field.type)
                    for key, field in fields.items()
                ]
                yield pa.Table.from_arrays(columns, schema=schema)

    forms = list(dict.fromkeys(table.form for table in tables))
    return Table(
        name,
        schema,
        sum(table.rows for table in tables),
        f"{counted(len(tables), 'file')} of {' and '.join(forms[:3])}",
        chunks,
        parts=tables,
        has_semicolons=all(table.has_semicolons for table in tables),
        class_names=class_names,
        faults={fields[key].name: fault for key, fault in faults.items()},
    )


def in_memory(table: Table, columns: Sequence[str]) -> Table:
    """Read these columns once, and return a table that holds only them in memory."""
    indices = sorted(set(map(table.find, columns)))
    if table.parts:
        parts = [in_memory(part, list(filter(part.has, columns))) for part in table.parts]
        return replace(as_one_table(parts, table.name, ()), form=table.form)
    chunks = [chunk.select(indices) for chunk in table.chunks()]
    return replace(table, schema=pa.schema(map(table.schema.field, indices)), chunks=lambda: iter(chunks))


def _codes_to_names(column: pa.ChunkedArray, names: Sequence[str]) -> pa.Array:
    name_by_code = dict(enumerate(names)) | {-1: None}

    def name_of(code: Any) -> Any:
        if isinstance(code, list):
            return list(map(name_of, code))
        return name_by_code.get(code, code)

    return pa.array([as_text(name_of(code)) for code in values(column)], pa.string())


def column_keys(names: Sequence[str]) -> list[ColumnKey]:
    """Return what identifies each column across tables: its name, and how many before it have that name."""
    seen = Counter[str]()
    keys = []
    for name in map(name_key, names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _common_field(fields: Sequence[pa.Field]) -> pa.Field:
    """Return the field that the files share. If their types differ, use text, which can hold any value."""
    typed_fields = [field for field in fields if field.type != pa.null()]
    first, *others = typed_fields or fields
    if all((other.type, other.metadata) == (first.type, first.metadata) for other in others):
        return first.with_nullable(True)
    return pa.field(first.name, pa.string())


def _as_type(column: pa.ChunkedArray, data_type: pa.DataType) -> pa.ChunkedArray | pa.Array:
    """Convert a column to the type that `_common_field` chose: its own type, or text."""
    if column.type in (data_type, pa.null()):
        return column.cast(data_type)
    return pa.array([cell or None for cell in cells(column)], pa.string())
