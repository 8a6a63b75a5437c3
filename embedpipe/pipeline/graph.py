"""A pipeline as a graph. A node is one stage for one task, encoder or head."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from embedpipe import __version__
from embedpipe.config.pipeline_file import dumps
from embedpipe.config.settings import Pipeline
from embedpipe.pipeline.sources import EncoderSource, FileSource, Source

STAGES = ("prepare", "finetune", "embed", "fit", "evaluate", "export")

# Each step is a module in `stages`. Raise its version when the same inputs would give other outputs.
_STEPS = {
    "prepare": ("prepare", 1),
    "finetune": ("finetune", 1),
    "freeze": ("embed", 1),
    "embed": ("embed", 1),
    "fit": ("fit", 1),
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
        heads = pipeline.heads.model_dump(exclude_none=True)
        self.prepared = {task: self._prepare(task) for task in pipeline.tasks}
        self.tuned = {name: self._finetune(name) for name in encoders if pipeline.encoders[name].finetune}
        self.frozen = {name: self._freeze(name) for name in encoders}
        self.embedded = {
            task: {name: self._embed(task, name) for name in pipeline.encoders_of(task)}
            for task in pipeline.tasks
        }
        self.fitted = {
            task: {head: self._fit(task, head, heads) for head in heads} for task in pipeline.tasks
        }
        self.evaluated = {task: self._evaluate(task) for task in pipeline.tasks}

    def nodes_before_export(self) -> Iterator[Node]:
        for nodes in self.prepared, self.tuned, self.frozen, *self.embedded.values(), *self.fitted.values():
            yield from nodes.values()
        yield from self.evaluated.values()

    def _prepare(self, name: str) -> Node:
        task = self._pipeline.tasks[name]
        paths = {"train": task.train} | ({"valid": task.valid} if task.valid else {})
        files = {
            role: FileSource(self._pipeline.data_dir / Path(path).expanduser())
            for role, path in paths.items()
        }
        settings = task.model_dump(exclude={"encoders"}) | {
            role: file.path.name for role, file in files.items()
        }
        return Node("prepare", name, {"task": settings, "split_seed": self._pipeline.split_seed}, files)

    def _source(self, name: str) -> EncoderSource:
        encoder = self._pipeline.encoders[name]
        return EncoderSource(encoder.model, encoder.revision)

    def _finetune(self, name: str) -> Node:
        encoder = self._pipeline.encoders[name]
        assert encoder.finetune
        tasks = list(dict.fromkeys(encoder.finetune.tasks or self._pipeline.readers_of(name)))
        settings = {
            "encoder": encoder.model_dump(include=_VECTOR_SETTINGS),
            "finetune": encoder.finetune.model_dump() | {"tasks": tasks},
            "seed": self._pipeline.seed,
        }
        inputs = {
            f"{task}/{file}": self.prepared[task] / file
            for task in tasks
            for file in ("train-texts.parquet", "train-labels.parquet", "target.json")
        }
        return Node("finetune", name, settings, {"encoder": self._source(name), **inputs})

    def _freeze(self, name: str) -> Node:
        settings = self._pipeline.encoders[name].model_dump(include=_VECTOR_SETTINGS | {"precision"})
        source = self.tuned[name] / "encoder" if name in self.tuned else self._source(name)
        return Node("freeze", name, settings, {"encoder": source})

    def _embed(self, task: str, encoder: str) -> Node:
        inputs = {rows: self.prepared[task] / f"{rows}-texts.parquet" for rows in ("train", "valid")}
        inputs |= {"encoder": self.frozen[encoder] / "encoder", "spec": self.frozen[encoder] / "spec.json"}
        label = (
            f"{Path(self._pipeline.encoders[encoder].model).name}{', fine-tuned' * (encoder in self.tuned)}"
        )
        return Node("embed", f"{task}.{encoder}", {"task": task, "encoder": label}, inputs)

    def _rows(self, task: str, rows: str) -> dict[str, Output]:
        vectors = {f"vectors/{name}": node / f"{rows}.npy" for name, node in self.embedded[task].items()}
        prepared = self.prepared[task]
        return {"labels": prepared / f"{rows}-labels.parquet", "target": prepared / "target.json", **vectors}

    def _fit(self, task: str, head: str, heads: Mapping[str, Any]) -> Node:
        settings = {
            "head": head,
            head: heads[head],
            "encoders": self._pipeline.encoders_of(task),
            "pair_features": self._pipeline.features.pair if self._pipeline.tasks[task].pair else [],
            "seed": self._pipeline.seed,
        }
        if head == "boosting":
            settings["may_skip"] = len(heads) > 1
        return Node("fit", f"{task}.{head}", settings, self._rows(task, "train"))

    def _evaluate(self, task: str) -> Node:
        heads = {f"heads/{head}": node / "head" for head, node in self.fitted[task].items()}
        summary = self.prepared[task] / "summary.json"
        return Node("evaluate", task, {}, {"summary": summary, **self._rows(task, "valid"), **heads})

    def export(self, pinned: Pipeline) -> Node:
        """It is made last, as its settings hold the commits to which Hub names were pinned on the way."""
        inputs: dict[str, Output] = {}
        for name, node in self.frozen.items():
            inputs |= {f"encoders/{name}": node / "encoder", f"specs/{name}": node / "spec.json"}
        inputs |= {f"training/{name}": node / "training.json" for name, node in self.tuned.items()}
        for task, node in self.evaluated.items():
            inputs[f"results/{task}"] = node / "results.json"
            inputs |= {f"heads/{task}/{head}": fit / "head" for head, fit in self.fitted[task].items()}
        return Node("export", "model", {"pipeline": dumps(pinned), "embedpipe": __version__}, inputs)
