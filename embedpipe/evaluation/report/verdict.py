"""What a model's figures amount to, in plain sentences."""

from collections.abc import Collection, Iterator
from dataclasses import dataclass
from typing import Literal

from embedpipe.errors import counted, listing
from embedpipe.evaluation.diagnosis import Diagnosis
from embedpipe.evaluation.report.content import Measurement, TaskReport, TestedModel
from embedpipe.evaluation.report.templates import amount, score
from embedpipe.evaluation.scores import Scores
from embedpipe.reporting import Code
from embedpipe.targets import Categorical, Metric, Target

_FEW_ROWS = 200
_CLEAR_GAIN = 0.02
_SMALL_GAIN = 0.005
_USUAL_TARGET_ACCURACY = 0.9  # few models can automate any rows at the levels above it
_MANY_RARE_ROWS = 0.1  # as a share of the training rows


@dataclass(frozen=True)
class Verdict:
    grade: Literal["good", "doubtful", "bad"]
    headline: str
    figures: list[str]
    concerns: list[str]  # what someone should know before they deploy the model


def verdict(task: TaskReport, warning_codes: Collection[Code]) -> Verdict:
    concerns = []
    if Code.NOT_ENGLISH in warning_codes:
        concerns.append(
            "Its encoder knows only English, and most of the texts are in another language. "
            "Use a multilingual encoder."
        )
    if not task.measurement:
        figures = ["No rows were held out to test it on."]
        if task.rows.unlabelled:
            figures = [
                "It was made from the names of its classes, with no labels. It may be wrong on many texts, "
                "and its confidence is only a guess. Label some rows with embedpipe label, and train again."
            ]
        return Verdict("doubtful", "This model has not been measured.", figures, concerns)

    figures = _figures(task, task.measurement)
    return _judge(task.target, task.measurement.scores, task.measurement.diagnosis, figures, concerns)


def test_verdict(model: TestedModel) -> Verdict:
    """The verdict on a saved model, from the rows of a test."""
    figures = [
        f"{_own_score(model.metric, model.scores)}.",
        f"{_baseline_score(model.metric, model.scores)}.",
    ]
    if model.out_of_scope_rows:
        figures.append(
            f"Its errors include {counted(model.out_of_scope_rows, 'row')} with a label that it lacks "
            f"({listing(model.target.unseen)})."
        )
    if automated := model.breakdown.automated:
        figure = f"A target accuracy of {100 * automated.level:g}% automates "
        if outcome := automated.outcome:
            figure += (
                f"{automated.automated_share:.1%} of the rows, and {outcome.achieved:.1%} of those are right."
            )
        else:
            figure += "no row."
        figures.append(figure)
    if scope := model.breakdown.scope:
        if scope.kept:
            figures.append(
                f"A scope of {100 * scope.level:g}% keeps {scope.kept.achieved:.1%} of the rows in scope."
            )
        if scope.caught is not None:
            figures.append(f"It catches {scope.caught:.1%} of the rows that are out of scope.")
    return _judge(model.target, model.scores, model.diagnosis, figures, [])


def _judge(
    target: Target, scores: Scores, diagnosis: Diagnosis, figures: list[str], concerns: list[str]
) -> Verdict:
    if isinstance(target, Categorical):
        concerns += _unlearnt_classes(target, scores)
    concerns += _missed_promises(diagnosis)
    if scores.rows < _FEW_ROWS:
        concerns.append(
            f"It was measured on only {counted(scores.rows, 'row')}, so its scores are rough. Test on more."
        )
    if scores.unbeaten:
        headline = f"This model is not clearly better than {scores.unbeaten.description}."
        return Verdict("bad", headline, figures, concerns)
    if concerns:
        headline = "This model is better than a constant prediction, but read this before you deploy it."
        return Verdict("doubtful", headline, figures, concerns)
    return Verdict("good", "This model is clearly better than a constant prediction.", figures, [])


