"""What a pipeline still needs. Encoding and training are timed on real texts; the rest is rehearsed."""

import sys
from dataclasses import replace
from itertools import chain
from pathlib import Path
from tempfile import TemporaryDirectory

from embedpipe.budget.needs import Needs
from embedpipe.budget.rehearsal import Rehearsal, side_by_side
from embedpipe.config.settings import Pipeline
from embedpipe.files import files_under, link_or_copy
from embedpipe.pipeline.jobs import build
from embedpipe.pipeline.nodes import Node
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.sources import EncoderSource
from embedpipe.reporting import Muted
from embedpipe.runtime import Runtime, cache_root

_SECONDS_TO_ENCODE = 4
_COPIES_OF_FEATURES = 4  # that a head holds at once, over its folds


def estimate(pipeline: Pipeline, runtime: Runtime, start_up: float) -> list[Needs]:
    """For each node that has no result. It adds nothing to the artifacts but the pins of Hub names."""
    real = Run(pipeline, replace(runtime, reporter=Muted(runtime.reporter)))
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        aside = replace(real.runtime, artifacts=Path(folder))

        def is_due(node: Node) -> bool:
            """Files are read aside, as what they give decides whether the later nodes have results."""
            if (order := real.order(node, download=False)) and real.reuse(node, order):
                return False
            if order and node.step == "prepare":
                real.outcomes[node] = build(order, aside)
            return True

        if not (groups := [due for nodes in real.steps() if (due := list(filter(is_due, nodes)))]):
            return []
        for name in real.graph.frozen:
            encoder = pipeline.encoders[name]
            EncoderSource(encoder.model, encoder.revision).locate(runtime, download=True)
        runtime.reporter.note("Probing this machine")
        _mirror(runtime, Path(folder))
        probe = _Probe(real, aside)
        first, *rest = (each for nodes in groups for each in probe.needs_of(nodes))
    if any(node.step == "augment" for node in chain(*groups)):
        runtime.reporter.note("The estimate leaves out augment, and the rows that it adds.")
    return [replace(first, seconds=first.seconds + start_up + probe.rehearsal.cold.idle_seconds), *rest]


def _mirror(runtime: Runtime, folder: Path) -> None:
    """Let artifacts in `folder` read the real cache and pins, without adding to them."""
    for shared in cache_root(runtime.artifacts), runtime.pins:
        for name in files_under(shared):
            (link := folder / shared.name / name).parent.mkdir(parents=True, exist_ok=True)
            try:
                link.symlink_to((shared / name).resolve())
            except OSError:  # Windows leaves that to administrators
                link_or_copy(shared / name, link)


class _Probe:
    def __init__(self, real: Run, runtime: Runtime) -> None:
        self._real, self._runtime = real, runtime
        self._summaries = {task: real.read(node, "summary.json") for task, node in real.graph.read.items()}
        self.rehearsal = Rehearsal(
            real.pipeline, self._summaries, runtime
        )  # first, so that it pays for the imports
        self._base_memory = _peak_memory()
        from embedpipe.budget.encoder_work import EncoderWork

        self._work = EncoderWork(real, self.rehearsal.cold.run, runtime)
        self.rehearsal.grow(
            {task: self._work.rows_encoded_in(_SECONDS_TO_ENCODE, task) for task in self._summaries}
        )

    def needs_of(self, nodes: list[Node]) -> list[Needs]:
        """Nodes that run side by side share their time."""
        alone = [self._alone(node) for node in nodes]
        seconds = [each.seconds for each in alone]
        share = side_by_side(seconds, self._runtime.threads) / (sum(seconds) or 1)
        return [replace(each, seconds=each.seconds * share) for each in alone]

    def _alone(self, node: Node) -> Needs:
        needs = Needs(node.stage, node.name, 0, memory=self._base_memory)
        if node.step in ("adapt", "finetune"):
            training = self._work.training(node)
            return replace(training, memory=training.memory + _peak_memory())  # now with transformers loaded
        if node.step == "embed":
            return replace(self._work.encodings[node], memory=needs.memory)
        if node.step == "prepare":
            done = self._real.outcomes[node].result
            return replace(needs, seconds=done.seconds, disk=done.bytes)
        if node.step == "freeze":  # what it was trained from is as large
            return replace(
                needs, seconds=self.rehearsal.cold.seconds.get(("freeze", node.name.partition(".")[0]), 0)
            )
        task = node.name.partition(".")[0]
        memory = _COPIES_OF_FEATURES * self._work.feature_bytes(task) if task in self._summaries else 0
        return replace(
            needs,
            seconds=self.rehearsal.seconds(node),
            memory=needs.memory + memory,
            disk=self.rehearsal.bytes(node),
        )


def _peak_memory() -> int:
    if sys.platform == "win32":
        return 0
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
