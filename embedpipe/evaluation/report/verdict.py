"""What a model's figures come to, in plain sentences."""

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, Literal

from embedpipe.errors import counted, listing
from embedpipe.evaluation import METRIC_NAMES
from embedpipe.evaluation.metrics import LOSSES
from embedpipe.evaluation.templates import amount, score
from embedpipe.reporting import Code

_FEW_ROWS, _CLEAR_GAIN, _SMALL_GAIN = 200, 0.02, 0.005
_USUAL_TARGET = 0.9  # few models can automate any rows at the levels above it
_SHARE_OF_RARE_ROWS = 0.1


@dataclass(frozen=True)
class Verdict:
    grade: Literal["good", "doubtful", "bad"]
    headline: str
    figures: list[str]
    concerns: list[str]  # what should stop someone from shipping it


def verdict(task: Mapping[str, Any], warning_codes: Collection[str]) -> Verdict:
    concerns = []
    if Code.NOT_ENGLISH in warning_codes:
        concerns.append(
            "Its encoder knows only English, and most of the texts are not. Use a multilingual one."
        )
    if not task["metrics"]:
        return Verdict(
            "doubtful",
            "This model has not been measured.",
            ["No rows were set aside to test it on."],
            concerns,
        )
    concerns += [*_unlearnt_classes(task), *_failed_targets(task)]
    if (rows := task["measured_rows"]) < _FEW_ROWS:
        concerns.append(
            f"It was measured on only {counted(rows, 'row')}, which gives a rough idea. Test on more."
        )
    rival = "a constant prediction"
    if not task["over_baseline"]["is_clear"]:
        rival = task["over_baseline"]["rival"]
        return Verdict("bad", f"This model is not clearly better than {rival}.", _figures(task), concerns)
    if concerns:
        headline = f"This model is better than {rival}, but read this before you ship it."
        return Verdict("doubtful", headline, _figures(task), concerns)
    return Verdict("good", f"This model is clearly better than {rival}.", _figures(task), [])


def _figures(task: Mapping[str, Any]) -> list[str]:
    metric, constant = task["metric"], f"Always predicting {task['baseline_prediction']}"
    own = f"Its {METRIC_NAMES[metric]} on {task['measured_rows']:,} held-out rows"
    own += f" is {score(task['metrics'][metric])}"
    if interval := task["intervals"][metric]:
        own += f", and most likely between {score(interval[0])} and {score(interval[1])}"
    baseline = task["baseline"][metric]
    rivals = f"{constant} gives {'no correlation' if baseline is None else score(baseline)}"
    if "out_of_fold" not in task["rows"]:  # the linear head has a score only on the validation rows
        rivals += f", and a linear head on frozen features gives {score(task['learning_curve'][-1][1])}"
    figures = [f"{own}.", f"{rivals}."]
    if errors := task.get("typical_error"):
        lowest, highest = map(amount, task["range"])
        figures.append(
            f"A typical prediction is off by {amount(errors['half'])}, and one in ten by more than "
            f"{amount(errors['nine_tenths'])}, on a target that runs from {lowest} to {highest}."
        )
    return figures


def _unlearnt_classes(task: Mapping[str, Any]) -> Iterator[str]:
    noun = "label" if task["kind"] == "multilabel" else "class"
    every = counted(len(task["classes"]), noun)
    missed = sorted(
        (each for each in task["per_class"] if each["recall"] == 0), key=lambda each: -each["rows"]
    )
    if never := [each["label"] for each in missed if each["precision"] is None]:
        yield f"It never predicted {len(never):,} of its {every}: {listing(never, most=12)}."
    if wrong := [each["label"] for each in missed if each["precision"] is not None]:
        yield f"It was wrong whenever it predicted {listing(wrong, most=12)}."


def _failed_targets(task: Mapping[str, Any]) -> Iterator[str]:
    levels = task["automation"]["levels"] if task["classes"] else []
    if unreached := [each["level"] for each in levels if each["level"] <= _USUAL_TARGET and not each["rows"]]:
        yield f"A target accuracy of {unreached[0]:.0%} cannot be reached, even on its surest rows."
    promises = {
        "a target accuracy": [each for each in levels if each["rows"]],
        "a coverage": task["coverage"],
    }
    for promise, tried in promises.items():
        if missed := next((each for each in tried if each["is_clearly_missed"]), None):
            yield f"Asked for {promise} of {missed['level']:.0%}, it gave only {missed['delivered']:.1%}."


def has_many_rare_rows(task: Mapping[str, Any]) -> bool:
    """The learning curve leaves them out, so it would then mislead."""
    return task["rare_rows"] >= _SHARE_OF_RARE_ROWS * task["rows"]["train"]


def worth_of_labels(curve: list[list[Any]], metric: str) -> str:
    """From the curve's last step."""
    before, now = (each or 0.0 for _, each in curve[-2:])
    gain = (before - now) / (before or 1) if metric in LOSSES else now - before
    change = f"took a linear head's {METRIC_NAMES[metric]} from {score(before)} to {score(now)}"
    answer = "Probably" if gain >= _CLEAR_GAIN else "A little" if gain >= _SMALL_GAIN else "Probably not"
    return f"{answer}. Going from a third of the rows to all of them {change}."
