"""`test`: saved models on a labelled file."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from embedpipe.cli.options import Machine, NoCache, Reading, TaskName, Texts, Where, metric_name, where_values
from embedpipe.cli.summaries import with_intervals
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import counted


def test(
    models: Annotated[
        list[Path], Argument(metavar="MODEL_DIR...", help="The others are compared with the first.")
    ],
    on: Annotated[Path, Option(metavar="FILE", help="A labelled file.")],
    texts: Texts,
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    task: TaskName = None,
    label: Annotated[str, Option(metavar="COL", help="The true labels.", show_default="as in training")] = "",
    metric: Annotated[
        str, Option(metavar="M", help="To compare by.", show_default="the first model's aim")
    ] = "",
    where: Where = None,
    no_cache: NoCache = False,
) -> None:
    """Measure models on rows that none of them trained on, and test whether they differ.

    Example: embedpipe test old-model new-model --on labelled.csv
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.scoring.examination import Candidate, Paper, examine
        from embedpipe.tables.table import ReadOptions

        paper = Paper(on, ReadOptions(**asdict(reading)), texts.columns(), label, where_values(where))
        candidates = [Candidate.open(folder, task) for folder in models]
        answers, seen = examine(candidates, paper, metric_name(metric), runtime)
    named = list(zip(map(str, models), answers, strict=True))
    data = {
        "models": [
            {
                "model": name,
                "rows": len(each.truths),
                "seen": seen,
                "metrics": each.metrics,
                "intervals": each.intervals,
            }
            for name, each in named
        ],
        "comparisons": [
            {"model": name, "against": named[0][0], **asdict(each.against(answers[0]))}
            for name, each in named[1:]
        ],
    }
    terminal.result(data, _lines(data))


def _lines(data: Mapping[str, Any]) -> Iterator[str]:
    first = data["models"][0]
    yield f"{counted(first['rows'], 'row')} tested, {first['seen']:,} left out as trained on; 95% intervals"
    rows = [
        [model["model"], *with_intervals(model["metrics"], model["intervals"])] for model in data["models"]
    ]
    yield from aligned([["", *first["metrics"]], *rows])
    for each in data["comparisons"]:
        low, high = each["interval"]
        verdict = (
            "is better than" if low > 0 else "is worse than" if high < 0 else "is not clearly different from"
        )
        yield (
            f"{each['model']} {verdict} {each['against']}: its gain in {each['metric']} is "
            f"{each['gain']:+.4f} ({low:+.4f} to {high:+.4f}), p = {each['p_value']:.3f}"
        )
