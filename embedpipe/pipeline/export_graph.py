"""The nodes of the export stage: those that tell how far to trust a task, and the model folder's."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from itertools import chain
from typing import TYPE_CHECKING

from embedpipe import __version__
from embedpipe.config.heads import Linear
from embedpipe.config.pipeline_file import dumps
from embedpipe.config.settings import Pipeline
from embedpipe.features import blocks
from embedpipe.pipeline.fit_graph import blocks_of
from embedpipe.pipeline.nodes import Node, Output
from embedpipe.reporting import Notice

if TYPE_CHECKING:
    from embedpipe.pipeline.graph import Graph

_PAIR_FEATURES = "absdiff", "product", "cosine"


class ExportGraph:
    def __init__(self, pipeline: Pipeline, graph: "Graph") -> None:
        self._pipeline, self._graph = pipeline, graph
        self._probes: list[Node] = []
        self._audits = {task: self._audit(task) for task in pipeline.tasks}
        self._diagnoses = {task: self._diagnose(task) for task in pipeline.tasks}
        self._usual = {task: dict(self._usual_texts(task)) for task in pipeline.tasks}

    def checks(self) -> Iterator[Node]:
        yield from chain(self._probes, self._audits.values(), self._diagnoses.values())
        yield from (node for nodes in self._usual.values() for node in nodes.values())

    def _audit(self, task: str) -> Node:
        """It needs a linear head on frozen vectors and on folds. The model may have that head already."""
        graph, prepared = self._graph, self._graph.prepared[task]
        encoder, frozen = graph.unbiased[task]
        inputs, head = graph.fit.problem(task), graph.fit.heads[task].get("linear")
        if not head or self._pipeline.folds_of(task) == "tuning":
            inputs = {
                key: need for key, need in inputs.items() if not key.startswith(("vectors/", "symmetry"))
            }
            inputs |= {f"vectors/{encoder}": frozen / "train.npy", "folds": prepared / "audit-folds.npy"}
            self._probes.append(self._probe(task, inputs))
            head = self._probes[-1] / "head"
        valid = {key: need.node / "valid.npy" for key, need in inputs.items() if key.startswith("vectors/")}
        inputs = inputs | {f"valid/{key}": need for key, need in (valid | self._valid_rows(task)).items()}
        inputs |= {name: prepared / f"{name}.json" for name in ("aim", "summary", "corrections")}
        inputs |= {"probe": head, "mapped": frozen / "train.npy", "rows": prepared / "train-rows.parquet"}
        settings = {"seed": self._pipeline.seed, "valid_is_split": not self._pipeline.tasks[task].valid}
        return Node("audit", f"{task}.audit", settings, inputs)

    def _probe(self, task: str, inputs: Mapping[str, Output]) -> Node:
        pipeline, (encoder, frozen) = self._pipeline, self._graph.unbiased[task]
        features = blocks.feature_names(
            bool(pipeline.tasks[task].pair), frozen.settings["joint"], _PAIR_FEATURES
        )
        ready = [block for block in blocks_of(pipeline, task) if not blocks.encoders_of([block])]
        read = [*(f"{encoder}.{feature}" for feature in features), *ready]
        settings = {"head": "linear", "linear": Linear().model_dump(), "blocks": read}
        return Node("probe", f"{task}.probe", settings | {"seed": pipeline.seed, "may_skip": False}, inputs)

    def _valid_rows(self, task: str) -> dict[str, Output]:
        prepared = self._graph.prepared[task]
        return {
            "labels": prepared / "valid-labels.safetensors",
            "rows": prepared / "valid-rows.parquet",
            "blocks/extra": prepared / "valid-blocks.safetensors",
            "blocks/lexical": self._graph.evaluated[task] / "lexical.safetensors",
        }

    def _diagnose(self, task: str) -> Node:
        evaluated = self._graph.evaluated[task]
        inputs = {key: need for key, need in evaluated.inputs.items() if key not in ("texts", "lexicon")}
        inputs |= self._valid_rows(task)
        inputs |= {"evaluated": evaluated / "", "rows": self._graph.prepared[task] / "measured-rows.parquet"}
        inputs |= {"record": self._graph.fit.combined[task] / "record.safetensors"}
        return Node("diagnose", f"{task}.diagnosis", {}, inputs)

    def _usual_texts(self, task: str) -> Iterator[tuple[str, Node]]:
        """Rows that an encoder trained on lie closer together than new ones will, so tuning rows stand in."""
        for name, embedded in self._graph.embedded[task].items():
            rows = "tuning" if name in self._pipeline.trained_on(task) else "train"
            inputs = {
                "vectors": embedded / f"{rows}.npy",
                "rows": self._graph.prepared[task] / f"{rows}-distinct.npy",
            }
            yield name, Node("usual", f"{task}.{name}.usual", {}, inputs)

    def model(self, pinned: Pipeline, warnings: Sequence[Notice]) -> Node:
        """It is made last, as it holds the warnings, and the commits to which Hub names were pinned."""
        graph, inputs = self._graph, dict[str, Output]()
        for name, node in graph.frozen.items():
            inputs |= {f"encoders/{name}": node / "encoder", f"specs/{name}": node / "spec.json"}
        for node in chain(*graph.trained.values(), graph.fit.networks.values()):
            inputs[f"training/{node.stage}.{node.name}"] = node / "training"
        for task in pinned.tasks:
            inputs |= {f"tasks/{task}/{key}": need for key, need in self._of_task(task).items()}
        settings = {"pipeline": dumps(pinned), "embedpipe": __version__}
        return Node("export", "model", settings | {"warnings": list(map(asdict, warnings))}, inputs)

    def _of_task(self, task: str) -> dict[str, Output]:
        graph = self._graph
        prepared, combined = graph.prepared[task], graph.fit.combined[task]
        return graph.fit.fitted(task) | {
            **{name: prepared / f"{name}.json" for name in ("labels", "extras", "aim", "corrections")},
            **{name: self._audits[task] / f"{name}.json" for name in ("audit", "suspects")},
            "results": graph.evaluated[task] / "results.json",
            "diagnosis": self._diagnoses[task] / "diagnosis.json",
            "blend": combined / "blend.json",
            "record": combined / "record.safetensors",
            "seen": prepared / "seen.safetensors",
            "examples": prepared / "train-rows.parquet",
            **({"written": prepared / "model-written.csv"} if prepared.step == "augment" else {}),
            **{f"usual/{name}": node / "usual" for name, node in self._usual[task].items()},
            **{f"windows/{name}": node / "windows.json" for name, node in graph.embedded[task].items()},
        }
