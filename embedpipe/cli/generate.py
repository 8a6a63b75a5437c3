"""`generate`: text from a language model."""

from dataclasses import asdict, dataclass
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embedpipe import s3
from embedpipe.cli.options import EscapeFormulas, Machine, Overwrite, Reading
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError, counted
from embedpipe.s3 import Location
from embedpipe.toolbox.strategies import Strategy

if TYPE_CHECKING:
    from embedpipe.runtime import Runtime
    from embedpipe.scoring.generate import GenerationRequest

_STRATEGY_PANEL = "Strategy"
_FILE_PANEL = "A column of prompts"


class StrategyName(StrEnum):
    GREEDY = "greedy"
    BEAM = "beam"
    TOP_K = "top-k"
    TEMPERATURE = "temperature"
    TOP_P = "top-p"


def _option(description: str, default: str) -> Any:
    return Option(help=description, show_default=default, rich_help_panel=_STRATEGY_PANEL)


@dataclass(frozen=True)
class Decoding:
    strategy: Annotated[StrategyName, _option("How to pick each token.", "greedy")] = StrategyName.GREEDY
    beams: Annotated[int | None, _option("The number of beams in beam search.", "4")] = None
    top_k: Annotated[int | None, _option("Sample from this many most likely tokens.", "50")] = None
    temperature: Annotated[
        float | None, _option("Divide the logits by this. Higher values give more varied text.", "0.7")
    ] = None
    top_p: Annotated[
        float | None, _option("Sample from the fewest tokens with this total probability.", "0.9")
    ] = None

    def to_strategy(self) -> Strategy:
        options = {
            "--beams": self.beams,
            "--top-k": self.top_k,
            "--temperature": self.temperature,
            "--top-p": self.top_p,
        }
        return Strategy.of(self.strategy.value, options)


def generate(
    prompt: Annotated[
        str, Argument(metavar="PROMPT", help="The text to continue or, with --text, a file of prompts.")
    ],
    model: Annotated[str, Option(metavar="M", help="A GPT-2 or T5 model: a Hub name or a folder.")],
    decoding: Decoding,
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    max_tokens: Annotated[int, Option(min=1, max=100_000, help="The maximum number of new tokens.")] = 40,
    samples: Annotated[int, Option(min=1, max=10_000, help="The number of texts for each prompt.")] = 1,
    seed: Annotated[int, Option(min=0, help="The same seed gives the same texts.")] = 0,
    show_next: Annotated[
        bool,
        Option("--show-next", help="Show next-token probabilities, before and after the strategy."),
    ] = False,
    text: Annotated[
        list[str] | None, Option(metavar="COL", help="The column of prompts.", rich_help_panel=_FILE_PANEL)
    ] = None,
    out: Annotated[
        Location | None,
        Option(
            metavar="FILE",
            help="The file to write: the input's columns, then `generated`.",
            rich_help_panel=_FILE_PANEL,
        ),
    ] = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
) -> None:
    """Generate text with a language model.

    Example: embedpipe generate "Once upon a time" --model distilbert/distilgpt2 --strategy top-p
    """
    strategy = decoding.to_strategy()
    if samples > 1 and not strategy.is_sampling:
        raise InputError(f"--strategy {strategy.name} gives the same text every time. Remove --samples.")
    if bool(text) != bool(out) or (text and show_next):
        raise InputError(
            "Give either one prompt, or a file with --text COL and --out FILE. --show-next needs one prompt."
        )
    with machine.runtime(terminal) as runtime:
        from embedpipe.scoring.generate import GenerationRequest, generate_file
        from embedpipe.scoring.output_file import OutputFile
        from embedpipe.tables.documents import TextColumns

        request = GenerationRequest(model, strategy, max_tokens, samples, seed)
        if not (text and out):
            _answer_prompt(request, prompt, show_next, runtime, terminal)
            return
        texts: list[str] = []
        collect = texts.extend if terminal.as_json else lambda _: None  # only the JSON lists them
        read_options = reading.options()
        output = OutputFile(out, (), escape_formulas, overwrite)
        result = generate_file(
            request,
            s3.parse_location(prompt),
            read_options,
            TextColumns(text, False),
            output,
            collect,
            runtime,
        )
        data = {"texts": texts, "out": str(out), "rows": result.rows, "seconds": result.seconds}
        line = f"Generated text for {counted(result.rows, 'row')} in {result.seconds:.1f} s: {out}"
        terminal.result(data, [line])


def _answer_prompt(
    request: "GenerationRequest", prompt: str, show_next: bool, runtime: "Runtime", terminal: Terminal
) -> None:
    writer, _ = request.load(runtime)
    prompt = prompt.encode(errors="replace").decode()  # an argument may hold bytes that are not UTF-8
    (length,) = writer.lengths([prompt])
    max_length = writer.room(request.max_tokens)
    if not 0 < length <= max_length:
        raise InputError(
            f"The prompt has {length:,} tokens, and this model has room for 1 to {max_length:,}. Change it."
        )
    texts = request.generate(writer, [prompt])
    data: dict[str, object] = {"texts": texts}
    lines: list[str] = []
    if show_next:
        next_tokens, kept = writer.next_tokens(prompt, request.strategy)
        data |= {"next": [asdict(token) for token in next_tokens], "kept": kept}
        rows = [[repr(token.token), f"{token.before:.4f}", f"{token.after:.4f}"] for token in next_tokens]
        lines += aligned([["next token", "before", "after"], *rows])
        lines.append(f"  The strategy keeps {counted(kept, 'token')}")
    terminal.result(data, [*lines, *map(_printable, texts)])


def _printable(text: str) -> str:
    """Replace control characters, so that a model cannot send escape codes to the terminal."""
    return "".join(char if char.isprintable() or char in "\n\t" else " " for char in text.rstrip())
