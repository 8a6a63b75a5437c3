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
from embedpipe.s3 import Location
from embedpipe.scoring.engines import RayOptions, engine_factory
from embedpipe.scoring.input_file import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, ModelBundle, Values
from embedpipe.scoring.stream import StreamStats, stream
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.table import ReadOptions
from embedpipe.tables.writing import format_of

_ENCODED = OutputKind("encode", r"\|embedding(_\d+)?")


class Encoding(ChunkProcessor):
    """Adds the column `embedding`."""

    label = "Encoding"
    empty_row_result = "the embedding of the empty text"

    def __init__(self, embedder: CachedEmbedder) -> None:
        self._embedder = embedder
        self.embedders = [embedder]

    @property
    def identity(self) -> object:
        return [self._embedder.digests, asdict(self._embedder.spec)]

    def fields(self) -> list[pa.Field]:
        return [pa.field("embedding", pa.list_(pa.float32()))]

    def prepare(self, cells: InputBatch) -> Pending:
        return self._embedder.prepare(cells.sides[0])

    def finish(self, pending: Pending, advance: Advance) -> Values:
        entries = self._embedder.finish(pending, advance)
        return {"values": entries.vectors, "truncated": entries.is_truncated}

    def columns(self, values: Values) -> Columns:
        vectors = values["values"]
        offsets = np.arange(len(vectors) + 1, dtype=np.int32) * vectors.shape[1]
        return {"embedding": pa.ListArray.from_arrays(offsets, vectors.ravel())}


def encode_file(
    file: Location,
    read_options: ReadOptions,
    texts: TextColumns,
    encoder: EncoderSettings,
    output: OutputFile,
    runtime: Runtime,
    ray: RayOptions | None = None,
) -> StreamStats:
    """Write the rows of `file` to `output`, each with its embedding."""
    if format_of(output.path) == "xlsx":
        raise InputError(f"--out {output.path}: a spreadsheet cannot hold vectors. Write a .parquet file.")
    checked = output.checked(_ENCODED, file)
    with (
        open_input(file, read_options, texts, output, runtime.reporter) as input_file,
        engine_factory(ray, runtime) as start_engine,
    ):
        umask = checked.umask(runtime.artifacts)
        embedder = CachedEmbedder.from_settings(encoder, replace(runtime, umask=umask))
        processor = Encoding(embedder)
        engine = start_engine(input_file.source, processor, _bundle(embedder))
        return stream(input_file, checked, processor, engine, runtime)


def _bundle(embedder: CachedEmbedder) -> ModelBundle:
    # `load` is pickled for other machines, so it must not refer to the loaded embedder.
    name = embedder.name
    digests = embedder.digests
    spec = embedder.spec

    def load(folder: Path, runtime: Runtime) -> Encoding:
        return Encoding(CachedEmbedder(name, Checkpoint(folder), digests, spec, runtime, fills_cache=False))

    return ModelBundle({file: embedder.checkpoint.folder / file for file in digests}, load)
