"""`plan run`: the cost of each node of a pipeline that has no result yet."""

import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from embedpipe.budget.costs import CostEstimate, TaskCostModel, cpu_slowdown
from embedpipe.budget.task_data import TaskData
from embedpipe.config.settings import Pipeline
from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.pipeline.fit_graph import blocks_of
from embedpipe.pipeline.jobs import build
from embedpipe.pipeline.nodes import Node
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.sources import EncoderSource
from embedpipe.reporting import Muted
from embedpipe.runtime import Runtime

_STARTUP_SECONDS = 5  # for imports, worker processes and checking files, on the reference machine
_SHORT_STEP_SECONDS = 0.5


def estimate(pipeline: Pipeline, runtime: Runtime) -> dict[Node, CostEstimate]:
    """Return the pending nodes in order, with their costs. Only the pins of Hub names are stored."""
    run = Run(pipeline, replace(runtime, reporter=Muted(runtime.reporter)))
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        groups = _pending_groups(run, replace(run.runtime, artifacts=Path(folder)))
        if not groups:
            return {}
        costs = _Estimator(run, runtime).costs(groups)
    if any(node.step == "augment" for node in costs):
        runtime.reporter.note("The estimate does not include augment, or the rows that it adds.")
    return costs


def _pending_groups(run: Run, temporary: Runtime) -> list[list[Node]]:
    """Return the nodes that have no result, in groups that run in parallel.

    The data files are read into temporary artifacts, because their rows decide which later results are valid.
    """
    groups = []
    for nodes in run.groups():
        pending = []
        for node in nodes:
            request = run.request(node, download=False)
            if request and run.reuse(node, request):
                continue
            if request and node.step == "prepare":
                run.record(node, build(request, temporary))
            pending.append(node)
        if pending:
            groups.append(pending)
    return groups


class _Estimator:
    def __init__(self, run: Run, runtime: Runtime) -> None:
        from embedpipe.budget.encoder_costs import EncoderCosts  # it imports torch

        self._run = run
        tasks = {name: TaskData(run, name) for name in run.pipeline.tasks}
        self._encoders = {}
        for name in run.graph.frozen:
            settings = run.pipeline.encoders[name]
            folder = EncoderSource(settings.model, settings.revision).locate(runtime, download=True)
            assert folder
            self._encoders[name] = EncoderCosts(name, Checkpoint(folder), run, tasks)
        widths = {name: encoder.size.width for name, encoder in self._encoders.items()}
        self._tasks = {
            name: TaskCostModel(name, data, blocks_of(run.pipeline, name), widths)
            for name, data in tasks.items()
        }
        runtime.reporter.note("Measuring this machine's speed")
        self._slowdown = cpu_slowdown()

    def costs(self, groups: list[list[Node]]) -> dict[Node, CostEstimate]:
        # Encoding is probed before training, so that the process's memory is that of a run without training.
        embeddings = {
            node: self._encoders[node.name.split(".")[1]].embedding(node)
            for node in chain(*groups)
            if node.step == "embed"
        }
        base_memory = _peak_memory()
        threads = self._run.runtime.threads
        costs = {}
        for nodes in groups:
            threads_per_node = max(1, threads // len(nodes))
            separate = [embeddings.get(node) or self._cost(node, threads_per_node) for node in nodes]
            # The nodes of a group run in parallel, so each is given its share of the group's wall time.
            seconds = [cost.seconds for cost in separate]
            share = max(*seconds, sum(seconds) / threads) / (sum(seconds) or 1)
            for node, cost in zip(nodes, separate, strict=True):
                memory = _peak_memory() if node.step in ("adapt", "finetune") else base_memory
                costs[node] = replace(cost, seconds=cost.seconds * share, memory=cost.memory + memory)
        first = groups[0][0]
        costs[first] = replace(costs[first], seconds=costs[first].seconds + _STARTUP_SECONDS * self._slowdown)
        return costs

    def _cost(self, node: Node, threads: int) -> CostEstimate:
        owner = node.name.partition(".")[0]  # a task or an encoder
        if node.step == "prepare":
            result = self._run.outcomes[node].result
            return CostEstimate(result.seconds, disk=result.bytes)
        if node.step in ("adapt", "finetune"):
            return self._encoders[owner].training(node)
        if node.step == "distil":
            return self._encoders[owner].vocabulary(node)
        if node.step in ("augment", "freeze"):  # the cost of `embed` includes loading the encoder
            return CostEstimate(0)
        if node.step == "export":  # `--out` gets a copy of each encoder
            parameters = sum(encoder.size.parameters for encoder in self._encoders.values())
            return CostEstimate(_SHORT_STEP_SECONDS, disk=4 * parameters)
        tasks = list(node.settings["blocks"]) if node.step == "mlp" else [owner]  # tasks can share one
        cost = CostEstimate.total([self._tasks[task].cost(node, threads) for task in tasks])
        return replace(cost, seconds=cost.seconds * self._slowdown)


def _peak_memory() -> int:
    """Return the most bytes that this process has held, or 0 on Windows."""
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
