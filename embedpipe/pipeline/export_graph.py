"""The nodes of the export stage: the checks that the report shows, and the model folder."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from embedpipe import __version__
from embedpipe.config.pipeline_file import dumps
from embedpipe.config.settings import Pipeline
from embedpipe.config.task import Task
from embedpipe.pipeline import results
from embedpipe.pipeline.fit_graph import FitGraph
from embedpipe.pipeline.nodes import Node, Outputs, within
from embedpipe.pipeline.results import CALIBRATION, NONE, SPLITS, TRAIN, TUNING, VALID, SplitFiles
from embedpipe.reporting import Notice


@dataclass(frozen=True)
class TaskNodes:
    prepared: Node
    embedded: Mapping[str, Node]  # by encoder
    evaluated: Node
    audit_encoder: str  # one that has not learnt the task's labels
    audit_vectors: Node


def threshold_splits(task: Task) -> list[SplitFiles]:
    """The sets of rows that only the thresholds learn from."""
    splits = []
    if task.none_label:
        splits.append(NONE)
    if task.calibrate_on:
        splits.append(CALIBRATION)
    return splits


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
        self._audits = {task: self._audit(task) for task in tasks if pipeline.tasks[task].label_columns}
        self._thresholds = {task: self._thresholds_node(task) for task in tasks}
        self._diagnoses = {task: self._diagnose(task) for task in tasks}
        self._distilled: dict[str, Node] = {}  # by encoder
        self.students = {task: self._student(task) for task in tasks if pipeline.tasks[task].fast}

    def checks(self) -> Iterator[Node]:
        yield from chain(
            self._probes,
            self._audits.values(),
            self._thresholds.values(),
            self._diagnoses.values(),
            self._distilled.values(),
            self.students.values(),
        )

    def _validation_rows(self, task: str, embedded: Mapping[str, Node]) -> Outputs:
        nodes = self._tasks[task]
        inputs = nodes.prepared.outputs(VALID.labels, VALID.extras) | nodes.evaluated.outputs(VALID.lexical)
        for encoder, node in embedded.items():
            inputs |= within(encoder, node.outputs(*VALID.embeddings))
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

    def _evidence_inputs(self, name: str) -> Outputs:
        """What the evidence of the full model and that of its student both come from."""
        nodes = self._tasks[name]
        task = self._pipeline.tasks[name]
        inputs = nodes.prepared.outputs(
            results.GOAL, results.SUMMARY, TRAIN.labels, TRAIN.novelty_folds, TRAIN.distinct, VALID.labels
        )
        if task.none_label:
            inputs |= nodes.prepared.outputs(
                NONE.novelty_folds, NONE.distinct, results.REPRESENTATIVE_NONE_ROWS
            )
        for split in threshold_splits(task):
            inputs |= nodes.prepared.outputs(split.texts, split.labels, split.extras)
        inputs |= self._fit.combined[name].outputs(results.OUT_OF_FOLD, results.OUT_OF_FOLD_ROWS)
        return inputs | nodes.evaluated.outputs(results.EVALUATION)

    def _thresholds_node(self, name: str) -> Node:
        nodes = self._tasks[name]
        task = self._pipeline.tasks[name]
        inputs = self._evidence_inputs(name) | nodes.prepared.outputs(results.HELD_OUT_ROWS, TUNING.distinct)
        for encoder, embedded in nodes.embedded.items():
            splits = (split for split in SPLITS if split.texts.name in embedded.inputs)
            inputs |= within(encoder, embedded.outputs(*chain(*(split.embeddings for split in splits))))
        inputs |= self._fit.model_files(name)
        inputs |= self._fit.combined[name].outputs(results.RARE_OUTPUTS)
        # Rows of the training file cannot show whether thresholds hold on other traffic.
        settings = {"checks_validation": bool(task.valid) or not task.calibrate_on}
        return Node("thresholds", f"{name}.thresholds", settings, inputs)

    def _token_vectors(self, task: str) -> Node:
        encoder = next(iter(self._tasks[task].embedded))
        if encoder not in self._distilled:
            files = self._frozen[encoder].outputs(results.ENCODER, results.ENCODER_SPEC)
            self._distilled[encoder] = Node("distil", f"{encoder}.tokens", {}, files)
        return self._distilled[encoder]

    def _student(self, name: str) -> Node:
        inputs = self._evidence_inputs(name) | self._token_vectors(name).outputs(results.TOKEN_VECTORS)
        inputs |= self._tasks[name].prepared.outputs(TRAIN.texts, VALID.texts, results.FOLDS)
        settings = {
            "task": name,
            "seed": self._pipeline.seed,
            "calibrate": self._pipeline.tasks[name].calibrate,
        }
        return Node("student", f"{name}.student", settings, inputs)

    def _diagnose(self, task: str) -> Node:
        nodes = self._tasks[task]
        inputs = self._validation_rows(task, nodes.embedded) | self._fit.model_files(task)
        inputs |= nodes.prepared.outputs(results.EXTRA_COLUMNS, results.EXTRA_FEATURES)
        inputs |= nodes.evaluated.outputs(results.MEASURED_ROWS, results.HEAD_OUTPUTS)
        inputs |= self._thresholds[task].outputs(results.EVALUATION, results.HELD_OUT_SCORES)
        return Node("diagnose", f"{task}.diagnosis", {}, inputs)

    def model(self, pinned: Pipeline, warnings: Sequence[Notice], shipped: "ExportGraph") -> Node:
        """This node is made last, because it holds the warnings and the commits of the Hub's models.

        The model is that of `shipped`, and the scores and the report are those of this graph.
        """
        inputs: Outputs = {}
        for name, node in shipped._frozen.items():
            inputs |= within(f"encoders/{name}", node.outputs(results.ENCODER, results.ENCODER_SPEC))
        for node in self._trainings:
            files = node.outputs(results.TRAINING_HISTORY, results.TRAINING_STEPS)
            inputs |= within(f"trainings/{node.stage}.{node.name}", files)
        for task in self._tasks:
            inputs |= within(f"tasks/{task}", shipped._model_files(task))
            inputs |= within(f"measured/{task}", self._measurement_files(task))
        settings = {"pipeline_text": dumps(pinned), "embedpipe": __version__, "warnings": list(warnings)}
        return Node("export", "model", settings, inputs)

    def _measurement_files(self, task: str) -> Outputs:
        nodes = self._tasks[task]
        files = nodes.prepared.outputs(results.GOAL, results.SUMMARY, results.CORRECTIONS)
        files |= self._fit.model_files(task) | self._thresholds[task].outputs(results.VALIDATION_SCORES)
        files |= nodes.evaluated.outputs(results.TASK_SCORES)
        files |= self._diagnoses[task].outputs(results.DIAGNOSIS)
        if audit := self._audits.get(task):
            files |= audit.outputs(results.AUDIT)
        if student := self.students.get(task):
            files |= within(
                results.STUDENT, student.outputs(results.STUDENT_SUMMARY, results.STUDENT_VALIDATION)
            )
        return files

    def _model_files(self, task: str) -> Outputs:
        nodes = self._tasks[task]
        files = nodes.prepared.outputs(
            results.GOAL,
            results.LABEL_READER,
            results.EXTRA_COLUMNS,
            results.EXTRA_FEATURES,
            results.ROW_HASHES,
            results.CALIBRATION_HASHES,
            results.PARAPHRASES,
            TRAIN.rows,
        )
        files |= self._fit.model_files(task)
        files |= self._thresholds[task].outputs(
            results.HELD_OUT_SCORES,
            results.NOVELTY_DETECTOR,
            results.NOVELTY_ENCODER,
        )
        for encoder, embedded in nodes.embedded.items():
            files |= within(encoder, embedded.outputs(results.WINDOWS))
        if student := self.students.get(task):
            student_files = student.outputs(
                results.STUDENT_WEIGHTS,
                results.STUDENT_SUMMARY,
                results.DOUBTS,
                results.STUDENT_HELD_OUT,
                results.NOVELTY_DETECTOR,
            )
            student_files |= self._token_vectors(task).outputs(results.TOKEN_VECTORS)
            files |= within(results.STUDENT, student_files)
        return files
