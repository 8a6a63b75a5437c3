"""A pipeline as a graph of nodes."""

from collections.abc import Iterator, Sequence
from itertools import chain
from pathlib import Path

from embedpipe.config.settings import Pipeline
from embedpipe.config.training import Adapt, Finetune
from embedpipe.features.blocks import encoders_of, middle_of
from embedpipe.pipeline import results
from embedpipe.pipeline.export_graph import ExportGraph, TaskNodes, threshold_splits
from embedpipe.pipeline.fit_graph import FitGraph, blocks_of
from embedpipe.pipeline.nodes import Node, Output, Outputs, within
from embedpipe.pipeline.results import (
    ENCODER,
    ENCODER_SPEC,
    OUTPUT_SHAPE,
    TRAIN,
    TUNING,
    UNLABELLED,
    VALID,
    SplitFiles,
)
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source, TextOptions
from embedpipe.reporting import Notice


class Graph:
    """The nodes of a pipeline. A node sees only what it is given here, so no head sees a validation row."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        tasks = list(pipeline.tasks)
        encoders = [name for name in pipeline.encoders if pipeline.readers_of(name)]
        self.read = {task: self._prepare(task) for task in tasks}
        self.prepared = {task: self._augment(task) for task in tasks}
        self.trained = {name: list(self._training(name)) for name in encoders}
        self.frozen = {name: self._freeze(name) for name in encoders}
        self.embedded = {task: dict(self._embeddings(task)) for task in tasks}
        self.fit = FitGraph(pipeline, self.prepared, self.trained, self.embedded)
        self.evaluated = {task: self._evaluate(task) for task in tasks}
        self._untrained: dict[str, Node] = {}  # encoders as they were before fine-tuning
        self._for_audit = {task: self._vectors_for_audit(task) for task in tasks}
        task_nodes = {
            task: TaskNodes(
                self.prepared[task], self.embedded[task], self.evaluated[task], *self._for_audit[task]
            )
            for task in tasks
        }
        self.export = ExportGraph(pipeline, task_nodes, self.trained, self.frozen, self.fit)
        self.refit: Graph | None = None  # of the model that ships, if it is another
        self.plan_refit(pipeline)

    def plan_refit(self, pipeline: Pipeline) -> None:
        """`pipeline` differs from this graph's only in `all_rows`, which the training file may decide."""
        if on_all_rows := pipeline.on_all_rows():
            self.refit = Graph(on_all_rows)

    def groups_of_refit(self) -> Iterator[list[Node]]:
        """The groups that make the model on all rows. The report describes the one that was measured."""
        if self.refit:
            groups = self.refit.groups_before_export()
            yield from (nodes for nodes in groups if nodes[0].step not in ("probe", "audit", "diagnose"))

    def model(self, pinned: Pipeline, warnings: Sequence[Notice]) -> Node:
        return self.export.model(pinned, warnings, shipped=(self.refit or self).export)

    def groups_before_export(self) -> Iterator[list[Node]]:
        """The nodes in groups. A node depends only on nodes of earlier groups."""
        before_fit = chain(
            self.read.values(),
            self.prepared.values(),
            *self.trained.values(),
            self.frozen.values(),
            *(nodes.values() for nodes in self.embedded.values()),
            self._untrained.values(),
            (node for _, node in self._for_audit.values()),
        )
        yield from ([node] for node in dict.fromkeys(before_fit))
        yield from filter(None, self.fit.groups())
        yield from ([node] for node in self.evaluated.values())
        yield from ([node] for node in self.export.checks())

    def sources(self) -> list[Source]:
        """The data files and encoders that the pipeline reads."""
        inputs = (value for node in chain(*self.groups_before_export()) for value in node.inputs.values())
        return list(dict.fromkeys(value for value in inputs if not isinstance(value, Output)))

    def _file(self, path: str) -> FileSource:
        return FileSource(self._pipeline.data_dir / Path(path).expanduser())

    def _prepare(self, name: str) -> Node:
        """The settings hold only the names of the files, so that a project can move and stay cached."""
        task = self._pipeline.tasks[name]
        first, *others = dict.fromkeys(map(self._file, task.train_files))
        files = {"train": first} | {f"train {number}": file for number, file in enumerate(others, 2)}
        changes: dict[str, object] = {"train": first.path.name}
        if others:
            changes["train"] = [file.path.name for file in (first, *others)]
        for role in "valid", "calibrate_on", "corrections":
            if path := getattr(task, role):
                files[role] = self._file(path)
                changes[role] = files[role].path.name
        # These are for later steps only.
        changes |= {"encoders": [], "heads": [], "calibrate": True, "augment": None}
        changes |= {"all_rows": False, "fast": False}
        settings = {
            "task": task.model_copy(update=changes),
            "split_seed": self._pipeline.split_seed,
            "folds": self._pipeline.folds_of(name),
        }
        return Node("prepare", name, settings, files)

    def _augment(self, name: str) -> Node:
        task = self._pipeline.tasks[name]
        if not task.augment:
            return self.read[name]
        settings = {
            "task": name,
            "augment": task.augment.model_copy(
                update={"model": Path(task.augment.model).name, "revision": ""}
            ),
            "class_weights": task.class_weights,
            "seed": self._pipeline.seed,
        }
        inputs: dict[str, Output | Source] = {
            results.WHOLE_RESULT: self.read[name] / "",
            results.LANGUAGE_MODEL: EncoderSource(task.augment.model, task.augment.revision),
        }
        return Node("augment", f"{name}.augment", settings, inputs)

    def _source(self, name: str) -> EncoderSource:
        encoder = self._pipeline.encoders[name]
        return EncoderSource(encoder.model, encoder.revision)

    def _text_options(self, name: str) -> TextOptions:
        encoder = self._pipeline.encoders[name]
        return TextOptions(encoder.pooling, encoder.max_length, encoder.known_prefix)

    def _training(self, name: str) -> Iterator[Node]:
        """The nodes that train an encoder. Each starts from the weights of the one before."""
        encoder = self._pipeline.encoders[name]
        start: Output | Source = self._source(name)
        if encoder.adapt:
            node = self._adapt(name, encoder.adapt, start)
            start = node / ENCODER
            yield node
        rounds = encoder.finetune.sequence if encoder.finetune else []
        for number, finetune in enumerate(rounds, 1):
            node = self._finetune(name, len(rounds) - number, finetune, start)
            start = node / ENCODER
            yield node

    def _adapt(self, name: str, adapt: Adapt, start: Output | Source) -> Node:
        readers = self._pipeline.readers_of(name)
        tasks = list(dict.fromkeys(adapt.tasks or ([] if adapt.file else readers)))
        measured_tasks = list(dict.fromkeys([*tasks, *readers]))
        settings = {
            "encoder": self._text_options(name),
            "adapt": adapt.model_copy(update={"tasks": tasks, "file": Path(adapt.file).name}),
            "measured_tasks": measured_tasks,
            "seed": self._pipeline.seed,
        }
        inputs: dict[str, Output | Source] = {ENCODER: start}
        if adapt.file:
            inputs[results.UNLABELLED_FILE] = self._file(adapt.file)
        for task in measured_tasks:
            inputs |= within(task, self.prepared[task].outputs(TRAIN.texts, TRAIN.labels, VALID.texts))
        return Node("adapt", name, settings, inputs)

    def _finetune(self, name: str, rounds_after: int, finetune: Finetune, start: Output | Source) -> Node:
        tasks = list(dict.fromkeys(finetune.tasks)) if rounds_after else self._pipeline.learnt_by(name)
        settings = {
            "encoder": self._text_options(name),
            "cross": self._pipeline.encoders[name].cross,
            "finetune": finetune.model_copy(update={"tasks": tasks, "first": None}),
            "seed": self._pipeline.seed,
        }
        inputs: dict[str, Output | Source] = {ENCODER: start}
        for task in tasks:
            inputs |= within(task, self.prepared[task].outputs(TRAIN.texts, TRAIN.labels, OUTPUT_SHAPE))
        return Node("finetune", name + ".first" * rounds_after, settings, inputs)

    def _freeze(self, name: str) -> Node:
        source = self.trained[name][-1] / ENCODER if self.trained[name] else self._source(name)
        return self._freeze_node(name, name, source)

    def _freeze_node(self, node_name: str, encoder: str, source: Output | Source) -> Node:
        settings = {
            "encoder": self._text_options(encoder),
            "precision": self._pipeline.encoders[encoder].precision,
        }
        return Node("freeze", node_name, settings, {ENCODER: source})

    def _embeddings(self, task: str) -> Iterator[tuple[str, Node]]:
        """The head that was trained with an encoder is weighted on the tuning rows, and needs no others."""
        read_by_heads = encoders_of(blocks_of(self._pipeline, task))
        for encoder in self._pipeline.encoders_of(task):
            splits = []
            if encoder in read_by_heads:
                splits.append(TRAIN)
                if "prototypes" in self._pipeline.heads_of(task):
                    splits.append(UNLABELLED)
            if encoder in self._pipeline.trained_on(task):
                splits.append(TUNING)
            if splits:
                yield (
                    encoder,
                    self._embed(
                        task, encoder, [*splits, VALID, *threshold_splits(self._pipeline.tasks[task])]
                    ),
                )

    def _embed(self, task: str, name: str, splits: Sequence[SplitFiles]) -> Node:
        encoder = self._pipeline.encoders[name]
        title = Path(encoder.model).name
        is_joint = encoder.cross and bool(self._pipeline.tasks[task].pair)
        windows = 1 if is_joint else encoder.windows
        if self.trained[name]:
            title += ", trained"
            if windows == "auto":  # training reads one window, so its head has met no other kind of vector
                windows = 1
        middle = middle_of(name) in blocks_of(self._pipeline, task)
        return self._embed_node(task, self.frozen[name], splits, title, is_joint, windows, middle)

    def _embed_node(
        self,
        task: str,
        frozen: Node,
        splits: Sequence[SplitFiles],
        title: str,
        is_joint: bool,
        windows: int | str,
        middle: bool,
    ) -> Node:
        settings = {"task": task, "title": title, "is_joint": is_joint, "windows": windows, "middle": middle}
        inputs = self.prepared[task].outputs(*(split.texts for split in splits))
        if TRAIN in splits:  # only the fitted heads read extra columns
            inputs |= self.prepared[task].outputs(*(split.extra_texts for split in splits))
        return Node(
            "embed", f"{task}.{frozen.name}", settings, inputs | frozen.outputs(ENCODER, ENCODER_SPEC)
        )

    def _vectors_for_audit(self, task: str) -> tuple[str, Node]:
        """An encoder that has not learnt the task's labels, and the node of its vectors."""
        for name in encoders_of(blocks_of(self._pipeline, task)):
            if not self._pipeline.has_learnt(name, task):
                return name, self.embedded[task][name]
        name = self._pipeline.read_by_heads(task)[0]
        if name not in self._untrained:
            self._untrained[name] = self._freeze_node(f"{name}.untrained", name, self._source(name))
        title = Path(self._pipeline.encoders[name].model).name
        return name, self._embed_node(task, self._untrained[name], [TRAIN, VALID], title, False, 1, False)

    def _evaluate(self, task: str) -> Node:
        inputs: Outputs = self.prepared[task].outputs(
            results.SUMMARY,
            results.VALID_GOAL,
            results.CLUSTERS,
            results.MEASURABLE_ROWS,
            VALID.labels,
            VALID.texts,
            VALID.extras,
        )
        inputs |= self.fit.combined[task].outputs(results.RARE_OUTPUTS) | self.fit.model_files(task)
        for encoder, embedded in self.embedded[task].items():
            inputs |= within(encoder, embedded.outputs(*VALID.embeddings))
        return Node("evaluate", task, {}, inputs)
