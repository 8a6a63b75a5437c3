"""`test`: saved models on a labelled file."""

from dataclasses import asdict
from itertools import product
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from embedpipe.cli.options import (
    Escalate,
    Fast,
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
from embedpipe.cli.terminal import Terminal
from embedpipe.cli.test_summary import model_json, test_lines
from embedpipe.s3 import Location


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
    by: Annotated[
        str, Option(metavar="COL", help="Also measure the rows of each value in this column.")
    ] = "",
    target_accuracy: Annotated[
        float | None,
        Option(
            metavar="0.95", help="Measure the share and the accuracy of the rows that this target automates."
        ),
    ] = None,
    scope: Annotated[
        float | None,
        Option(
            metavar="0.95",
            help="Measure the rows that this scope keeps, and the out-of-scope rows it catches.",
        ),
    ] = None,
    fast: Fast = False,
    escalate: Escalate = None,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Write the results as a page, which quotes some rows.")
    ] = None,
    require: Annotated[
        list[str] | None,
        Option(metavar="METRIC=FLOOR", help="Stop with exit code 3 unless every model scores this well."),
    ] = None,
    where: Where = None,
    no_cache: NoCache = False,
) -> None:
    """Measure models on rows that none of them trained on, show where they fail, and compare them.

    Example: embedpipe test old-model new-model --on labelled.csv
    """
    with machine.runtime(terminal, no_cache) as runtime:
        from embedpipe.gate_results import enforce
        from embedpipe.gates.requirement import Requirement
        from embedpipe.scoring.holdout import Candidate, HoldoutFile
        from embedpipe.scoring.options import ScoreOptions
        from embedpipe.scoring.testing import check_report_path, test_models, write_report

        file = HoldoutFile(
            on,
            reading.options(),
            texts.columns(),
            label or (),
            where_values(where),
            notation.conventions(),
            by,
        )
        candidates = [Candidate.open(folder, task) for folder in models]
        requirements = list(map(Requirement.parse, require or ()))
        for requirement, candidate in product(requirements, candidates):
            requirement.check_possible(candidate.task.target, candidate.name)
        if report:
            check_report_path(report)
        options = ScoreOptions(target_accuracy=target_accuracy, scope=scope, fast=fast, escalate=escalate)
        results, seen = test_models(candidates, file, metric_name(metric), options, runtime)
        if report:
            write_report(report, results, file, seen, runtime)

    first = results[0]
    comparisons = [(result.name, result.evaluation.compare(first.evaluation)) for result in results[1:]]
    data: dict[str, object] = {
        "models": [model_json(result, seen) for result in results],
        "comparisons": [
            {"model": name, "against": first.name, **asdict(comparison)} for name, comparison in comparisons
        ],
    }
    lines = list(test_lines(results, seen, comparisons, by))
    if report:
        data["report"] = str(report)
        lines.append(f"Report: {report}")
    checks = [
        requirement.check(result.evaluation, result.name, model=result.name)
        for result in results
        for requirement in requirements
    ]
    if not terminal.as_json:  # with --json, a failed gate prints the data along with its error
        terminal.result(data, lines)
    gates = enforce(checks, data)
    if terminal.as_json:
        terminal.result({**data, "gates": gates}, [])
