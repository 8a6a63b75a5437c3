"""Writing a language model's answer to each row of a file."""

from collections.abc import Callable
from dataclasses import asdict, dataclass
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa

from embedpipe.digests import digest_files
from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.hardware import choose_device
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.files import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.stream import Streamed, stream
from embedpipe.scoring.work import Cells, Columns, LocalEngine, Values, Work
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.earlier_output import OutputKind
from embedpipe.tables.table import ReadOptions
from embedpipe.toolbox.generation import Writer, check_can_write
from embedpipe.toolbox.strategies import Strategy

_GENERATED = OutputKind("generate", r"\|generated(_\d+)?(\|sample_\d+(_\d+)?)*")


@dataclass(frozen=True)
class Request:
    model: str
    strategy: Strategy
    max_tokens: int
    samples: int
    seed: int

    def load(self, runtime: Runtime) -> tuple[Writer, Path]:
        folder = hub.locate_offline(self.model, "main", runtime.pins)
        if not folder:  # before its weights are fetched
            check_can_write(Checkpoint(hub.locate_config(self.model)).config, self.model)
            folder = hub.locate(self.model, "main", runtime.pins, runtime.reporter)
        return Writer(folder, self.model, choose_device(runtime)), folder

    def answers(
        self, writer: Writer, prompts: list[str], advance: Advance = lambda prompts: None
    ) -> list[str]:
        """Each prompt's samples, one after another."""
        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        return writer.write(
            repeated, self.strategy, self.max_tokens, self.seed, lambda done: advance(done / self.samples)
        )


class Generating(Work):
    label, empty_rows_get = "Generating", "an empty cell"

    def __init__(self, request: Request, keep: Callable[[list[str]], None], runtime: Runtime) -> None:
        self._request, self._keep, (self._writer, self._folder) = request, keep, request.load(runtime)
        self._room = self._writer.room(request.max_tokens)
        self._names = ["generated", *(f"sample_{number}" for number in range(2, request.samples + 1))]

    @property
    def identity(self) -> object:
        return [digest_files(self._folder, Checkpoint(self._folder).files), asdict(self._request)]

    def fields(self) -> list[pa.Field]:
        return [pa.field(name, pa.string()) for name in self._names]

    def prepare(self, cells: Cells) -> list[str]:
        return cells.sides[0]

    def finish(self, pending: list[str], advance: Advance) -> Values:
        texts, has_text = np.full((len(pending), len(self._names)), "", object), list(map(bool, pending))
        advance(has_text.count(False))
        answers = self._request.answers(self._writer, list(compress(pending, has_text)), advance)
        texts[has_text] = np.array(answers, object).reshape(-1, len(self._names))
        return {"texts": texts.astype(str), "cut": np.array(self._writer.lengths(pending)) > self._room}

    def columns(self, values: Values) -> Columns:
        samples = (pa.array(sample.tolist(), pa.string()) for sample in values["texts"].T)
        return dict(zip(self._names, samples, strict=True))

    def cut_message(self, cut: int, rows: int) -> str:
        return f"{cut:,} of {rows:,} prompts were cut to {self._room:,} tokens."

    def watch(self, cells: Cells, values: Values) -> None:
        self._keep(values["texts"].ravel().tolist())


def generate_file(
    request: Request,
    file: Path,
    options: ReadOptions,
    prompts: TextColumns,
    target: OutputFile,
    keep: Callable[[list[str]], None],
    runtime: Runtime,
) -> Streamed:
    """`keep` is handed the texts as they are written."""
    checked = target.checked(_GENERATED, file)
    with open_input(file, options, prompts, target, runtime.reporter) as opened:
        work = Generating(request, keep, runtime)
        return stream(opened, checked, work, LocalEngine(work), runtime)
