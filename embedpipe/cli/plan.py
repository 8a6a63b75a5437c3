"""`plan size`, `loss`, `optimal` and `run`."""

import time
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embedpipe.cli.options import Machine
from embedpipe.cli.quantities import count, in_bytes, in_seconds, in_words
from embedpipe.cli.stages import PipelineFile
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError
from embedpipe.toolbox.laws import PETAFLOP_DAY, Training

if TYPE_CHECKING:
    from embedpipe.toolbox.gpus import Gpu

_GPUS = "GPUs"


@dataclass(frozen=True)
class Gpus:
    gpu: Annotated[
        list[str] | None, Option(metavar="NAME", help="T4, V100, L4, A100 or H100.", rich_help_panel=_GPUS)
    ] = None
    gpu_table: Annotated[
        Path | None, Option(metavar="FILE", help="Other GPUs or prices, in TOML.", rich_help_panel=_GPUS)
    ] = None
    utilization: Annotated[
        float, Option(help="The share of a GPU's peak that training reaches.", rich_help_panel=_GPUS)
    ] = 0.3

    def named(self) -> dict[str, "Gpu"]:
        from embedpipe.toolbox.gpus import named_gpus

        if not 0 < self.utilization <= 1:
            raise InputError(f"--utilization {self.utilization:g} is not a share up to 1. Write it like 0.3.")
        return named_gpus(self.gpu or (), self.gpu_table)


def size(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hub name or a folder. Only its config is read.")],
    terminal: Terminal,
    batch_size: Annotated[int, Option(min=1, max=10**9, help="Texts in a batch.")] = 32,
    length: Annotated[int, Option(min=1, max=10**9, help="Tokens in a text.")] = 128,
) -> None:
    """Count a model's parameters by part, and the memory that it needs.

    Example: embedpipe plan size google-bert/bert-base-uncased
    """
    from embedpipe.encoder import hub
    from embedpipe.toolbox.sizes import Size

    found = Size.of(hub.locate_config(model))
    memory, total = found.memory(batch_size, length), found.parameters
    lines = [
        f"{model}: {total:,} parameters",
        *aligned(
            [
                [part.replace("_", "-"), f"{some:,}", f"{some / total:.1%}"]
                for part, some in found.parts.items()
            ]
        ),
        f"Estimated memory, for {batch_size:,} texts of {length:,} tokens:",
        *aligned([[use.replace("_", " in "), in_bytes(needed)] for use, needed in memory.items()]),
    ]
    terminal.result({"parameters": total, "parts": found.parts, "memory": memory}, lines)


def loss(
    parameters: Annotated[str, Option(metavar="N", help="Such as 70e9 or 70B.")],
    tokens: Annotated[str, Option(metavar="D", help="Of training, such as 1.4e12 or 1.4T.")],
    terminal: Terminal,
) -> None:
    """Give the loss that the Chinchilla law predicts for a language model, and its compute.

    Example: embedpipe plan loss --parameters 70e9 --tokens 1.4e12
    """
    training = Training(count("--parameters", parameters), count("--tokens", tokens))
    data = _figures(training) | _compute(training.flops)
    terminal.result(data, [f"Loss: {training.loss:.3f} nats a token", _compute_line(training.flops)])


