"""The work of `test`: each model's evaluation on a labelled file, its breakdown, and their report."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from datetime import date
from pathlib import Path

import numpy as np

from embedpipe.errors import InputError, counted
from embedpipe.evaluation import diagnosis
from embedpipe.evaluation.breakdown import Breakdown, common_confusions
from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.evaluation.quoted_rows import QuotedRows
from embedpipe.evaluation.report.content import TEST_REPORT_MARK, TestedModel, TestReport
from embedpipe.evaluation.scores import class_scores, summarise
from embedpipe.evaluation.slices import MAX_SLICES, slices
from embedpipe.files import atomic_file
from embedpipe.model.loaded import load_predictor
from embedpipe.privacy import PRIVATE, umask_for
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.holdout import Candidate, HoldoutFile, evaluate_like, read_rows
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.output_file import is_on_disk
from embedpipe.scoring.promises import Promises
from embedpipe.tables.folder import files_of
from embedpipe.tables.labelled import LabelledRows, warn_of_unlabelled_traffic
from embedpipe.tables.labels import label_key
from embedpipe.targets import Categorical, Metric, Target
from embedpipe.trust.held_out import HeldOutScores


@dataclass(frozen=True)
class TestResult:
    """One model on the rows of the file."""

    name: str
    rows: LabelledRows
    evaluation: Evaluation
    breakdown: Breakdown
    held_out: HeldOutScores | None  # they set the model's thresholds


def test_models(
    candidates: Sequence[Candidate],
    file: HoldoutFile,
    metric_name: str,
    options: ScoreOptions,
    runtime: Runtime,
) -> tuple[list[TestResult], int]:
    """Each model's result on the same rows, and the number of rows left out because one had seen them."""
    first = candidates[0]
    metric = first.task.target.metric(metric_name or first.task.metric, first.place)
    for candidate in candidates:
        if candidate.task.kind != first.task.kind:
            raise InputError(
                f"{candidate.folder} has a task of the kind {candidate.task.kind}, and {first.folder} one of "
                f"the kind {first.task.kind}. Test each alone."
            )
        candidate.task.target.metric(metric.name, candidate.place)
        options.check(candidate.task, candidate.place)

    models = list(zip(candidates, read_rows(candidates, file, runtime.reporter), strict=True))
    first_rows = models[0][1]
    if (values := len(set(map(label_key, set(first_rows.split_cells))))) > MAX_SLICES:
        raise InputError(
            f"--by: the column {file.by!r} of {first_rows.file} has {values:,} different values, and the "
            f"limit is {MAX_SLICES:,}. Choose a column of categories."
        )
    is_seen = np.any([model.has_seen(rows, runtime.reporter) for model, rows in models], axis=0)
    if is_seen.all():
        raise InputError(
            f"{first_rows.file}: a model trained on every one of its {counted(len(is_seen), 'row')}, so "
            "none can test it. Give a file of other rows."
        )
    results = [
        _test(model, rows.where(~is_seen), metric, first.task.target, bool(file.by), options, runtime)
        for model, rows in models
    ]
    return results, int(is_seen.sum())


def _test(
    model: Candidate,
    rows: LabelledRows,
    metric: Metric,
    reference: Target,
    has_slices: bool,
    options: ScoreOptions,
    runtime: Runtime,
) -> TestResult:
    holdout = model.holdout(rows, runtime.reporter, needs_known_label=not options.scope)
    if options.target_accuracy or options.scope:
        model.warn_if_calibrated_on(rows, runtime.reporter)
        if isinstance(holdout.target, Categorical):
            warn_of_unlabelled_traffic(rows, runtime.reporter)
    predictor = load_predictor(model, runtime, options.escalated_share(model.task))
    Promises(options, predictor, runtime.reporter)  # it warns of a level that is out of reach
    held_out = predictor.evidence.held_out
    evaluation = evaluate_like(predictor, holdout, metric, reference)
    breakdown = Breakdown()
    if isinstance(evaluation.target, Categorical):
        breakdown = Breakdown(class_scores(evaluation), common_confusions(evaluation))
    if has_slices:
        breakdown = replace(breakdown, slices=slices(evaluation, rows.split_cells))
    if held_out is not None and options.target_accuracy:
        automated = diagnosis.target_accuracy(evaluation, held_out, options.target_accuracy, options.scope)
        breakdown = replace(breakdown, automated=automated)
    if options.scope:
        breakdown = replace(breakdown, scope=diagnosis.scope_outcome(evaluation, options.scope))
    return TestResult(str(model.folder), rows, evaluation, breakdown, held_out)


def check_report_path(path: Path) -> None:
    """Refuse to replace anything but an empty file or an earlier report of `test`."""
    if path.suffix.lower() not in (".html", ".htm"):
        raise InputError(f"--report {path}: the report is a web page. Give a name that ends in .html.")
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1024)
        if not start or TEST_REPORT_MARK.encode() in start:
            return
    raise InputError(
        f"--report {path} exists, and is not an earlier report of `test`, so it is left as it is. Choose "
        "another name."
    )


def write_report(
    path: Path, results: Sequence[TestResult], file: HoldoutFile, seen: int, runtime: Runtime
) -> None:
    from embedpipe.evaluation.report.page import render_test_report  # it imports Matplotlib

    models = []
    for result in results:
        evaluation = result.evaluation
        quoted = QuotedRows(result.rows.numbers, evaluation.target.decode(evaluation.y), result.rows.sides)
        models.append(
            TestedModel(
                name=Path(result.name).resolve().name,
                target=evaluation.target,
                metric=evaluation.metric,
                scores=summarise(evaluation, evaluation.target.prior(evaluation.y)),
                diagnosis=diagnosis.diagnose(evaluation, result.held_out, quoted),
                breakdown=result.breakdown,
                out_of_scope_rows=int(np.sum(~evaluation.is_in_scope)),
                comparison=None if result is results[0] else evaluation.compare(results[0].evaluation),
            )
        )
    name = Path(results[0].rows.file).name
    page = render_test_report(
        TestReport(name, seen, file.by, models, runtime.reporter.warnings, date.today())
    )
    check_report_path(path)  # someone may have saved a file there meanwhile
    path = path.resolve()
    umask = _umask(file.file, path)
    with atomic_file(path, umask=umask, replaced_umask=umask) as draft:
        draft.write_text(page, encoding="utf-8")


def _umask(source: Location, report: Path) -> int:
    """The report quotes rows, so it is no more readable than their file."""
    return umask_for(files_of(source), report) if is_on_disk(source) else PRIVATE
