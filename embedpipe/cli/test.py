"""`test`: saved models on a labelled file."""

from collections.abc import Iterator
from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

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
from embedpipe.s3 import Location

if TYPE_CHECKING:
    from embedpipe.evaluation.comparison import Comparison
    from embedpipe.evaluation.evaluation import Evaluation


def test(
    models: Annotated[
        list[Path], Argument(metavar="MODEL_DIR...", help="Model folders. Each is compared with the first.")
    ],
    on: Annotated[Location, Option(metavar="FILE", help="The labelled file to test on.")],
    texts: Texts,
    reading: Reading,
    notation: Notation,
    machine: Machine,
    terminal: Terminal,
    task: TaskName = None,
    label: Annotated[
        list[str] | None,
        Option(metavar="COL", help="The column of true labels.", show_default="as in training"),
    ] = None,
    metric: Annotated[
        str,
        Option(
            metavar="M", help="The metric to compare the models by.", show_default="that of the first model"
        ),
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
        from embedpipe.scoring.holdout import Candidate, HoldoutFile, evaluate_models

        file = HoldoutFile(
            on, reading.options(), texts.columns(), label or (), where_values(where), notation.conventions()
        )
        candidates = [Candidate.open(folder, task) for folder in models]
        requirements = list(map(Requirement.parse, require or ()))
        for requirement, candidate in product(requirements, candidates):
            requirement.check_possible(candidate.task.target, candidate.name)
        evaluations, seen = evaluate_models(candidates, file, metric_name(metric), runtime)
    named = list(zip(map(str, models), evaluations, strict=True))
    first_name, first = named[0]
    comparisons = [(name, evaluation.compare(first)) for name, evaluation in named[1:]]
    data = {
        "models": [
            {
                "model": name,
                "rows": len(evaluation),
                "seen": seen,
                "metrics": evaluation.metrics,
                "intervals": evaluation.intervals,
            }
            for name, evaluation in named
        ],
        "comparisons": [
            {"model": name, "against": first_name, **asdict(comparison)} for name, comparison in comparisons
        ],
    }
    results = [
        requirement.check(evaluation, name, model=name)
        for name, evaluation in named
        for requirement in requirements
    ]
    if not terminal.as_json:  # with --json, a failed gate prints the data along with its error
        terminal.result(data, _lines(named, seen, comparisons))
    gates = enforce(results, data)
    if terminal.as_json:
        terminal.result({**data, "gates": gates}, [])


def _lines(
    named: list[tuple[str, "Evaluation"]], seen: int, comparisons: list[tuple[str, "Comparison"]]
) -> Iterator[str]:
    first_name, first = named[0]
    yield f"{counted(len(first), 'row')} tested, {seen:,} left out as trained on; 95% intervals"
    rows = [[name, *with_intervals(evaluation.metrics, evaluation.intervals)] for name, evaluation in named]
    yield from aligned([["", *first.metrics], *rows])
    for name, comparison in comparisons:
        if not comparison.is_significant:
            verdict = "not clearly different from"
        else:
            verdict = "better than" if comparison.gain > 0 else "worse than"
        yield f"{name} is {verdict} {first_name}: its gain in {comparison.metric} is {comparison}"
