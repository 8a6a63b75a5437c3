"""What a run would do, and why. This downloads and writes nothing."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import Any

from embedpipe.pipeline.nodes import Node, Output
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.store import Recipe, Store


@dataclass(frozen=True)
class Forecast:
    stage: str
    name: str
    state: str  # "cached" or "would run"
    reason: str = ""


def forecast(run: Run) -> list[Forecast]:
    forecasts = []
    for node in (node for nodes in run.steps() for node in nodes):
        order = run.order(node, download=False)
        if order and run.reuse(node, order):
            forecasts.append(Forecast(node.stage, node.name, "cached"))
        else:
            reason = _what_changed(order.recipe, run.store) if order else _what_is_awaited(node, run)
            forecasts.append(Forecast(node.stage, node.name, "would run", reason))
    return forecasts


def stage_states(forecasts: list[Forecast]) -> dict[str, str]:
    due = {node.stage for node in forecasts if node.state != "cached"}
    return {node.stage: "would run" if node.stage in due else "cached" for node in forecasts}


def _what_is_awaited(node: Node, run: Run) -> str:
    needs = [need.node for need in node.inputs.values() if isinstance(need, Output)]
    stages = dict.fromkeys(need.stage for need in needs if need not in run.outcomes)
    return f"if {' or '.join(stages)} gives a new result" if stages else "the encoder is not fetched yet"


def _what_changed(recipe: Recipe, store: Store) -> str:
    """The difference from the most similar earlier result."""
    differences = [list(_differences(old, recipe)) for old in store.siblings(recipe)]
    if not differences:
        return "it has not run before"
    fewest = min(differences, key=len)
    return "; ".join(fewest) or "its result is damaged"


def _differences(old: Recipe, new: Recipe) -> Iterator[str]:
    if old.version != new.version:
        yield "this release does the stage another way"
    before, after = dict(_flat(old.settings)), dict(_flat(new.settings))
    for key in before | after:
        if before.get(key) != after.get(key):
            is_long = len(str(after.get(key))) > 80
            yield f"{key} changed" if is_long else f"{key}: {before.get(key)!r} -> {after.get(key)!r}"
    for name in {**old.inputs, **new.inputs}:
        if old.inputs.get(name) != new.inputs.get(name):
            yield f"the content of {name} changed"


def _flat(settings: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _flat(value, f"{prefix}{key}.")
        else:
            yield f"{prefix}{key}", value
