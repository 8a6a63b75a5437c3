"""`sweep`: one pipeline under a grid of settings."""

from pathlib import Path
from typing import Annotated

from typer import Option

from embedpipe.cli.options import Machine, Overwrite
from embedpipe.cli.stages import PipelineFile
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError


def sweep(
    file: PipelineFile,
    over: Annotated[
        list[str], Option(metavar="KEY=V1,V2,...", help="A key and its values. Repeat it for a grid.")
    ],
    machine: Machine,
    terminal: Terminal,
    out: Annotated[
        Path | None,
        Option(
            metavar="FILE.csv",
            help="The table to write. The plot goes beside it.",
            show_default="in artifacts",
        ),
    ] = None,
    overwrite: Overwrite = False,
) -> None:
    """Run a pipeline with every combination of some values, and compare the scores.

    Example: embedpipe sweep pipeline.toml --over heads.forest.max_features=sqrt,0.3,all
    """
    from embedpipe.pipeline import sweep
    from embedpipe.pipeline.sources import FileSource

    table = out or machine.artifacts / "sweeps" / f"{file.pipeline.stem}.csv"
    if table.suffix.lower() != ".csv":
        raise InputError(f"--out {table} must end with .csv, as the sweep's table is a CSV file.")
    reporters = iter([terminal])  # only the first run says how the file was read
    grid = sweep.Sweep(lambda point: file.load(point, next(reporters, None)), over)
    file_sources = [source for source in grid.sources if isinstance(source, FileSource)]
    if any(path.resolve() == table.resolve() for source in file_sources for path in source.files):
        raise InputError(
            f"--out {table} is a file that a run reads, and would destroy it. Choose another name."
        )
    plot = table.with_suffix(".svg")
    if not overwrite:
        sweep.check_replaceable(table, plot)
    with machine.runtime(terminal) as runtime:
        results = grid.run(runtime)
    sweep.write_csv(results, table)
    sweep.write_plot(results, plot)
    runs = [
        {"settings": run.settings, "encoded": run.encoded, "seconds": run.seconds, "tasks": run.tasks}
        for run in results
    ]
    lines = [*aligned(sweep.as_rows(results, ".4f")), f"Table: {table}", f"Plot: {plot}"]
    terminal.result({"runs": runs, "table": str(table), "plot": str(plot)}, lines)
