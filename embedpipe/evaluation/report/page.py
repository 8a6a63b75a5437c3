"""From a report's content to its page."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field
from itertools import cycle
from typing import NamedTuple

import numpy as np
from matplotlib import style

from embedpipe.evaluation.diagnosis import Confusion, Diagnosis
from embedpipe.evaluation.findings import EmbeddingMap
from embedpipe.evaluation.report import charts
from embedpipe.evaluation.report.content import (
    TEST_REPORT_MARK,
    Report,
    TaskReport,
    TestedModel,
    TestReport,
    TrainingHistory,
)
from embedpipe.evaluation.report.templates import template
from embedpipe.evaluation.report.verdict import (
    Verdict,
    has_useful_learning_curve,
    test_verdict,
    verdict,
    worth_of_more_labels,
)
from embedpipe.evaluation.scores import Scores
from embedpipe.reporting import Notice
from embedpipe.targets import Categorical, Target

_MAX_CLASSES_IN_A_TABLE = 10  # a confusion matrix of more is drawn as an image
_CONFUSIONS_LISTED = 10
_CONFUSIONS_PER_CLASS = 3
_TRAINING_TITLES = {
    "adapt": "Adapting the encoder",
    "finetune": "Fine-tuning the encoder",
    "fit": "Training the head",
}
Legend = list[tuple[str, str]]  # each colour and its meaning


class Pages(NamedTuple):
    full: str
    shareable: str  # it quotes no row


def render_report(report: Report) -> Pages:
    with style.context(["default", charts.STYLE]):
        views = [_task_view(task, report.warnings) for task in report.tasks]
        trainings = [_training_view(name, history) for name, history in report.trainings.items()]
    page = template("page.html")
    context = {"report": report, "views": views, "trainings": trainings}
    return Pages(page.render(context, shows_texts=True), page.render(context, shows_texts=False))


def render_test_report(report: TestReport) -> str:
    with style.context(["default", charts.STYLE]):
        views = [
            _TestedView(
                model, test_verdict(model), _score_charts(model.target, model.scores, model.diagnosis)
            )
            for model in report.models
        ]
    return template("test_page.html").render(report=report, views=views, mark=TEST_REPORT_MARK)


@dataclass
class _ScoreCharts:
    """The charts and the tables of confusions that show a model on labelled rows."""

    images: dict[str, str] = field(default_factory=dict)
    matrix: list[list[int]] = field(default_factory=list)
    confusions: list[Confusion] = field(default_factory=list)  # the most common mistakes
    confused_with: dict[str, list[tuple[str, int]]] = field(default_factory=dict)  # by class


@dataclass(frozen=True)
class _TestedView:
    model: TestedModel
    verdict: Verdict
    charts: _ScoreCharts


@dataclass
class _TaskView:
    """What the templates need of a task, besides its content."""

    task: TaskReport
    verdict: Verdict
    more_labels: str
    map_legend: Legend
    images: dict[str, str]
    charts: _ScoreCharts | None = None


def _task_view(task: TaskReport, warnings: Sequence[Notice]) -> _TaskView:
    codes = {warning.code for warning in warnings if warning.message.startswith(f"{task.name}:")}
    map_image, map_legend = _embedding_map(task.target, task.audit.map) if task.audit else ("", [])
    view = _TaskView(task, verdict(task, codes), worth_of_more_labels(task), map_legend, {"map": map_image})
    if task.audit and has_useful_learning_curve(task):
        view.images["learning"] = charts.learning_curve(task.audit.learning_curve, task.metric.title)
    if task.measurement:
        view.charts = _score_charts(task.target, task.measurement.scores, task.measurement.diagnosis)
    return view


def _score_charts(target: Target, scores: Scores, diagnosis: Diagnosis) -> _ScoreCharts:
    view = _ScoreCharts()
    if scores.reliability:
        view.images["reliability"] = charts.reliability(scores.reliability)
    if diagnosis.automation:
        view.images["automation"] = charts.automation(diagnosis.automation)
    if diagnosis.residuals:
        view.images["residuals"] = charts.residuals(diagnosis.residuals)
    _add_confusions(view, target, diagnosis.confusions)
    return view


def _add_confusions(view: _ScoreCharts, target: Target, confusions: Sequence[Confusion]) -> None:
    classes = target.classes
    known = [confusion for confusion in confusions if confusion.actual < len(classes)]
    mistakes = [confusion for confusion in known if confusion.actual != confusion.predicted]
    view.confused_with = {name: [] for name in classes}
    for mistake in mistakes:
        others = view.confused_with[classes[mistake.actual]]
        if len(others) < _CONFUSIONS_PER_CLASS:
            others.append((classes[mistake.predicted], mistake.rows))
    if not target.one_class_per_row:
        return
    # The labels that the model lacks are shown as one more true class.
    totals: Counter[int] = Counter()
    for confusion in confusions:
        if confusion.actual >= len(classes):
            totals[confusion.predicted] += confusion.rows
    out_of_scope = [Confusion(len(classes), predicted, rows) for predicted, rows in totals.items()]
    if len(classes) <= _MAX_CLASSES_IN_A_TABLE:
        view.matrix = [[0] * len(classes) for _ in classes]
        if out_of_scope:
            view.matrix.append([0] * len(classes))
        for confusion in known + out_of_scope:
            view.matrix[confusion.actual][confusion.predicted] = confusion.rows
    else:
        view.images["confusion"] = charts.confusion_matrix(known, len(classes))
        view.confusions = sorted(mistakes + out_of_scope, key=lambda cell: -cell.rows)[:_CONFUSIONS_LISTED]


def _embedding_map(target: Target, embeddings: EmbeddingMap) -> tuple[str, Legend]:
    """Only the largest classes get a colour, because more colours could not be told apart."""
    points, values = embeddings.points, embeddings.values
    if not isinstance(target, Categorical):
        quantiles = np.searchsorted(np.sort(values), values) / len(values)
        legend = [(charts.LIGHT_BLUE, f"{min(values):g}"), (charts.DARK_BLUE, f"{max(values):g}")]
        return charts.embedding_map(points, charts.blues(quantiles)), legend
    largest = Counter(int(value) for value in values if value >= 0).most_common(len(charts.PALETTE))
    palette = dict(zip(sorted(index for index, _ in largest), charts.PALETTE, strict=False))
    colours = [palette.get(int(value), charts.GREY) for value in values]
    legend = [(colour, target.classes[index]) for index, colour in palette.items()]
    if charts.GREY in colours:
        legend.append((charts.GREY, "others"))
    return charts.embedding_map(points, colours), legend


@dataclass(frozen=True)
class _TrainingView:
    history: TrainingHistory
    title: str
    held_out_names: list[str]
    image: str
    legend: Legend


def _training_view(name: str, history: TrainingHistory) -> _TrainingView:
    """The folds of one task are averaged into one line."""
    stage, _, trained = name.partition(".")
    folds = list(history.epochs[0].tuning)
    losses_by_task: dict[str, list[list[float]]] = {}
    for fold in folds:
        losses = [epoch.tuning[fold].loss for epoch in history.epochs]
        losses_by_task.setdefault(fold.partition(".")[0], []).append(losses)
    lines = {"training rows": [epoch.loss for epoch in history.epochs]}
    for task, fold_losses in losses_by_task.items():
        label = f"held-out rows of {task}" if len(losses_by_task) > 1 else "held-out rows"
        lines[label] = np.mean(fold_losses, axis=0).tolist()
    return _TrainingView(
        history=history,
        title=f"{_TRAINING_TITLES[stage]} {trained}",
        held_out_names=[fold.replace(".", ", fold ") for fold in folds],
        image=charts.epochs(list(lines.values())),
        legend=list(zip(cycle(charts.PALETTE), lines, strict=False)),
    )
