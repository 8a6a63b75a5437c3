"""The nodes of the export stage: the checks that the report shows, and the model folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from embedpipe import __version__
from embedpipe.config.pipeline_file import dumps
from embedpipe.config.settings import Pipeline
from embedpipe.pipeline import results
from embedpipe.pipeline.fit_graph import FitGraph
from embedpipe.pipeline.nodes import Node, Outputs, within
from embedpipe.pipeline.results import TRAIN, TUNING, VALID
from embedpipe.reporting import Notice


@dataclass(frozen=True)
class TaskNodes:
    prepared: Node
    embedded: Mapping[str, Node]  # by encoder
    evaluated: Node
    audit_encoder: str  # one that has not learnt the task's labels
    audit_vectors: Node


class ExportGraph:
    def __init__(
        self,
        pipeline: Pipeline,
        tasks: Mapping[str, TaskNodes],
        trained: Mapping[str, Sequence[Node]],
        frozen: Mapping[str, Node],
        fit: FitGraph,
    ) -> None:
        self._pipeline = pipeline
        self._tasks = tasks
        self._trainings = list(dict.fromkeys(chain(*trained.values(), fit.networks.values())))
        self._frozen = frozen
        self._fit = fit
        self._probes: list[Node] = []
        self._audits = {task: self._audit(task) for task in tasks}
        self._diagnoses = {task: self._diagnose(task) for task in tasks}
        self._novelty = {task: dict(self._novelty_nodes(task)) for task in tasks}

    def checks(self) -> Iterator[Node]:
        yield from chain(self._probes, self._audits.values(), self._diagnoses.values())
        for nodes in self._novelty.values():
            yield from nodes.values()

    def _validation_rows(self, task: str, embedded: Mapping[str, Node]) -> Outputs:
        nodes = self._tasks[task]
        inputs = nodes.prepared.outputs(VALID.labels, VALID.extras) | nodes.evaluated.outputs(VALID.lexical)
        for encoder, node in embedded.items():
            inputs |= within(encoder, node.outputs(VALID.vectors))
        return inputs

    def _audit(self, task: str) -> Node:
        nodes = self._tasks[task]
        inputs, probe = self._fit.audit_head(task, nodes.audit_encoder, nodes.audit_vectors)
        embedded = nodes.embedded
        if probe:
            self._probes.append(probe)
            embedded = {nodes.audit_encoder: nodes.audit_vectors}
        inputs |= self._validation_rows(task, embedded)
        inputs |= nodes.prepared.outputs(results.VALID_GOAL, results.CORRECTIONS, TRAIN.rows, VALID.rows)
        inputs |= within(nodes.audit_encoder, nodes.audit_vectors.outputs(TRAIN.vectors))
        settings = {
            "mapped_encoder": nodes.audit_encoder,
            "has_valid_file": bool(self._pipeline.tasks[task].valid),
            "seed": self._pipeline.seed,
        }
        return Node("audit", f"{task}.audit", settings, inputs)

    def _diagnose(self, task: str) -> Node:
        nodes = self._tasks[task]
        inputs = self._validation_rows(task, nodes.embedded) | self._fit.model_files(task)
        inputs |= nodes.evaluated.outputs(results.EVALUATION, results.MEASURED_ROWS, results.HEAD_OUTPUTS)
        inputs |= self._fit.combined[task].outputs(results.HELD_OUT_SCORES)
        return Node("diagnose", f"{task}.diagnosis", {}, inputs)

    def _novelty_nodes(self, task: str) -> Iterator[tuple[str, Node]]:
        """Rows that an encoder was trained on lie closer together than new ones, so tuning rows stand in."""
        nodes = self._tasks[task]
        for encoder, embedded in nodes.embedded.items():
            split = TUNING if encoder in self._pipeline.trained_on(task) else TRAIN
            inputs = embedded.outputs(split.vectors) | nodes.prepared.outputs(split.distinct)
            yield encoder, Node("novelty", f"{task}.{encoder}.novelty", {"split": split.name}, inputs)

    def model(self, pinned: Pipeline, warnings: Sequence[Notice]) -> Node:
        """This node is made last, because it holds the warnings and the commits of the Hub's models."""
        inputs: Outputs = {}
        for name, node in self._frozen.items():
            inputs |= within(f"encoders/{name}", node.outputs(results.ENCODER, results.ENCODER_SPEC))
        for node in self._trainings:
            files = node.outputs(results.TRAINING_HISTORY, results.TRAINING_STEPS)
            inputs |= within(f"trainings/{node.stage}.{node.name}", files)
        for task in self._tasks:
            inputs |= within(f"tasks/{task}", self._task_files(task))
        settings = {"pipeline_text": dumps(pinned), "embedpipe": __version__, "warnings": list(warnings)}
        return Node("export", "model", settings, inputs)

    def _task_files(self, task: str) -> Outputs:
        nodes = self._tasks[task]
        files = nodes.prepared.outputs(
            results.GOAL,
            results.SUMMARY,
            results.LABEL_READER,
            results.EXTRA_COLUMNS,
            results.CORRECTIONS,
            results.ROW_HASHES,
            results.PARAPHRASES,
            TRAIN.rows,
        )
        files |= self._fit.model_files(task) | self._fit.combined[task].outputs(results.HELD_OUT_SCORES)
        files |= nodes.evaluated.outputs(results.TASK_SCORES)
        files |= self._audits[task].outputs(results.AUDIT) | self._diagnoses[task].outputs(results.DIAGNOSIS)
        for encoder, embedded in nodes.embedded.items():
            files |= within(encoder, embedded.outputs(results.WINDOWS))
            files |= within(encoder, self._novelty[task][encoder].outputs(results.NOVELTY_DETECTOR))
        return files