def _own_score(metric: Metric, scores: Scores) -> str:
    rows = counted(scores.rows, "held-out row")
    own = f"Its {metric.title} on {rows} is {score(scores.metrics[metric.name])}"
    if interval := scores.intervals[metric.name]:
        own += f", with a 95% interval from {score(interval[0])} to {score(interval[1])}"
    return own


def _baseline_score(metric: Metric, scores: Scores) -> str:
    baseline = scores.baseline.metrics[metric.name]
    result = "no correlation" if baseline is None else score(baseline)
    return f"Always predicting {scores.baseline.prediction} gives {result}"


def _figures(task: TaskReport, measurement: Measurement) -> list[str]:
    own = _own_score(task.metric, measurement.scores)
    others = _baseline_score(task.metric, measurement.scores)
    if task.audit and not task.rows.out_of_fold:  # the linear head has a score only on the validation rows
        others += f", and a linear head on frozen features gives {score(task.audit.learning_curve[-1].score)}"

    figures = [f"{own}.", f"{others}."]
    residuals = measurement.diagnosis.residuals
    if residuals and task.label_range:
        lowest, highest = map(amount, task.label_range)
        figures.append(
            f"A typical prediction is off by {amount(residuals.median)}, and one in ten by more than "
            f"{amount(residuals.ninetieth_percentile)}, on a target that runs from {lowest} to {highest}."
        )
    if task.origin.is_on_all_rows and task.rows.valid:
        figures.append("After these measurements, it was trained again with the validation rows included.")
    return figures


def _unlearnt_classes(target: Categorical, scores: Scores) -> Iterator[str]:
    unlearnt = sorted((row for row in scores.per_class if row.recall == 0), key=lambda row: -row.rows)
    never_predicted = [row.label for row in unlearnt if row.precision is None]
    always_wrong = [row.label for row in unlearnt if row.precision is not None]
    if never_predicted:
        total = counted(len(target.classes), target.noun)
        names = listing(never_predicted, limit=12)
        yield f"It never predicted {len(never_predicted):,} of its {total}: {names}."
    if always_wrong:
        yield f"It was wrong whenever it predicted {listing(always_wrong, limit=12)}."


def _missed_promises(diagnosis: Diagnosis) -> Iterator[str]:
    targets = diagnosis.automation.targets if diagnosis.automation else []
    unreached = [
        target.level for target in targets if target.level <= _USUAL_TARGET_ACCURACY and not target.outcome
    ]
    if unreached:
        yield f"A target accuracy of {unreached[0]:.0%} cannot be reached, even on its most confident rows."
    promises = {
        "a target accuracy": [target.outcome for target in targets if target.outcome],
        "a coverage": [coverage.outcome for coverage in diagnosis.coverages],
    }
    for promise, outcomes in promises.items():
        missed = [outcome for outcome in outcomes if outcome.is_clearly_missed]
        if missed:
            yield f"Asked for {promise} of {missed[0].level:.0%}, it gave only {missed[0].achieved:.1%}."


def has_useful_learning_curve(task: TaskReport) -> bool:
    """The curve leaves out the rows of rare classes, so it would mislead where there are many of them."""
    return task.audit is not None and len(task.audit.learning_curve) > 1 and not _has_many_rare_rows(task)


def worth_of_more_labels(task: TaskReport) -> str:
    """The answer to "Would more labels help?", from the last step of the learning curve. It may be empty."""
    if _has_many_rare_rows(task):
        return "Probably, because many classes have only a few rows."
    if not (task.audit and has_useful_learning_curve(task)):
        return ""
    before, now = (point.score or 0.0 for point in task.audit.learning_curve[-2:])
    gain = (before - now) / (before or 1) if task.metric.is_loss else now - before
    if gain >= _CLEAR_GAIN:
        answer = "Probably"
    elif gain >= _SMALL_GAIN:
        answer = "A little"
    else:
        answer = "Probably not"
    return (
        f"{answer}. Going from a third of the training rows to all of them changed a linear head's "
        f"{task.metric.title} from {score(before)} to {score(now)}."
    )


def _has_many_rare_rows(task: TaskReport) -> bool:
    return task.rare_rows >= _MANY_RARE_ROWS * task.rows.train
