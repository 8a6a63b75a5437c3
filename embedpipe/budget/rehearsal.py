"""A pipeline run on small samples, in a folder of its own, to time the nodes that no formula covers."""

import time
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from embedpipe.config.defaults import merged
from embedpipe.config.settings import Pipeline
from embedpipe.pipeline.nodes import STAGES, Node
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime

_TINY_ROWS, _TINY_ROWS_A_CLASS, _SHARE_SAMPLED, _LEAST_SAMPLED, _MOST_SAMPLED = 40, 3, 0.15, 400, 3000
# The power of the rows that a step's time grows with. Trees deepen; a linear head's weights stop growing.
_GROWTH = {
    "forest": 1.4,
    "linear": 0.75,
    "probe": 0.75,
    "audit": 0.75,
    "diagnose": 0.5,
    "usual": 0.5,
    "export": 0.0,
}
Key = tuple[str, str]


@dataclass(frozen=True)
class Timing:
    seconds: dict[Key, float]
    bytes: dict[Key, int]
    rows: dict[str, int]  # training rows, by task
    idle_seconds: float  # between the nodes: starting workers, and checking files
    run: Run


class Rehearsal:
    """A first tiny run pays what any run pays once. A second one, and a larger, show what each row adds."""

    def __init__(self, pipeline: Pipeline, summaries: dict[str, Any], runtime: Runtime) -> None:
        self._pipeline, self._summaries, self._runtime = pipeline, summaries, runtime
        self._tiny = {
            name: max(_TINY_ROWS, _TINY_ROWS_A_CLASS * len(each["classes"]))
            for name, each in summaries.items()
        }
        self.cold = self._warm = self._sampled = self._time(self._tiny)

    def grow(self, affordable_rows: dict[str, float]) -> None:
        """`affordable_rows` is how many of each task can be encoded in a few seconds."""
        sizes = {}
        for name, summary in self._summaries.items():
            wanted = min(max(_SHARE_SAMPLED * summary["rows"]["train"], _LEAST_SAMPLED), _MOST_SAMPLED)
            sizes[name] = max(2 * self._tiny[name], int(min(wanted, affordable_rows[name])))
        # Twice, as a worker that has had no head yet pays for its imports.
        first, second = self._time(self._tiny), self._time(self._tiny)
        quicker = {key: min(seconds, second.seconds[key]) for key, seconds in first.seconds.items()}
        self._warm, self._sampled = replace(first, seconds=quicker), self._time(sizes)

    def seconds(self, node: Node) -> float:
        growth = _GROWTH.get(node.settings["head"] if node.step == "fit" else node.step, 1.0)
        cold, warm, sampled = (
            each.seconds.get((node.step, node.name), 0.0) for each in (self.cold, self._warm, self._sampled)
        )
        drawn = node.settings.get("forest", {}).get("max_rows", "all")
        return cold + max(sampled - warm, 0) * self._scale(node, drawn) ** growth

    def bytes(self, node: Node) -> int:
        """The model counts with its encoders, as `--out` copies them."""
        tiny, sampled = (each.bytes.get((node.step, node.name), 0) for each in (self._warm, self._sampled))
        return int(tiny + max(sampled - tiny, 0) * self._scale(node))

    def _scale(self, node: Node, most: int | str = "all") -> float:
        """The rows that the real run has beyond the tiny one, over those that the sample has."""
        if (task := node.name.partition(".")[0]) not in self._summaries:
            task = max(self._summaries, key=self._sampled.rows.__getitem__)
        few, some = self._warm.rows[task], self._sampled.rows[task]
        every = self._summaries[task]["rows"]["train"]
        if isinstance(most, int):  # a tree that draws so many from more rows gets fewer repeats
            every = min(every, 2 * most)
        return max(every - few, 0) / max(some - few, 1)

    def _time(self, sizes: dict[str, int]) -> Timing:
        started, run = time.perf_counter(), Run(self._stand_in(sizes), self._runtime, forced=STAGES)
        run.complete()
        wall = time.perf_counter() - started
        seconds = {node: done.result.seconds for node, done in run.outcomes.items()}
        busy = sum(each for node, each in seconds.items() if node.step == "export")
        busy += sum(
            side_by_side([seconds[node] for node in nodes], self._runtime.threads)
            for nodes in run.graph.groups_before_export()
        )
        rows = {name: task["rows"]["train"] for name, task in run.tasks.items()}
        results = {(node.step, node.name): done.result for node, done in run.outcomes.items()}
        return Timing(
            {key: each.seconds for key, each in results.items()},
            {key: each.bytes for key, each in results.items()},
            rows,
            max(wall - busy, 0),
            run,
        )

    def _stand_in(self, sizes: dict[str, int]) -> Pipeline:
        """Nothing in it trains an encoder, but its heads get the same blocks and folds."""
        pipeline, tasks = self._pipeline, {}
        for name, summary in self._summaries.items():
            heads = [head for head in pipeline.heads_of(name) if head != "finetuned"] or ["linear"]
            valid = max(1, sizes[name] * summary["rows"]["valid"] // summary["rows"]["train"])
            tasks[name] = {
                "max_rows": sizes[name],
                "max_valid_rows": valid,
                "heads": heads,
                "augment": "none",
            }
        encoders = {
            name: {"adapt": "none", "finetune": "none"}
            | ({"windows": 1} if (each.adapt or each.finetune) and each.windows == "auto" else {})
            for name, each in pipeline.encoders.items()
        }
        changes: dict[str, Any] = {
            "tasks": tasks,
            "encoders": encoders,
            "heads": {"linear": {}},
            "tracking": {"mlflow": "", "wandb": ""},
        }
        if all(pipeline.folds_of(name) == "tuning" for name in tasks):
            changes |= {
                "stacking": "none",
                "tasks": {name: task | {"metric": "auto"} for name, task in tasks.items()},
            }
        else:
            changes["stacking"] = {
                "folds": max(2, *(summary["folds"] for summary in self._summaries.values()))
            }
        return Pipeline.model_validate(merged(pipeline.model_dump(exclude_none=True), changes))


def side_by_side(seconds: Sequence[float], threads: int) -> float:
    return max(*seconds, sum(seconds) / threads)
