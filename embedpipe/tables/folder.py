"""A folder of files as one table: their rows in the order of their names, and their columns by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import replace
from glob import glob
from pathlib import Path
from typing import Any

import pyarrow as pa

from embedpipe.digests import digest_file, digest_files, digest_value
from embedpipe.errors import InputError, counted
from embedpipe.tables.table import Table, as_text, cells, name_key, values

# Also those that cannot be read, which must get their message and not be passed over.
_TABLE = re.compile(
    r"(\.(csv|tsv|txt|jsonl|ndjson|json|parquet|pq|xlsx?|feather|arrow)|^part-[^.]*)(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_BOOKKEEPING = ".", "_", "~$"  # such as Spark's _SUCCESS, and Excel's lock files
_TABLE_LOGS = {"_delta_log": "Delta Lake", ".hoodie": "Hudi", "metadata/*.metadata.json": "Iceberg"}

Key = tuple[str, int]  # a column's name, and how many before it have that name


def table_files(folder: Path) -> list[str]:
    """In the order in which a person counts: part-2 comes before part-10."""
    every = glob("**", root_dir=folder, recursive=True)  # noqa: PTH207 (pathlib skips linked folders)
    names = [
        name
        for name in every
        if _TABLE.search(Path(name).name)
        and not any(part.startswith(_BOOKKEEPING) for part in Path(name).parts)
        and _has_content(folder / name)
    ]
    _refuse_table_logs(folder, names)
    return sorted(names, key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(30), name))


def files_of(path: Path) -> list[Path]:
    """Those that hold a table's rows."""
    return [path / name for name in table_files(path)] if path.is_dir() else [path]


def digest_of(path: Path) -> str:
    return digest_value(digest_files(path, table_files(path))) if path.is_dir() else digest_file(path)


def _refuse_table_logs(folder: Path, names: Sequence[str]) -> None:
    """Such a folder keeps the files of deleted and changed rows, and only its log says which still count."""
    root, places = folder.resolve(), {folder / above for name in names for above in Path(name).parents}
    while "=" in root.name:  # a partition of the table, such as year=2026
        root = root.parent
    for place in *sorted(places), root:
        for log, product in _TABLE_LOGS.items():
            if any(place.glob(log)):
                raise InputError(
                    f"{place.resolve().name} is a table of {product}: it has {log}. Its files also hold "
                    "deleted and outdated rows. Export the current rows as plain Parquet, and name that."
                )


def _has_content(path: Path) -> bool:
    """Spark writes an empty file for an empty partition."""
    return path.is_file() and path.stat().st_size > 0


def as_one_table(tables: Sequence[Table], name: str, wanted: Sequence[str]) -> Table:
    """A file that lacks a column has empty cells there, unless the column is wanted."""
    if not tables:
        raise InputError(f"{name} is a folder with no table in it. Name a file, or a folder of them.")
    tables = [table for table in tables if table.rows] or tables[:1]
    variants = defaultdict[Key, list[pa.Field]](list)
    codes = defaultdict[Key, set[tuple[str, ...]]](set)
    faults: dict[Key, str] = {}
    for table in tables:
        for column in wanted:
            table.find(column)
        for key, field in zip(_keys(table), table.schema, strict=True):
            variants[key].append(field)
            if names := table.class_names.get(field.name):
                codes[key].add(tuple(names))
            if field.name in table.faults:
                faults.setdefault(key, table.faults[field.name])
    # Where a code means another class in each file, the names take the place of the codes.
    fields = {
        key: _common(found) if len(codes[key]) <= 1 else pa.field(found[0].name, pa.string())
        for key, found in variants.items()
    }
    schema = pa.schema(fields.values())

    def chunks() -> Iterator[pa.Table]:
        for table in tables:
            own_keys = _keys(table)
            for chunk in table.chunks():
                own = dict(zip(own_keys, chunk.columns, strict=True))
                for key, name in zip(own_keys, table.schema.names, strict=True):
                    if len(codes[key]) > 1 and name in table.class_names:
                        own[key] = _by_name(own[key], table.class_names[name])
                columns = [
                    _as_type(own[key], field.type) if key in own else pa.nulls(len(chunk), field.type)
                    for key, field in fields.items()
                ]
                yield pa.Table.from_arrays(columns, schema=schema)

    forms = " and ".join(list(dict.fromkeys(table.form for table in tables))[:3])
    return Table(
        name,
        schema,
        sum(table.rows for table in tables),
        f"{counted(len(tables), 'file')} of {forms}",
        chunks,
        parts=tables,
        has_semicolons=all(table.has_semicolons for table in tables),
        class_names={fields[key].name: min(found) for key, found in codes.items() if len(found) == 1},
        faults={fields[key].name: fault for key, fault in faults.items()},
    )


def in_memory(table: Table, columns: Sequence[str]) -> Table:
    """Only these columns, read once."""
    places = sorted(set(map(table.find, columns)))
    if table.parts:
        parts = [in_memory(part, list(filter(part.has, columns))) for part in table.parts]
        return replace(as_one_table(parts, table.name, ()), form=table.form)
    held = [chunk.select(places) for chunk in table.chunks()]
    return replace(table, schema=pa.schema(map(table.schema.field, places)), chunks=lambda: iter(held))


def _by_name(column: pa.ChunkedArray, names: Sequence[str]) -> pa.Array:
    by_code = dict(enumerate(names)) | {-1: None}

    def named(code: Any) -> Any:
        if isinstance(code, list):
            return list(map(named, code))
        return by_code.get(code, code)

    return pa.array([as_text(named(code)) for code in values(column)], pa.string())


def _keys(table: Table) -> list[Key]:
    seen, keys = Counter[str](), []
    for name in map(name_key, table.schema.names):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _common(fields: Sequence[pa.Field]) -> pa.Field:
    """Where the files disagree on a column's type, text holds every value as it was."""
    first, *others = [field for field in fields if field.type != pa.null()] or fields
    if all((other.type, other.metadata) == (first.type, first.metadata) for other in others):
        return first.with_nullable(True)
    return pa.field(first.name, pa.string())


def _as_type(column: pa.ChunkedArray, kind: pa.DataType) -> pa.ChunkedArray | pa.Array:
    if column.type in (kind, pa.null()):
        return column.cast(kind)
    return pa.array([cell or None for cell in cells(column)], pa.string())
