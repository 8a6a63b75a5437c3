"""From a model's figures to the page."""

from collections import Counter
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any

import numpy as np
from matplotlib import style

from embedpipe.evaluation import BASELINES, METRIC_NAMES
from embedpipe.evaluation.report import charts
from embedpipe.evaluation.report.verdict import verdict, worth_of_labels
from embedpipe.evaluation.templates import template

_CLASSES_IN_A_TABLE, _CONFUSIONS_LISTED = 10, 10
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
    shows_texts: bool,
) -> str:
    with style.context(["default", charts.STYLE]):
        return template("report/page.html").render(
            tasks={name: {**task, **_drawn(task)} for name, task in tasks.items()},
            trainings=[_training(name, training) for name, training in trainings.items()],
            warnings=warnings,
            pipeline=pipeline,
            shows_texts=shows_texts,
            baselines=BASELINES,
        )


def _drawn(task: Mapping[str, Any]) -> dict[str, Any]:
    drawn: dict[str, Any] = {"verdict": verdict(task), "charts": {}, "matrix": None, "more_labels": ""}
    images, classes, curve = drawn["charts"], task["classes"], task["learning_curve"]
    images["map"], drawn["legend"] = _map(task["map"], classes)
    for name, draw in (
        ("reliability", charts.reliability),
        ("automation", charts.automation),
        ("residuals", charts.residuals),
    ):
        if name in task:
            images[name] = draw(task[name])
    if len(curve) > 1:
        images["learning"] = charts.learning_curve(curve, METRIC_NAMES[task["metric"]])
        drawn["more_labels"] = worth_of_labels(curve, task["metric"])
    if counts := task.get("confusions"):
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
