"""`sweep`: one pipeline under a grid of settings."""

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from embedpipe.cli.options import Machine, Overwrite
from embedpipe.cli.stages import PipelineFile
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError

if TYPE_CHECKING:
    from embedpipe.pipeline.sweep import Combination


def sweep(
    file: PipelineFile,
    over: Annotated[
        list[str], Option(metavar="KEY=V1,V2,...", help="A key and its values. Repeat it for a grid.")
    ],
    machine: Machine,
    terminal: Terminal,
    out: Annotated[
        Path | None,
        Option(metavar="FILE.csv", help="The table. The plot goes beside it.", show_default="in artifacts"),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a pipeline with every combination of some values, and compare the scores.

    Example: embedpipe sweep pipeline.toml --over heads.forest.max_features=sqrt,0.3,all
    """
    from embedpipe.files import atomic_file
    from embedpipe.pipeline import sweep
    from embedpipe.pipeline.sources import FileSource

    table = out or machine.artifacts / "sweeps" / f"{file.pipeline.stem}.csv"
    if table.suffix.lower() != ".csv":
        raise InputError(f"--out {table} is the sweep's table. End it with .csv.")
    grid = sweep.Sweep(file.load, over)
    files = (file for source in grid.sources if isinstance(source, FileSource) for file in source.files)
    if table.resolve() in map(Path.resolve, files):
        raise InputError(
            f"--out {table} is a file that a run reads, and would destroy it. Choose another name."
        )
    plot = table.with_suffix(".svg")
    if not overwrite:
        sweep.check_replaceable(table, plot)
    with machine.runtime(terminal) as runtime:
        combinations = grid.run(runtime)
    sweep.write_csv(combinations, table)
    with atomic_file(plot) as draft:
        draft.write_text(_plot(combinations), encoding="utf-8")
    runs = [
        {"settings": t.settings, "encoded": t.encoded, "seconds": t.seconds, "tasks": t.tasks}
        for t in combinations
    ]
    lines = [*aligned(sweep.as_rows(combinations, ".4f")), f"Table: {table}", f"Plot: {plot}"]
    terminal.result({"runs": runs, "table": str(table), "plot": str(plot)}, lines)


def _plot(combinations: Sequence["Combination"]) -> str:
    from embedpipe.evaluation.plot import Point, score_against_cost

    panels: dict[str, list[Point]] = {}
    for run, combination in enumerate(combinations, 1):
        aims = [f"{name}.{task['metric']}" for name, task in combination.tasks.items()]
        for name, score in combination.scores.items():
            if score is not None and name in aims:
                panels.setdefault(name, []).append(Point(run, combination.seconds, score))
    legend = [
        ", ".join(f"{key} = {value}" for key, value in combination.typed.items())
        for combination in combinations
    ]
    return score_against_cost(panels, legend)
