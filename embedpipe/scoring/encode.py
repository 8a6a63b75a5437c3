"""Writing the embedding of each row of a file."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedpipe.config.settings import EncoderSettings
from embedpipe.embedding import CachedEmbedder, Pending
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.errors import InputError
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.engines import OnRay, engines
from embedpipe.scoring.files import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.stream import Streamed, stream
from embedpipe.scoring.work import Cells, Columns, ModelBundle, Values, Work
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.table import ReadOptions
from embedpipe.tables.writing import format_of

_ENCODED = OutputKind("encode", r"\|embedding(_\d+)?")


class Encoding(Work):
    label, empty_rows_get = "Encoding", "the vector of the empty text"

    def __init__(self, embedder: CachedEmbedder) -> None:
        self._embedder, self.embedders = embedder, [embedder]

    @property
    def identity(self) -> object:
        return [self._embedder.digests, asdict(self._embedder.spec)]

    def fields(self) -> list[pa.Field]:
        return [pa.field("embedding", pa.list_(pa.float32()))]

    def prepare(self, cells: Cells) -> Pending:
        return self._embedder.prepare(cells.sides[0])

    def finish(self, pending: Pending, advance: Advance) -> Values:
        entries = self._embedder.finish(pending, advance)
        return {"values": entries.vectors, "cut": entries.cut}

    def columns(self, values: Values) -> Columns:
        vectors = values["values"]
        starts = np.arange(len(vectors) + 1, dtype=np.int32) * vectors.shape[1]
        return {"embedding": pa.ListArray.from_arrays(starts, vectors.ravel())}


def encode_file(
    file: Path,
    options: ReadOptions,
    texts: TextColumns,
    encoder: EncoderSettings,
    target: OutputFile,
    runtime: Runtime,
    ray: OnRay | None = None,
) -> Streamed:
    if format_of(target.path) == "xlsx":
        raise InputError(f"--out {target.path}: a spreadsheet cannot hold vectors. Write a .parquet file.")
    checked = target.checked(_ENCODED, file)
    with open_input(file, options, texts, target, runtime.reporter) as opened, engines(ray, runtime) as start:
        embedder = CachedEmbedder.from_settings(
            encoder, replace(runtime, umask=checked.umask(runtime.artifacts))
        )
        name, digests, spec = embedder.name, embedder.digests, embedder.spec

        def load(folder: Path, runtime: Runtime) -> Encoding:
            return Encoding(
                CachedEmbedder(name, Checkpoint(folder), digests, spec, runtime, fills_cache=False)
            )

        work, bundle = (
            Encoding(embedder),
            ModelBundle({name: embedder.checkpoint.folder / name for name in digests}, load),
        )
        return stream(opened, checked, work, start(opened.source, work, bundle), runtime)
