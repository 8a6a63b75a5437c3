"""`plan size`, `loss`, `optimal` and `run`."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe.cli.options import Machine
from embedpipe.cli.quantities import in_bytes, in_seconds, in_words, parse_count
from embedpipe.cli.stages import PipelineFile
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError
from embedpipe.toolbox.laws import PETAFLOP_DAY, Pretraining

if TYPE_CHECKING:
    from embedpipe.budget.costs import CostEstimate
    from embedpipe.pipeline.nodes import Node
    from embedpipe.toolbox.gpus import Gpu

_GPU_PANEL = "GPUs"


@dataclass(frozen=True)
class GpuOptions:
    gpu: Annotated[
        list[str] | None,
        Option(metavar="NAME", help="T4, V100, L4, A100 or H100.", rich_help_panel=_GPU_PANEL),
    ] = None
    gpu_table: Annotated[
        Path | None,
        Option(metavar="FILE", help="A TOML file of other GPUs or prices.", rich_help_panel=_GPU_PANEL),
    ] = None
    utilization: Annotated[
        float,
        Option(help="The fraction of a GPU's peak FLOP/s that a run reaches.", rich_help_panel=_GPU_PANEL),
    ] = 0.3

    def selected(self) -> dict[str, "Gpu"]:
        from embedpipe.toolbox.gpus import find_gpus

        if not 0 < self.utilization <= 1:
            raise InputError(
                f"--utilization {self.utilization:g} is not above 0 and at most 1. Write it like 0.3."
            )
        return find_gpus(self.gpu or (), self.gpu_table)


@dataclass(frozen=True)
class _GpuEstimate:
    """The time and price of a run on a named GPU. The fields are the keys of the JSON."""

    seconds: float
    dollars: float | None
    priced_on: str | None
    measured: bool = False


def size(
    model: Annotated[str, Argument(metavar="MODEL", help="A Hub name or a folder. Only its config is read.")],
    terminal: Terminal,
    batch_size: Annotated[int, Option(min=1, max=10**9, help="The number of texts in a batch.")] = 32,
    length: Annotated[int, Option(min=1, max=10**9, help="The number of tokens in a text.")] = 128,
) -> None:
    """Count a model's parameters by part, and estimate the memory that it needs.

    Example: embedpipe plan size google-bert/bert-base-uncased
    """
    from embedpipe.encoder import hub
    from embedpipe.toolbox.sizes import Size

    model_size = Size.of(hub.locate_config(model))
    total = model_size.parameters
    memory = model_size.memory(batch_size, length)
    part_rows = [
        [part.replace("_", "-"), f"{count:,}", f"{count / total:.1%}"]
        for part, count in model_size.parts.items()
    ]
    lines = [
        f"{model}: {total:,} parameters",
        *aligned(part_rows),
        f"Estimated memory, for {batch_size:,} texts of {length:,} tokens:",
        *aligned([[use.replace("_", " in "), in_bytes(needed)] for use, needed in memory.items()]),
    ]
    terminal.result({"parameters": total, "parts": model_size.parts, "memory": memory}, lines)


def loss(
    parameters: Annotated[str, Option(metavar="N", help="The number of parameters, such as 70e9 or 70B.")],
    tokens: Annotated[str, Option(metavar="D", help="The number of training tokens, such as 1.4T.")],
    terminal: Terminal,
) -> None:
    """Predict a language model's loss with the Chinchilla law, and give its training compute.

    Example: embedpipe plan loss --parameters 70e9 --tokens 1.4e12
    """
    training = Pretraining(parse_count("--parameters", parameters), parse_count("--tokens", tokens))
    data = _pretraining_json(training) | _compute_json(training.flops)
    terminal.result(data, [f"Loss: {training.loss:.3f} nats per token", _compute_line(training.flops)])


def optimal(
    gpu_options: GpuOptions,
    terminal: Terminal,
    flops: Annotated[str | None, Option(metavar="C", help="The budget in FLOPs, such as 5.9e23.")] = None,
    petaflop_days: Annotated[str | None, Option(metavar="C", help="The budget in petaFLOP/s-days.")] = None,
    gpu_hours: Annotated[str | None, Option(metavar="H", help="The budget in hours on one --gpu.")] = None,
) -> None:
    """Split a compute budget between parameters and tokens.

    Example: embedpipe plan optimal --flops 5.88e23
    """
    gpus = gpu_options.selected()
    budgets = [budget for budget in (flops, petaflop_days, gpu_hours) if budget is not None]
    expected_gpus = 0 if gpu_hours is None else 1
    if len(budgets) != 1 or len(gpus) != expected_gpus:
        raise InputError(
            "Give one budget: --flops C, --petaflop-days C, or --gpu-hours H with one --gpu NAME."
        )
    assumption = ""
    if gpu_hours is not None:
        (gpu,) = gpus.values()
        flops_per_hour = 3600 * gpu.flops_per_second(gpu_options.utilization)
        budget = parse_count("--gpu-hours", gpu_hours) * flops_per_hour
        assumption = f", at {gpu_options.utilization:.0%} of the GPU's peak"
    elif petaflop_days is not None:
        budget = parse_count("--petaflop-days", petaflop_days) * PETAFLOP_DAY
    else:
        budget = parse_count("--flops", budgets[0])

    by_rule = Pretraining.by_rule(budget)
    by_law = Pretraining.by_law(budget)
    rows = [
        ["method", "parameters", "tokens", "ratio", "loss"],
        ["20 tokens per parameter", *_pretraining_cells(by_rule)],
        ["the fitted law", *_pretraining_cells(by_law)],
    ]
    splits = {"rule_of_20": _pretraining_json(by_rule), "fitted_law": _pretraining_json(by_law)}
    terminal.result({**_compute_json(budget), **splits}, [_compute_line(budget) + assumption, *aligned(rows)])


def _pretraining_json(training: Pretraining) -> dict[str, float]:
    return {"parameters": training.parameters, "tokens": training.tokens, "loss": training.loss}


def _pretraining_cells(training: Pretraining) -> list[str]:
    ratio = training.tokens / training.parameters
    return [in_words(training.parameters), in_words(training.tokens), f"{ratio:,.1f}", f"{training.loss:.3f}"]


def _compute_json(flops: float) -> dict[str, float]:
    return {"flops": flops, "petaflop_days": flops / PETAFLOP_DAY}


def _compute_line(flops: float) -> str:
    petaflop_days = float(f"{flops / PETAFLOP_DAY:.4g}")
    return f"Compute: {flops:.3g} FLOPs, or {petaflop_days:,g} petaFLOP/s-days"


def run(file: PipelineFile, gpu_options: GpuOptions, machine: Machine, terminal: Terminal) -> None:
    """Estimate the time, memory and disk that a run needs, from a short speed test of this machine.

    Example: embedpipe plan run pipeline.toml --gpu T4
    """
    gpus = gpu_options.selected()
    pipeline = file.load(reporter=terminal)
    with machine.runtime(terminal) as runtime:
        from embedpipe.budget.costs import CostEstimate
        from embedpipe.budget.estimate import estimate

        costs = estimate(pipeline, runtime)
    total = CostEstimate.total(list(costs.values()))
    on_gpus = {name: _on_gpu(total, gpu, gpu_options.utilization) for name, gpu in gpus.items()}
    data = {
        **_cost_json(total),
        "nodes": [
            {"stage": node.stage, "name": node.name, **_cost_json(cost)} for node, cost in costs.items()
        ],
        "gpus": {name: asdict(on_gpu) for name, on_gpu in on_gpus.items()},
    }
    terminal.result(data, _run_lines(costs, total, on_gpus, gpu_options.utilization))


def _on_gpu(total: "CostEstimate", gpu: "Gpu", utilization: float) -> _GpuEstimate:
    seconds = total.seconds - total.encoder_seconds + total.flops / gpu.flops_per_second(utilization)
    dollars = gpu.dollars_an_hour * seconds / 3600 if gpu.dollars_an_hour else None
    priced_on = gpu.priced_on.isoformat() if gpu.priced_on else None
    return _GpuEstimate(seconds, dollars, priced_on)


def _cost_json(cost: "CostEstimate") -> dict[str, float]:
    return {key: getattr(cost, key) for key in ("tokens", "flops", "memory", "disk", "seconds")}


def _run_lines(
    costs: Mapping["Node", "CostEstimate"],
    total: "CostEstimate",
    on_gpus: Mapping[str, _GpuEstimate],
    utilization: float,
) -> Iterator[str]:
    if not costs:
        yield "Every stage is up to date, so there is nothing to run."
        return
    yield "Estimated for this machine:"
    rows = [["stage", "", "tokens", "FLOPs", "memory", "disk", "time"]]
    rows += [[node.stage, node.name, *_cost_cells(cost)] for node, cost in costs.items()]
    rows.append(["all", "", *_cost_cells(total)])
    yield from aligned(rows)
    if on_gpus:
        yield f"Calculated, not measured, with the encoders at {utilization:.0%} of a GPU's peak:"
        yield from aligned([[name, in_seconds(gpu.seconds), _price(gpu)] for name, gpu in on_gpus.items()])


def _cost_cells(cost: "CostEstimate") -> list[str]:
    compute = [in_words(cost.tokens), f"{cost.flops:.2g}"] if cost.tokens else ["", ""]
    return [*compute, in_bytes(cost.memory), in_bytes(cost.disk), in_seconds(cost.seconds)]


def _price(gpu: _GpuEstimate) -> str:
    if gpu.dollars is None:
        return "no price; add one with --gpu-table"
    price = f"${gpu.dollars:,.3f} for the GPU"
    if gpu.priced_on:
        price += f", at the price of {gpu.priced_on}"
    return price
