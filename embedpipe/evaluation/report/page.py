"""From a model's figures to the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import date
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import style

from embedpipe.evaluation import METRIC_NAMES
from embedpipe.evaluation.report import charts
from embedpipe.evaluation.report.verdict import has_many_rare_rows, verdict, worth_of_labels
from embedpipe.evaluation.templates import template

_CLASSES_IN_A_TABLE, _CONFUSIONS_LISTED, _CONFUSIONS_A_CLASS = 10, 10, 3
_TRAININGS = {
    "adapt": "Adapting the encoder",
    "finetune": "Fine-tuning the encoder",
    "fit": "Training the head",
}


def render(
    tasks: Mapping[str, Any],
    trainings: Mapping[str, Any],
    warnings: Sequence[Mapping[str, str]],
    pipeline: str,
    trained_on: date,
) -> tuple[str, str]:
    """The full report, and one that quotes no row."""
    with style.context(["default", charts.STYLE]):
        content = {
            "tasks": {
                name: {**task, **_drawn(task, _codes_of(name, warnings))} for name, task in tasks.items()
            },
            "trainings": [_training(name, training) for name, training in trainings.items()],
            "warnings": warnings,
            "pipeline": pipeline,
            "trained_on": trained_on,
        }
    page = template("report/page.html")
    return page.render(content, shows_texts=True), page.render(content, shows_texts=False)


def _codes_of(task: str, warnings: Sequence[Mapping[str, str]]) -> set[str]:
    return {warning["code"] for warning in warnings if warning["message"].startswith(f"{task}:")}


def _drawn(task: Mapping[str, Any], warning_codes: set[str]) -> dict[str, Any]:
    drawn: dict[str, Any] = {"verdict": verdict(task, warning_codes), "charts": {}, "matrix": None}
    drawn |= {"more_labels": "", "confused_with": _confused_with(task.get("confusions", ()), task["classes"])}
    images, classes, curve = drawn["charts"], task["classes"], task["learning_curve"]
    images["map"], drawn["legend"] = _map(task["map"], classes)
    for name, draw in (
        ("reliability", charts.reliability),
        ("automation", charts.automation),
        ("residuals", charts.residuals),
    ):
        if name in task:
            images[name] = draw(task[name])
    if has_many_rare_rows(task):
        drawn["more_labels"] = "Probably, as many classes have only a few rows."
    elif len(curve) > 1:
        images["learning"] = charts.learning_curve(curve, METRIC_NAMES[task["metric"]])
        drawn["more_labels"] = worth_of_labels(curve, task["metric"])
    if task["kind"] == "classify" and (counts := task.get("confusions")):
        wrong = [line for line in counts if len(classes) > line[0] != line[1]]
        drawn["mix_ups"] = [
            (classes[truth], classes[guess], rows) for truth, guess, rows in wrong[:_CONFUSIONS_LISTED]
        ]
        if len(classes) <= _CLASSES_IN_A_TABLE:
            cells = {(truth, guess): rows for truth, guess, rows in counts}
            places = range(len(classes))
            drawn["matrix"] = [[cells.get((truth, guess), 0) for guess in places] for truth in places]
        else:
            images["confusion"] = charts.confusion(counts, len(classes))
    return drawn


def _confused_with(
    counts: Sequence[Sequence[int]], classes: Sequence[str]
) -> dict[str, list[tuple[str, int]]]:
    """What each class's rows were most often taken for."""
    found: dict[str, list[tuple[str, int]]] = {name: [] for name in classes}
    for truth, guess, rows in counts:
        if len(classes) > truth != guess and len(found[classes[truth]]) < _CONFUSIONS_A_CLASS:
            found[classes[truth]].append((classes[guess], rows))
    return found


def _map(mapped: Mapping[str, Any], classes: Sequence[str]) -> tuple[str, list[tuple[str, str]]]:
    """The image, and each colour's meaning. More colours could not be told apart."""
    targets = mapped["targets"]
    if not classes:
        shares = np.searchsorted(np.sort(targets), targets) / len(targets)
        legend = [(charts.LIGHT_BLUE, f"{min(targets):g}"), (charts.DARK_BLUE, f"{max(targets):g}")]
        return charts.embedding_map(mapped["points"], charts.blues(shares)), legend
    largest = Counter(int(target) for target in targets if target >= 0).most_common(len(charts.PALETTE))
    colours = dict(zip(sorted(place for place, _ in largest), charts.PALETTE, strict=False))
    legend = [(colour, classes[place]) for place, colour in colours.items()]
    shown = [colours.get(int(target), charts.GREY) for target in targets]
    return charts.embedding_map(mapped["points"], shown), legend + [(charts.GREY, "others")] * (
        charts.GREY in shown
    )


def _training(name: str, training: Mapping[str, Any]) -> dict[str, Any]:
    """The folds of a task, named `task.1` and so on, make one line."""
    epochs, (stage, _, trained) = training["epochs"], name.partition(".")
    folds: dict[str, list[list[float]]] = {}
    for fold in epochs[0]["tuning"]:
        folds.setdefault(fold.partition(".")[0], []).append([each["tuning"][fold]["loss"] for each in epochs])
    lines = {"training rows": [epoch["loss"] for epoch in epochs]}
    for task, losses in folds.items():
        lines["held-out rows" + f" of {task}" * (len(folds) > 1)] = np.mean(losses, axis=0).tolist()
    return {
        **training,
        "title": f"{_TRAININGS[stage]} {trained}",
        "held_out": [fold.replace(".", ", fold ") for fold in epochs[0]["tuning"]],
        "chart": charts.epochs(list(lines.values())),
        "legend": list(zip(cycle(charts.PALETTE), lines, strict=False)),
    }
