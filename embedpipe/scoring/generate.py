"""Writing a language model's answer to each row of a file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import pyarrow as pa

from embedpipe.digests import digest_files
from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.engines import LocalEngine
from embedpipe.scoring.input_file import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.processor import ChunkProcessor, Columns, InputBatch, Values
from embedpipe.scoring.stream import StreamStats, stream
from embedpipe.scoring.tally import Tally
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.table import ReadOptions
from embedpipe.toolbox.strategies import Strategy

if TYPE_CHECKING:
    from embedpipe.toolbox.generation import Writer

_GENERATED = OutputKind("generate", r"\|generated(_\d+)?(\|sample_\d+(_\d+)?)*")


@dataclass(frozen=True)
class GenerationRequest:
    """A language model, and how to generate text with it."""

    model: str
    strategy: Strategy
    max_tokens: int
    samples: int  # for each prompt
    seed: int

    def load(self, runtime: Runtime) -> tuple["Writer", Path]:
        """Return the loaded model and its folder. A model from the Hub is downloaded if necessary."""
        from embedpipe.encoder.hardware import choose_device  # both import torch
        from embedpipe.toolbox.generation import Writer, check_can_write

        folder = hub.locate_offline(self.model, "main", runtime.pins)
        if not folder:
            # Refuse a model that cannot generate before its weights are downloaded.
            check_can_write(Checkpoint(hub.locate_config(self.model)).config, self.model)
            folder = hub.locate(self.model, "main", runtime.pins, runtime.reporter)
        return Writer(folder, self.model, choose_device(runtime)), folder

    def generate(
        self, writer: "Writer", prompts: list[str], advance: Advance = lambda prompts: None
    ) -> list[str]:
        """Return all the samples for the first prompt, then those for the second, and so on."""
        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        return writer.write(
            repeated, self.strategy, self.max_tokens, self.seed, lambda texts: advance(texts / self.samples)
        )


class Generating(ChunkProcessor):
    """Adds the column `generated`, and one more for each further sample."""

    label = "Generating"
    empty_row_result = "an empty cell"

    def __init__(
        self, request: GenerationRequest, on_texts: Callable[[list[str]], None], runtime: Runtime
    ) -> None:
        self._request = request
        self._on_texts = on_texts
        self._writer, self._folder = request.load(runtime)
        self._max_prompt_tokens = self._writer.room(request.max_tokens)
        self._names = ["generated", *(f"sample_{number}" for number in range(2, request.samples + 1))]

    @property
    def identity(self) -> object:
        return [digest_files(self._folder, Checkpoint(self._folder).files), asdict(self._request)]

    def fields(self) -> list[pa.Field]:
        return [pa.field(name, pa.string()) for name in self._names]

    def prepare(self, cells: InputBatch) -> list[str]:
        return cells.sides[0]

    def finish(self, prompts: list[str], advance: Advance) -> Values:
        has_text = list(map(bool, prompts))
        advance(has_text.count(False))
        generate = self._request.generate(self._writer, list(compress(prompts, has_text)), advance)
        texts = np.full((len(prompts), len(self._names)), "", object)
        texts[has_text] = np.array(generate, object).reshape(-1, len(self._names))
        is_truncated = np.array(self._writer.lengths(prompts)) > self._max_prompt_tokens
        return {"texts": texts.astype(str), "truncated": is_truncated}

    def columns(self, values: Values) -> Columns:
        samples = (pa.array(sample.tolist(), pa.string()) for sample in values["texts"].T)
        return dict(zip(self._names, samples, strict=True))

    def truncation_message(self, truncated_rows: int, rows: int) -> str:
        return f"{truncated_rows:,} of {rows:,} prompts were truncated to {self._max_prompt_tokens:,} tokens."

    def tally(self, cells: InputBatch, values: Values) -> Tally:
        self._on_texts(values["texts"].ravel().tolist())
        return super().tally(cells, values)


def generate_file(
    request: GenerationRequest,
    file: Location,
    read_options: ReadOptions,
    prompts: TextColumns,
    output: OutputFile,
    on_texts: Callable[[list[str]], None],
    runtime: Runtime,
) -> StreamStats:
    """Write the rows of `file` to `output` with their answers. `on_texts` receives each chunk's answers."""
    checked = output.checked(_GENERATED, file)
    with open_input(file, read_options, prompts, output.keep, runtime.reporter) as input_file:
        processor = Generating(request, on_texts, runtime)
        return stream(input_file, checked, processor, LocalEngine(processor), runtime).stats
