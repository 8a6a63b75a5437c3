"""A pipeline as a graph of nodes."""

from collections.abc import Iterator
from itertools import chain
from pathlib import Path
from typing import Any

from embedpipe.config.settings import Pipeline
from embedpipe.config.training import Adapt, Finetune
from embedpipe.features.blocks import encoders_of
from embedpipe.pipeline.export_graph import ExportGraph
from embedpipe.pipeline.fit_graph import FitGraph, blocks_of
from embedpipe.pipeline.nodes import Node, Output
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source


class Graph:
    """The nodes of a pipeline. What a node is not handed here cannot affect it: no head sees a valid row."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        encoders = [name for name in pipeline.encoders if pipeline.readers_of(name)]
        self.read = {task: self._prepare(task) for task in pipeline.tasks}
        self.prepared = {task: self._augment(task) for task in pipeline.tasks}
        self.trained = {name: list(self._training(name)) for name in encoders}
        self.frozen = {name: self._freeze(name) for name in encoders}
        self.embedded = {task: dict(self._embeddings(task)) for task in pipeline.tasks}
        self.fit = FitGraph(pipeline, self.prepared, self.trained, self.embedded)
        self.evaluated = {task: self._evaluate(task) for task in pipeline.tasks}
        self._untrained: dict[str, Node] = {}  # encoders as they were before fine-tuning
        self.unbiased = {task: self._unbiased_vectors(task) for task in pipeline.tasks}
        self.export = ExportGraph(pipeline, self)

    def groups_before_export(self) -> Iterator[list[Node]]:
        """A node needs only those of earlier groups."""
        embedded = (node for nodes in self.embedded.values() for node in nodes.values())
        earlier = chain(self.prepared.values(), *self.trained.values(), self.frozen.values(), embedded)
        unbiased = chain(self._untrained.values(), (node for _, node in self.unbiased.values()))
        yield from ([node] for node in dict.fromkeys(chain(self.read.values(), earlier, unbiased)))
        yield from filter(None, self.fit.groups())
        yield from ([node] for node in self.evaluated.values())
        yield from ([node] for node in self.export.checks())

    def sources(self) -> list[Source]:
        needs = (need for node in chain(*self.groups_before_export()) for need in node.inputs.values())
        return list(dict.fromkeys(need for need in needs if not isinstance(need, Output)))

    def _file(self, path: str) -> FileSource:
        return FileSource(self._pipeline.data_dir / Path(path).expanduser())

    def _prepare(self, name: str) -> Node:
        task = self._pipeline.tasks[name]
        first, *others = dict.fromkeys(map(self._file, task.train_files))
        files = {"train": first} | {f"train {number}": file for number, file in enumerate(others, 2)}
        paths = {"valid": task.valid, "corrections": task.corrections}
        files |= {role: self._file(path) for role, path in paths.items() if path}
        settings = task.model_dump(exclude={"encoders", "heads", "calibrate", "augment"})
        settings |= {role: files[role].path.name for role in paths if role in files}
        settings["train"] = [file.path.name for file in (first, *others)] if others else first.path.name
        splits = {"split_seed": self._pipeline.split_seed, "folds": self._pipeline.folds_of(name)}
        return Node("prepare", name, {"task": settings, **splits}, files)

    def _augment(self, task: str) -> Node:
        if not (augment := self._pipeline.tasks[task].augment):
            return self.read[task]
        settings = {"task": task, "writer": Path(augment.model).name, "seed": self._pipeline.seed}
        inputs: dict[str, Output | Source] = {
            "prepared": self.read[task] / "",
            "model": EncoderSource(augment.model, augment.revision),
        }
        settings["class_weights"] = self._pipeline.tasks[task].class_weights
        keys = augment.model_dump(exclude={"model", "revision"})
        return Node("augment", f"{task}.augment", settings | {"augment": keys}, inputs)

    def _source(self, name: str) -> EncoderSource:
        encoder = self._pipeline.encoders[name]
        return EncoderSource(encoder.model, encoder.revision)

    def _training(self, name: str) -> Iterator[Node]:
        """The nodes that train an encoder. Each starts from the weights of the one before."""
        encoder = self._pipeline.encoders[name]
        start: Output | Source = self._source(name)
        if encoder.adapt:
            yield (node := self._adapt(name, encoder.adapt, start))
            start = node / "encoder"
        rounds = encoder.finetune.sequence if encoder.finetune else []
        for number, finetune in enumerate(rounds, 1):
            yield (node := self._finetune(name, len(rounds) - number, finetune, start))
            start = node / "encoder"

    def _adapt(self, name: str, adapt: Adapt, start: Output | Source) -> Node:
        readers = self._pipeline.readers_of(name)
        tasks = list(dict.fromkeys(adapt.tasks or ([] if adapt.file else readers)))
        measured = list(dict.fromkeys([*tasks, *readers]))  # their held-out texts are kept from it
        settings = {
            "encoder": self._reading(name),
            "adapt": adapt.model_dump() | {"tasks": tasks, "file": Path(adapt.file).name},
            "measured": measured,
            "seed": self._pipeline.seed,
        }
        file = {"file": self._file(adapt.file)} if adapt.file else {}
        rows = self._training_rows(measured, "valid-texts.parquet")
        return Node("adapt", name, settings, {"encoder": start, **file, **rows})

    def _finetune(self, name: str, rounds_after: int, finetune: Finetune, start: Output | Source) -> Node:
        encoder = self._pipeline.encoders[name]
        tasks = list(dict.fromkeys(finetune.tasks)) if rounds_after else self._pipeline.learnt_by(name)
        settings = {
            "encoder": self._reading(name),
            "cross": encoder.cross,
            "finetune": finetune.model_dump(exclude={"first"}) | {"tasks": tasks},
            "seed": self._pipeline.seed,
        }
        inputs = {"encoder": start, **self._training_rows(tasks)}
        return Node("finetune", name + ".first" * rounds_after, settings, inputs)

    def _training_rows(self, tasks: list[str], *more: str) -> dict[str, Output]:
        files = "train-texts.parquet", "train-labels.safetensors", "target.json", *more
        return {f"{task}/{file}": self.prepared[task] / file for task in tasks for file in files}

    def _reading(self, name: str) -> dict[str, Any]:
        encoder = self._pipeline.encoders[name]
        return {"pooling": encoder.pooling, "max_length": encoder.max_length, "prefix": encoder.known_prefix}

    def _freeze(self, name: str) -> Node:
        source = self.trained[name][-1] / "encoder" if self.trained[name] else self._source(name)
        return Node("freeze", name, self._freezing(name), {"encoder": source})

    def _freezing(self, name: str) -> dict[str, Any]:
        return self._reading(name) | {"precision": self._pipeline.encoders[name].precision}

    def _embeddings(self, task: str) -> Iterator[tuple[str, Node]]:
        """The head that trained with an encoder is weighed on the tuning rows, and needs no others."""
        read, trained = encoders_of(blocks_of(self._pipeline, task)), self._pipeline.trained_on(task)
        for encoder in self._pipeline.encoders_of(task):
            if rows := ["train"] * (encoder in read) + ["tuning"] * (encoder in trained):
                yield encoder, self._embed(task, encoder, [*rows, "valid"])

    def _embed(self, task: str, name: str, rows: list[str]) -> Node:
        encoder, is_trained = self._pipeline.encoders[name], bool(self.trained[name])
        is_joint = encoder.cross and bool(self._pipeline.tasks[task].pair)
        settings = {
            "encoder": Path(encoder.model).name + ", trained" * is_trained,
            "joint": is_joint,
            # Training reads one window, so a trained head has met no other kind of vector.
            "windows": 1 if is_joint or (is_trained and encoder.windows == "auto") else encoder.windows,
        }
        return self._embedding(task, self.frozen[name], rows, settings)

    def _embedding(self, task: str, frozen: Node, rows: list[str], settings: dict[str, Any]) -> Node:
        inputs = {f"texts/{some}": self.prepared[task] / f"{some}-texts.parquet" for some in rows}
        inputs |= {"encoder": frozen / "encoder", "spec": frozen / "spec.json"}
        return Node("embed", f"{task}.{frozen.name}", {"task": task, **settings}, inputs)

    def _unbiased_vectors(self, task: str) -> tuple[str, Node]:
        """An encoder that has not learnt the task's labels, and the node of its vectors."""
        for name in encoders_of(blocks_of(self._pipeline, task)):
            if not self._pipeline.has_learnt(name, task):
                return name, self.embedded[task][name]
        name = self._pipeline.read_by_heads(task)[0]
        untrained = Node("freeze", f"{name}.untrained", self._freezing(name), {"encoder": self._source(name)})
        settings = {"encoder": Path(self._pipeline.encoders[name].model).name, "joint": False, "windows": 1}
        return name, self._embedding(
            task, self._untrained.setdefault(name, untrained), ["train", "valid"], settings
        )

    def _evaluate(self, task: str) -> Node:
        prepared = self.prepared[task]
        inputs = {
            "summary": prepared / "summary.json",
            "aim": prepared / "aim.json",
            "labels": prepared / "valid-labels.safetensors",
            "texts": prepared / "valid-texts.parquet",
            "blocks/extra": prepared / "valid-blocks.safetensors",
            "blend": self.fit.combined[task] / "blend.json",
            "out_of_fold": self.fit.combined[task] / "out-of-fold.safetensors",
            "clusters": prepared / "clusters.npy",
            **{f"vectors/{name}": node / "valid.npy" for name, node in self.embedded[task].items()},
        }
        return Node("evaluate", task, {}, inputs | self.fit.fitted(task))
