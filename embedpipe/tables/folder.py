"""A folder of files as one table: their rows in the order of their names, and their columns by name."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from glob import glob
from pathlib import Path

import pyarrow as pa

from embedpipe.errors import InputError, counted
from embedpipe.tables.table import Table, cells, name_key

# Also those that cannot be read, which must get their message and not be passed over.
_TABLE = re.compile(
    r"(\.(csv|tsv|txt|jsonl|ndjson|json|parquet|pq|xlsx?|feather)|^part-[^.]*)(\.(gz|bz2|xz|zst))?$",
    re.IGNORECASE,
)
_BOOKKEEPING = ".", "_", "~$"  # such as Spark's _SUCCESS, and Excel's lock files

Key = tuple[str, int]  # a column's name, and how many before it have that name


def table_files(folder: Path) -> list[str]:
    """In the order in which a person counts: part-2 comes before part-10."""
    every = glob("**", root_dir=folder, recursive=True)  # noqa: PTH207 (pathlib skips linked folders)
    names = (name for name in every if _TABLE.search(Path(name).name) and _has_content(folder / name))
    return sorted(
        (name for name in names if not any(part.startswith(_BOOKKEEPING) for part in Path(name).parts)),
        key=lambda name: re.sub(r"\d+", lambda number: number[0].zfill(30), name),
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
    for table in tables:
        for column in wanted:
            table.find(column)
        for key, field in zip(_keys(table), table.schema, strict=True):
            variants[key].append(field)
    schema, keys = pa.schema(map(_common, variants.values())), list(variants)

    def chunks() -> Iterator[pa.Table]:
        for table in tables:
            own_keys = _keys(table)
            for chunk in table.chunks():
                own = dict(zip(own_keys, chunk.columns, strict=True))
                columns = [
                    _as_type(own[key], field.type) if key in own else pa.nulls(len(chunk), field.type)
                    for key, field in zip(keys, schema, strict=True)
                ]
                yield pa.Table.from_arrays(columns, schema=schema)

    form = (
        f"{counted(len(tables), 'file')} of {' and '.join(list(dict.fromkeys(t.form for t in tables))[:3])}"
    )
    return Table(name, schema, sum(table.rows for table in tables), form, chunks)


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
