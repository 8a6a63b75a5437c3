"""What a model's figures come to, in plain sentences."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from embedpipe.evaluation import BASELINES, METRIC_NAMES
from embedpipe.evaluation.metrics import LOSSES

_FEW_VALID_ROWS, _CLEAR_GAIN, _SMALL_GAIN = 200, 0.02, 0.005


@dataclass(frozen=True)
class Verdict:
    is_good: bool
    headline: str
    reasons: list[str]


def verdict(task: Mapping[str, Any]) -> Verdict:
    if not task["metrics"]:
        return Verdict(False, "This model has not been measured.", ["No rows were set aside to test it on."])
    metric = task["metric"]
    rows = task["rows"]["valid"]
    guess = f"always predicting the {BASELINES[task['kind']]}"
    score, baseline, interval = task["metrics"][metric], task["baseline"][metric], task["intervals"][metric]
    is_good, rival = task["over_baseline"]["is_clear"], task["over_baseline"]["rival"]
    reasons = [f"Its {METRIC_NAMES[metric]} on {rows:,} held-out rows is {_shown(score)}"]
    reasons[0] += (
        f", and most likely between {_shown(interval[0])} and {_shown(interval[1])}." if interval else "."
    )
    rivals = f"{guess.capitalize()} gives {'no correlation' if baseline is None else _shown(baseline)}"
    reasons.append(
        f"{rivals}, and a linear head on frozen features gives {_shown(task['learning_curve'][-1][1])}."
    )
    if rows < _FEW_VALID_ROWS:
        reasons.append("So few rows give only a rough idea. Test on more before you rely on it.")
    return Verdict(
        is_good, f"This model is {'clearly' if is_good else 'not clearly'} better than {rival}.", reasons
    )


def worth_of_labels(curve: list[list[Any]], metric: str) -> str:
    """From the curve's last step."""
    before, now = (score or 0.0 for _, score in curve[-2:])
    gain = (before - now) / (before or 1) if metric in LOSSES else now - before
    change = f"took a linear head's {METRIC_NAMES[metric]} from {_shown(before)} to {_shown(now)}"
    answer = "Probably" if gain >= _CLEAR_GAIN else "A little" if gain >= _SMALL_GAIN else "Probably not"
    return f"{answer}. Going from a third of the rows to all of them {change}."


def _shown(score: float | None) -> str:
    return "undefined" if score is None else f"{score:,.3f}"