def optimal(
    gpus: Gpus,
    terminal: Terminal,
    flops: Annotated[str | None, Option(metavar="C", help="Such as 5.9e23.")] = None,
    petaflop_days: Annotated[str | None, Option(metavar="C", help="In petaFLOP/s-days.")] = None,
    gpu_hours: Annotated[str | None, Option(metavar="H", help="On the one --gpu.")] = None,
) -> None:
    """Split a compute budget between parameters and tokens.

    Example: embedpipe plan optimal --flops 5.88e23
    """
    budgets = {"--flops": flops, "--petaflop-days": petaflop_days, "--gpu-hours": gpu_hours}
    given, named = {option: typed for option, typed in budgets.items() if typed is not None}, gpus.named()
    if len(given) != 1 or len(named) != ("--gpu-hours" in given):
        raise InputError(
            "Give one budget: --flops C, --petaflop-days C, or --gpu-hours H with one --gpu NAME."
        )
    units = [3600 * gpu.flops_a_second(gpus.utilization) for gpu in named.values()]
    budget = count(*given.popitem()) * (units[0] if units else PETAFLOP_DAY if petaflop_days else 1)
    plans = {"rule_of_20": Training.by_rule(budget), "fitted_law": Training.by_law(budget)}
    rows = [
        [
            title,
            in_words(each.parameters),
            in_words(each.tokens),
            f"{each.tokens / each.parameters:,.1f}",
            f"{each.loss:.3f}",
        ]
        for title, each in zip(("20 tokens a parameter", "the fitted law"), plans.values(), strict=True)
    ]
    assumed = f", at {gpus.utilization:.0%} of the GPU's peak" * bool(named)
    lines = [
        _compute_line(budget) + assumed,
        *aligned([["by", "parameters", "tokens", "ratio", "loss"], *rows]),
    ]
    terminal.result(_compute(budget) | {name: _figures(each) for name, each in plans.items()}, lines)


def _figures(training: Training) -> dict[str, Any]:
    return {**asdict(training), "loss": training.loss}


def _compute(flops: float) -> dict[str, Any]:
    return {"flops": flops, "petaflop_days": flops / PETAFLOP_DAY}


def _compute_line(flops: float) -> str:
    return f"Compute: {flops:.3g} FLOPs, or {float(f'{flops / PETAFLOP_DAY:.4g}'):,g} petaFLOP/s-days"


def run(file: PipelineFile, gpus: Gpus, machine: Machine, terminal: Terminal) -> None:
    """Estimate what a pipeline still needs, from a short probe of this machine.

    Example: embedpipe plan run pipeline.toml --gpu T4
    """
    started, named, pipeline = time.perf_counter(), gpus.named(), file.load()
    with machine.runtime(terminal) as runtime:
        from embedpipe.budget.estimate import estimate
        from embedpipe.budget.needs import Needs

        nodes = estimate(pipeline, runtime, start_up=time.perf_counter() - started)
    total = Needs.total(nodes)
    elsewhere = {}
    for name, gpu in named.items():
        seconds = total.seconds - total.encoder_seconds + total.flops / gpu.flops_a_second(gpus.utilization)
        dollars = gpu.dollars_an_hour and gpu.dollars_an_hour * seconds / 3600
        priced_on = gpu.priced_on and gpu.priced_on.isoformat()
        elsewhere[name] = {"seconds": seconds, "dollars": dollars, "priced_on": priced_on, "measured": False}
    data = total.figures | {
        "nodes": [{"stage": each.stage, "name": each.name, **each.figures} for each in nodes]
    }
    terminal.result(data | {"gpus": elsewhere}, _run_lines(data, elsewhere, gpus.utilization))


def _run_lines(data: Mapping[str, Any], gpus: Mapping[str, Any], utilization: float) -> Iterator[str]:
    if not data["nodes"]:
        yield "Every stage has its result, so a run needs nothing."
        return

    def cells(needs: Mapping[str, Any]) -> list[str]:
        work = [in_words(needs["tokens"]), f"{needs['flops']:.2g}"] if needs["tokens"] else ["", ""]
        return [*work, in_bytes(needs["memory"]), in_bytes(needs["disk"]), in_seconds(needs["seconds"])]

    yield "Estimated for this machine, from a probe:"
    rows = [[node["stage"], node["name"], *cells(node)] for node in data["nodes"]]
    yield from aligned(
        [["stage", "", "tokens", "FLOPs", "memory", "disk", "time"], *rows, ["all", "", *cells(data)]]
    )
    if gpus:
        yield f"Estimated, not measured, with the encoders at {utilization:.0%} of a GPU's peak:"
        yield from aligned([[name, in_seconds(gpu["seconds"]), _price(gpu)] for name, gpu in gpus.items()])


def _price(gpu: Mapping[str, Any]) -> str:
    if gpu["dollars"] is None:
        return "no price; add one with --gpu-table"
    return f"${gpu['dollars']:,.3f} for the GPU" + f", at the price of {gpu['priced_on']}" * bool(
        gpu["priced_on"]
    )
