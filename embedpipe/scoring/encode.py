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
from embedpipe.scoring.driver import RayOptions, run_job
from embedpipe.scoring.output_file import CheckedOutputFile, OutputFile
from embedpipe.scoring.parts import TableJob
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, ModelBundle, Values
from embedpipe.scoring.stream import StreamStats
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

    @property
    def embedders(self) -> list[CachedEmbedder]:
        return [self._embedder]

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
    if not output.is_folder and format_of(output.path) == "xlsx":
        raise InputError(f"--out {output.path}: a spreadsheet cannot hold vectors. Write a .parquet file.")

    def load() -> tuple[Encoding, ModelBundle]:
        umask = CheckedOutputFile(output, _ENCODED, [file]).umask(runtime.artifacts)
        embedder = CachedEmbedder.from_settings(encoder, replace(runtime, umask=umask))
        return Encoding(embedder), _bundle(embedder)

    streamed, _ = run_job(TableJob(file, read_options, texts, output, _ENCODED), load, ray, runtime)
    return streamed.stats


def _bundle(embedder: CachedEmbedder) -> ModelBundle:
    # `load` is pickled for other machines, so it must not refer to the loaded embedder.
    name = embedder.name
    digests = embedder.digests
    spec = embedder.spec

    def load(folder: Path, runtime: Runtime) -> Encoding:
        return Encoding(CachedEmbedder(name, Checkpoint(folder), digests, spec, runtime, fills_cache=False))

    return ModelBundle({file: embedder.checkpoint.folder / file for file in digests}, load)
