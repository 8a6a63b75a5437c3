"""A pipeline as a graph. A node is one stage for one task, encoder or head."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain
from pathlib import Path
from typing import Any

from embedpipe import __version__
from embedpipe.config.pipeline_file import dumps
from embedpipe.config.settings import Adapt, Finetune, Pipeline
from embedpipe.features import feature_names
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source

STAGES = ("prepare", "adapt", "finetune", "embed", "fit", "evaluate", "export")

# Each step is a module in `stages`. Raise its version when the same inputs would give other outputs.
_STEPS = {
    "prepare": ("prepare", 1),
    "adapt": ("adapt", 1),
    "finetune": ("finetune", 1),
    "freeze": ("embed", 1),
    "embed": ("embed", 1),
    "fit": ("fit", 1),
    "mlp": ("fit", 1),
    "evaluate": ("evaluate", 1),
    "export": ("export", 1),
}
_VECTOR_SETTINGS = {"pooling", "max_length", "prefix"}


@dataclass(frozen=True, eq=False)
class Output:
    """A file or folder that a node writes."""

    node: "Node"
    path: str


@dataclass(frozen=True, eq=False)
class Node:
    step: str
    name: str
    settings: Mapping[str, Any]  # all that the step may read, besides its inputs
    inputs: Mapping[str, Output | Source]

    @property
    def stage(self) -> str:
        return _STEPS[self.step][0]

    @property
    def version(self) -> int:
        return _STEPS[self.step][1]

    def __truediv__(self, path: str) -> Output:
        return Output(self, path)


class Graph:
    """The nodes of a pipeline. What a node is not handed here cannot affect it: no head sees a valid row."""

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        encoders = [name for name in pipeline.encoders if pipeline.readers_of(name)]
        self.prepared = {task: self._prepare(task) for task in pipeline.tasks}
        self.trained = {name: list(self._training(name)) for name in encoders}
        self.frozen = {name: self._freeze(name) for name in encoders}
        self.embedded = {
            task: {name: self._embed(task, name) for name in pipeline.encoders_of(task)}
            for task in pipeline.tasks
        }
        self._networks = self._mlps()
        self.heads = {task: dict(self._heads(task)) for task in pipeline.tasks}
        self.evaluated = {task: self._evaluate(task) for task in pipeline.tasks}

    def nodes_before_export(self) -> Iterator[Node]:
        """Each comes after those that it needs."""
        heads = [head.node for heads in self.heads.values() for head in heads.values()]
        yield from self.prepared.values()
        yield from chain(*self.trained.values(), self.frozen.values())
        yield from (node for nodes in self.embedded.values() for node in nodes.values())
        yield from (node for node in heads if node.step == "fit")
        yield from dict.fromkeys(self._networks.values())
        yield from self.evaluated.values()

    def sources(self) -> list[Source]:
        needs = (need for node in self.nodes_before_export() for need in node.inputs.values())
        return list(dict.fromkeys(need for need in needs if not isinstance(need, Output)))

    def _file(self, path: str) -> FileSource:
        return FileSource(self._pipeline.data_dir / Path(path).expanduser())

    def _prepare(self, name: str) -> Node:
        task = self._pipeline.tasks[name]
        paths = {"train": task.train} | ({"valid": task.valid} if task.valid else {})
        files = {role: self._file(path) for role, path in paths.items()}
        settings = task.model_dump(exclude={"encoders", "heads"}) | {
            role: file.path.name for role, file in files.items()
        }
        return Node("prepare", name, {"task": settings, "split_seed": self._pipeline.split_seed}, files)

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
            "encoder": self._pipeline.encoders[name].model_dump(include=_VECTOR_SETTINGS),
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
            "encoder": encoder.model_dump(include=_VECTOR_SETTINGS),
            "cross": encoder.cross,
            "finetune": finetune.model_dump(exclude={"first"}) | {"tasks": tasks},
            "seed": self._pipeline.seed,
        }
        inputs = {"encoder": start, **self._training_rows(tasks)}
        return Node("finetune", name + ".first" * rounds_after, settings, inputs)

    def _training_rows(self, tasks: list[str], *more: str) -> dict[str, Output]:
        files = "train-texts.parquet", "train-labels.parquet", "target.json", *more
        return {f"{task}/{file}": self.prepared[task] / file for task in tasks for file in files}

    def _freeze(self, name: str) -> Node:
        settings = self._pipeline.encoders[name].model_dump(include=_VECTOR_SETTINGS | {"precision"})
        source = self.trained[name][-1] / "encoder" if self.trained[name] else self._source(name)
        return Node("freeze", name, settings, {"encoder": source})

    def _embed(self, task: str, encoder: str) -> Node:
        inputs = {rows: self.prepared[task] / f"{rows}-texts.parquet" for rows in ("train", "valid")}
        inputs |= {"encoder": self.frozen[encoder] / "encoder", "spec": self.frozen[encoder] / "spec.json"}
        label = Path(self._pipeline.encoders[encoder].model).name + ", trained" * bool(self.trained[encoder])
        settings = {"task": task, "encoder": label, "joint": f"{encoder}.joint" in self._blocks(task)}
        return Node("embed", f"{task}.{encoder}", settings, inputs)

    def _blocks(self, task: str) -> list[str]:
        pipeline, is_pair = self._pipeline, bool(self._pipeline.tasks[task].pair)
        return [
            f"{encoder}.{feature}"
            for encoder in pipeline.encoders_of(task)
            for feature in feature_names(is_pair, pipeline.encoders[encoder].cross, pipeline.features.pair)
        ]

    def _rows(self, task: str, rows: str) -> dict[str, Output]:
        vectors = {f"vectors/{name}": node / f"{rows}.npy" for name, node in self.embedded[task].items()}
        prepared = self.prepared[task]
        return {"labels": prepared / f"{rows}-labels.parquet", "target": prepared / "target.json", **vectors}

    def _heads(self, task: str) -> Iterator[tuple[str, Output]]:
        for head in self._pipeline.heads_of(task):
            if head == "finetuned":
                encoders = self._pipeline.trained_on(task)
                for encoder in encoders:
                    name = head if len(encoders) == 1 else f"{head}-{encoder}"
                    yield name, self.trained[encoder][-1] / f"heads/{task}"
            elif head == "mlp":
                yield head, self._networks[task] / f"heads/{task}"
            else:
                yield head, self._fit(task, head) / "head"

    def _fit(self, task: str, head: str) -> Node:
        keys = getattr(self._pipeline.heads, head).model_dump()
        settings = {"head": head, head: keys, "blocks": self._blocks(task), "seed": self._pipeline.seed}
        if head == "boosting":
            settings["may_skip"] = bool(set(self._pipeline.heads_of(task)) - {head, "finetuned"})
        return Node("fit", f"{task}.{head}", settings, self._rows(task, "train"))

    def _mlps(self) -> dict[str, Node]:
        """Each task's node. A dynamic schedule compares the tasks, so they then share one."""
        if not (mlp := self._pipeline.heads.mlp):
            return {}
        wanted = [task for task in self._pipeline.tasks if "mlp" in self._pipeline.heads_of(task)]
        groups = {f"{task}.mlp": [task] for task in wanted} if mlp.dynamic == "none" else {"mlp": wanted}
        nodes: dict[str, Node] = {}
        for name, tasks in groups.items():
            blocks = {task: self._blocks(task) for task in tasks}
            settings = {"mlp": mlp.model_dump(), "blocks": blocks, "seed": self._pipeline.seed}
            inputs = {
                f"{task}/{key}": need for task in tasks for key, need in self._rows(task, "train").items()
            }
            nodes |= dict.fromkeys(tasks, Node("mlp", name, settings, inputs))
        return nodes

    def _evaluate(self, task: str) -> Node:
        heads = {f"heads/{name}": head for name, head in self.heads[task].items()}
        summary = self.prepared[task] / "summary.json"
        return Node("evaluate", task, {}, {"summary": summary, **self._rows(task, "valid"), **heads})

    def export(self, pinned: Pipeline) -> Node:
        """It is made last, as its settings hold the commits to which Hub names were pinned on the way."""
        inputs: dict[str, Output] = {}
        for name, node in self.frozen.items():
            inputs |= {f"encoders/{name}": node / "encoder", f"specs/{name}": node / "spec.json"}
        for node in chain(*self.trained.values(), self._networks.values()):
            inputs[f"training/{node.stage}.{node.name}"] = node / "training"
        for task, node in self.evaluated.items():
            inputs[f"results/{task}"] = node / "results.json"
            inputs |= {f"heads/{task}/{name}": head for name, head in self.heads[task].items()}
        return Node("export", "model", {"pipeline": dumps(pinned), "embedpipe": __version__}, inputs)
