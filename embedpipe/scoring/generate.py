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
from embedpipe.scoring.files import Target, open_source
from embedpipe.scoring.journal import Values
from embedpipe.scoring.stream import Streamed, Work, stream
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.table import ReadOptions
from embedpipe.toolbox.generation import Writer, check_can_write
from embedpipe.toolbox.strategies import Strategy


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
        return Writer(folder, self.model, choose_device(runtime.device, runtime.threads)), folder

    def answers(
        self, writer: Writer, prompts: list[str], advance: Advance = lambda prompts: None
    ) -> list[str]:
        """Each prompt's samples, one after another."""
        repeated = [prompt for prompt in prompts for _ in range(self.samples)]
        return writer.write(
            repeated, self.strategy, self.max_tokens, self.seed, lambda done: advance(done / self.samples)
        )


def generate_file(
    request: Request,
    file: Path,
    options: ReadOptions,
    prompts: TextColumns,
    target: Target,
    keep: Callable[[list[str]], None],
    runtime: Runtime,
) -> Streamed:
    """`keep` is handed the texts as they are written."""
    with open_source(file, options, prompts, target, runtime.reporter) as source:
        writer, folder = request.load(runtime)
        room = writer.room(request.max_tokens)

        def finish(prompts: list[str], advance: Advance) -> Values:
            texts, has_text = np.full((len(prompts), request.samples), "", object), list(map(bool, prompts))
            advance(has_text.count(False))
            answers = request.answers(writer, list(compress(prompts, has_text)), advance)
            texts[has_text] = np.array(answers, object).reshape(-1, request.samples)
            return {"texts": texts.astype(str), "cut": np.array(writer.lengths(prompts)) > room}

        def columns(values: Values) -> list[pa.Array]:
            keep(values["texts"].ravel().tolist())
            return [pa.array(sample.tolist(), pa.string()) for sample in values["texts"].T]

        names = ["generated", *(f"sample_{number}" for number in range(2, request.samples + 1))]
        work = Work(
            label="Generating",
            identity=[digest_files(folder, Checkpoint(folder).files), asdict(request)],
            embedders=[],
            cut_message=lambda cut, rows: f"{cut:,} of {rows:,} prompts were cut to {room:,} tokens.",
            prepare=lambda sides, _: sides[0],
            finish=finish,
            fields=[pa.field(name, pa.string()) for name in names],
            columns=columns,
            empty_rows_get="an empty cell",
        )
        return stream(source, target, work, runtime.reporter)
