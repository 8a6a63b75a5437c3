"""`generate`: text from a language model."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from embedpipe import s3
from embedpipe.cli.options import EscapeFormulas, Machine, Overwrite, Reading
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError, counted
from embedpipe.toolbox.strategies import Strategy

_STRATEGY, _FILE = "Strategy", "A column of prompts"


class StrategyName(StrEnum):
    GREEDY = "greedy"
    BEAM = "beam"
    TOP_K = "top-k"
    TEMPERATURE = "temperature"
    TOP_P = "top-p"


def _setting(purpose: str, default: str, *names: str) -> Any:
    return Option(*names, help=purpose, show_default=default, rich_help_panel=_STRATEGY)


@dataclass(frozen=True)
class Decoding:
    strategy: Annotated[StrategyName, _setting("How to pick each token.", "greedy")] = StrategyName.GREEDY
    beams: Annotated[int | None, _setting("Texts that beam search follows.", "4")] = None
    top_k: Annotated[int | None, _setting("Draw from this many tokens.", "50", "--top-k", "--k")] = None
    temperature: Annotated[float | None, _setting("Below 1 is safer, above 1 wilder.", "0.7")] = None
    top_p: Annotated[
        float | None, _setting("Draw from the fewest tokens with this much chance.", "0.9", "--top-p", "--p")
    ] = None

    def chosen(self) -> Strategy:
        given = {
            "--beams": self.beams,
            "--top-k": self.top_k,
            "--temperature": self.temperature,
            "--top-p": self.top_p,
        }
        return Strategy.of(self.strategy.value, given)


def generate(
    prompt: Annotated[
        str, Argument(metavar="PROMPT", help="The text to go on from; with --text, a file of them.")
    ],
    model: Annotated[str, Option(metavar="M", help="A GPT-2 or T5 model: a Hub name or a folder.")],
    decoding: Decoding,
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    max_tokens: Annotated[int, Option(min=1, max=100_000, help="The most tokens to write.")] = 40,
    samples: Annotated[int, Option(min=1, max=10_000, help="Texts to draw for each prompt.")] = 1,
    seed: Annotated[int, Option(min=0, help="The same seed draws the same texts.")] = 0,
    show_next: Annotated[
        bool,
        Option("--show-next", help="Show the next token's chances, before and after the strategy's cut."),
    ] = False,
    text: Annotated[
        list[str] | None, Option(metavar="COL", help="The prompts' column.", rich_help_panel=_FILE)
    ] = None,
    out: Annotated[
        Path | None,
        Option(metavar="FILE", help="The input's columns and `generated`.", rich_help_panel=_FILE),
    ] = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
) -> None:
    """Write text with a language model.

    Example: embedpipe generate "Once upon a time" --model distilbert/distilgpt2 --strategy top-p
    """
    strategy = decoding.chosen()
    if samples > 1 and not strategy.draws:
        raise InputError(f"--strategy {strategy.name} gives the same text every time. Leave --samples out.")
    if bool(text) != bool(out) or (text and show_next):
        raise InputError(
            "Give one prompt, or else a file with --text COL and --out FILE, and no --show-next."
        )
    with machine.runtime(terminal) as runtime:
        from embedpipe.scoring.generate import Request, generate_file
        from embedpipe.scoring.output_file import OutputFile
        from embedpipe.tables.documents import TextColumns

        request, texts = Request(model, strategy, max_tokens, samples, seed), list[str]()
        if text and out:
            options, target = reading.options(), OutputFile(out, (), escape_formulas, overwrite)
            keep = texts.extend if terminal.as_json else lambda _: None
            done = generate_file(
                request, s3.path_or_url(prompt), options, TextColumns(text, False), target, keep, runtime
            )
            data = {"texts": texts, "out": s3.shown(out), "rows": done.rows, "seconds": done.seconds}
            line = f"Answered {counted(done.rows, 'row')} in {done.seconds:.1f} s: {s3.shown(out)}"
            terminal.result(data, [line])
            return
        writer, prompt = request.load(runtime)[0], prompt.encode(errors="replace").decode()
        if not 0 < (length := writer.lengths([prompt])[0]) <= (room := writer.room(max_tokens)):
            raise InputError(
                f"The prompt has {length:,} tokens, and this model has room for 1 to {room:,}. Change it."
            )
        data = {"texts": request.answers(writer, [prompt])}
        if show_next:
            data["next"], data["kept"] = writer.next_tokens(prompt, strategy)
    terminal.result(data, _lines(data))


def _lines(data: Mapping[str, Any]) -> Iterator[str]:
    if "next" in data:
        rows = [
            [repr(each["token"]), f"{each['before']:.4f}", f"{each['after']:.4f}"] for each in data["next"]
        ]
        yield from aligned([["next token", "before", "after"], *rows])
        yield f"  The strategy keeps {counted(data['kept'], 'token')}"
    for text in data["texts"]:  # a model's text cannot send codes to the terminal
        yield "".join(each if each.isprintable() or each in "\n\t" else " " for each in text.rstrip())
