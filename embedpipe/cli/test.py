"""`test`: saved models on a labelled file."""

from collections.abc import Iterator, Mapping
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embedpipe.cli.options import (
    Machine,
    NoCache,
    Notation,
    Reading,
    TaskName,
    Texts,
    Where,
    metric_name,
    where_values,
)
from embedpipe.cli.summaries import with_intervals
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import counted

if TYPE_CHECKING:
    from embedpipe.evaluation.comparison import Comparison


def test(
    models: Annotated[
        list[Path], Argument(metavar="MODEL_DIR...", help="The others are compared with the first.")
    ],
    on: Annotated[Path, Option(metavar="FILE", help="A labelled file.")],
    texts: Texts,
    reading: Reading,
    notation: Notation,
    machine: Machine,
    terminal: Terminal,
    task: TaskName = None,
    label: Annotated[
        list[str] | None, Option(metavar="COL", help="The true labels.", show_default="as in training")
    ] = None,
    metric: Annotated[
        str, Option(metavar="M", help="To compare by.", show_default="the first model's aim")
    ] = "",
    require: Annotated[
        list[str] | None,
        Option(metavar="METRIC=FLOOR", help="Stop with exit code 3 unless every model scores this well."),
    ] = None,
    where: Where = None,
    no_cache: NoCache = False,
) -> None:
    """Measure models on rows that none of them trained on, and test whether they differ.

    Example: embedpipe test old-model new-model --on labelled.csv
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.gates.requirement import Requirement
        from embedpipe.gates.result import enforce
        from embedpipe.scoring.holdout import Candidate, Paper, examine

        paper = Paper(
            on, reading.options(), texts.columns(), label or (), where_values(where), notation.conventions()
        )
        candidates = [Candidate.open(folder, task) for folder in models]
        requirements = list(map(Requirement.parse, require or ()))
        for requirement, each in product(requirements, candidates):
            requirement.check_possible(each.task.kind, len(each.task.classes), each.name)
        answers, seen = examine(candidates, paper, metric_name(metric), runtime)
    named = list(zip(map(str, models), answers, strict=True))
    comparisons = [(name, each.against(answers[0])) for name, each in named[1:]]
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
            {"model": name, "against": named[0][0], **asdict(each)} for name, each in comparisons
        ],
    }
    results = [
        requirement.judge(each, name, model=name) for name, each in named for requirement in requirements
    ]
    if not terminal.as_json:  # a failed gate's JSON comes with its error
        terminal.result(data, _lines(data, comparisons))
    judged = enforce(results, data)
    if terminal.as_json:
        terminal.result(judged, [])


def _lines(data: Mapping[str, Any], comparisons: list[tuple[str, "Comparison"]]) -> Iterator[str]:
    first = data["models"][0]
    yield f"{counted(first['rows'], 'row')} tested, {first['seen']:,} left out as trained on; 95% intervals"
    rows = [
        [model["model"], *with_intervals(model["metrics"], model["intervals"])] for model in data["models"]
    ]
    yield from aligned([["", *first["metrics"]], *rows])
    for name, each in comparisons:
        verdict = "better than" if each.gain > 0 else "worse than"
        verdict = verdict if each.is_clear else "not clearly different from"
        yield f"{name} is {verdict} {first['model']}: its gain in {each.metric} is {each}"
