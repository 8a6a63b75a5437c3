"""The `demo` command, which trains and scores on the sample data in the package."""

import shutil
from dataclasses import asdict
from pathlib import Path

from embedpipe.cli.options import EncoderName, Machine
from embedpipe.cli.summaries import run_lines
from embedpipe.cli.terminal import Terminal
from embedpipe.privacy import artifact_folder

SAMPLES = Path(__file__).parent.parent / "samples"


def demo(machine: Machine, terminal: Terminal, encoder: EncoderName = None) -> None:
    """Train on a small sample of support tickets, and score new ones.

    Example: embedpipe demo
    """
    with machine.runtime(terminal) as runtime:
        from embedpipe.config.one_task import one_task
        from embedpipe.config.pipeline_file import validate
        from embedpipe.model.install import install
        from embedpipe.model.manifest import SavedTask
        from embedpipe.pipeline.runner import Run
        from embedpipe.scoring.options import ScoreOptions
        from embedpipe.scoring.output_file import OutputFile
        from embedpipe.scoring.score import score_file
        from embedpipe.tables.table import ReadOptions

        task = {"train": str(SAMPLES / "tickets.csv"), "text": "text", "label": "team"}
        folder = artifact_folder(runtime.artifacts, "demo")
        model = folder / "model"
        scored = folder / "scored.csv"
        _copy_samples(folder)
        run = Run(validate(one_task(task, encoder), Path(), "The demo"), runtime).complete()
        install(run.model, model, terminal)
        scoring = score_file(
            SavedTask.open(model, None),
            SAMPLES / "new-tickets.csv",
            ReadOptions(),
            None,
            OutputFile(scored),
            ScoreOptions(),
            runtime,
        )
    summary = run.summary(model)
    lines = [
        *run_lines(summary),
        f"Scored {scoring.rows} new tickets: {scored}",
        "Next, train on your own file: embedpipe train FILE --text COL --label COL --out model",
        "If it has no labels yet: embedpipe label FILE --text COL --out labels.csv",
    ]
    terminal.result({**summary, "scored": {"out": str(scored), **asdict(scoring)}}, lines)


def _copy_samples(folder: Path) -> None:
    """Copy the sample files for the tutorial to use. An existing copy is kept, as it may have been edited."""
    from embedpipe.files import atomic_file

    for sample in SAMPLES.glob("*.csv"):
        if not (folder / sample.name).exists():
            with atomic_file(folder / sample.name) as draft:
                shutil.copyfile(sample, draft)
