"""Writing the embedding of each row of a file."""

from dataclasses import asdict, replace
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.config.settings import Encoder
from embedpipe.digests import digest_files
from embedpipe.embedding import Embedder, Pending
from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.errors import InputError
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.files import Target, open_source
from embedpipe.scoring.journal import Values
from embedpipe.scoring.stream import Streamed, Work, stream
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.table import ReadOptions
from embedpipe.tables.writing import format_of


def encode_file(
    file: Path, options: ReadOptions, texts: TextColumns, encoder: Encoder, target: Target, runtime: Runtime
) -> Streamed:
    if format_of(target.path) == "xlsx":
        raise InputError(f"--out {target.path}: a spreadsheet cannot hold vectors. Write a .parquet file.")
    with open_source(file, options, texts, target, runtime.reporter) as source:
        checkpoint = Checkpoint(hub.locate(encoder.model, encoder.revision, runtime.pins, runtime.reporter))
        spec = checkpoint.spec(encoder.pooling, encoder.max_length, encoder.known_prefix, encoder.precision)
        spec = replace(spec, windows=int(encoder.windows))
        digests = digest_files(checkpoint.folder, checkpoint.files)
        embedder = Embedder(Path(encoder.model).name, checkpoint, digests, spec, runtime, fills_cache=True)

        def finish(pending: Pending, advance: Advance) -> Values:
            entries = embedder.finish(pending, advance)
            return {"values": entries.vectors, "cut": entries.cut}

        work = Work(
            label="Encoding",
            identity=[digests, asdict(embedder.spec)],
            embedders=[embedder],
            prepare=lambda sides, _: embedder.prepare(sides[0]),
            finish=finish,
            fields=[pa.field("embedding", pa.list_(pa.float32()))],
            columns=lambda values: [_as_lists(values["values"])],
            empty_rows_get="the vector of the empty text",
        )
        return stream(source, target, work, runtime.reporter)


def _as_lists(vectors: NDArray[np.float32]) -> pa.Array:
    starts = np.arange(len(vectors) + 1, dtype=np.int32) * vectors.shape[1]
    return pa.ListArray.from_arrays(starts, vectors.ravel())
