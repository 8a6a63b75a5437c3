"""The nodes of the fit stage: which head reads which blocks, and how the heads become one model."""

from collections.abc import Iterator, Mapping, Sequence

from embedpipe.config.settings import Pipeline
from embedpipe.features import blocks
from embedpipe.pipeline.nodes import Node, Output

_TREES, _FEEDERS = ("boosting", "forest"), ("linear", "mlp")


def blocks_of(pipeline: Pipeline, task: str) -> list[str]:
    """All that the fitted heads of a task may read."""
    is_pair, features = bool(pipeline.tasks[task].pair), pipeline.features
    pair = blocks.EVERY_PAIR_FEATURE if features.pair == "auto" else features.pair
    names = [
        f"{encoder}.{feature}"
        for encoder in pipeline.read_by_heads(task)
        for feature in blocks.feature_names(is_pair, pipeline.encoders[encoder].cross, pair)
    ]
    if "lexical" in (pair if is_pair else features.text):
        names += blocks.lexical_blocks(is_pair, is_ordered="concat" in pair)
    return names + [blocks.EXTRAS] * bool(pipeline.tasks[task].extra)


class FitGraph:
    def __init__(
        self,
        pipeline: Pipeline,
        prepared: Mapping[str, Node],
        trained: Mapping[str, Sequence[Node]],
        embedded: Mapping[str, Mapping[str, Node]],
    ) -> None:
        self._pipeline, self._prepared, self._trained, self._embedded = pipeline, prepared, trained, embedded
        self._blocks = {task: blocks_of(pipeline, task) for task in pipeline.tasks}
        self.lexical = dict(self._lexical())
        self._symmetry = dict(self._symmetries())
        self.networks = self._mlps()
        self._first: list[Node] = []
        self._fed: list[Node] = []
        self.heads = {task: self._heads(task) for task in pipeline.tasks}
        self.combined = {task: self._combine(task) for task in pipeline.tasks}

    def groups(self) -> Iterator[list[Node]]:
        yield from ([node] for node in (*self.lexical.values(), *self._symmetry.values()))
        yield self._first
        yield from ([node] for node in dict.fromkeys(self.networks.values()))
        yield self._fed
        yield from ([node] for node in self.combined.values())

    def fitted(self, task: str) -> dict[str, Output]:
        """What predicting needs, besides vectors and the blend."""
        heads = {f"heads/{name}": head for name, head in self.heads[task].items()}
        lexical = self.lexical.get(task)
        return heads | ({"lexicon": lexical / "lexicon.safetensors"} if lexical else {})

    def _lexical(self) -> Iterator[tuple[str, Node]]:
        for task, prepared in self._prepared.items():
            if set(self._blocks[task]) & set(blocks.LEXICAL):
                inputs = {"texts": prepared / "train-texts.parquet", "target": prepared / "target.json"}
                yield task, Node("lexical", f"{task}.lexical", {}, inputs)

    def _symmetries(self) -> Iterator[tuple[str, Node]]:
        for task, settings in self._pipeline.tasks.items():
            if settings.pair and self._pipeline.features.pair == "auto":
                yield task, Node("symmetry", f"{task}.symmetry", {"task": task}, self._rows(task))

    def _rows(self, task: str) -> dict[str, Output]:
        prepared = self._prepared[task]
        inputs = {"labels": prepared / "train-labels.safetensors", "target": prepared / "target.json"}
        for encoder in blocks.encoders_of(self._blocks[task]):
            inputs[f"vectors/{encoder}"] = self._embedded[task][encoder] / "train.npy"
        if task in self.lexical:
            inputs["blocks/lexical"] = self.lexical[task] / "train-blocks.safetensors"
        if blocks.EXTRAS in self._blocks[task]:
            inputs["blocks/extra"] = prepared / "train-blocks.safetensors"
        return inputs

    def problem(self, task: str) -> dict[str, Output]:
        symmetry = {"symmetry": self._symmetry[task] / "symmetry.json"} if task in self._symmetry else {}
        return self._rows(task) | symmetry | {"folds": self._prepared[task] / "folds.npy"}

    def _dense(self, task: str) -> list[str]:
        return [block for block in self._blocks[task] if block not in blocks.SPARSE]

    def _heads(self, task: str) -> dict[str, Output]:
        wanted, feeders = self._pipeline.heads_of(task), {}
        if "linear" in wanted:
            self._first.append(self._fit(task, "linear", self._blocks[task], {}))
            feeders["linear"] = self._first[-1] / "head"
        if "mlp" in wanted:
            feeders["mlp"] = self.networks[task] / f"heads/{task}"
        trees = {head: self._trees(task, head, feeders) / "head" for head in wanted if head in _TREES}
        encoders = self._pipeline.trained_on(task) if "finetuned" in wanted else []
        finetuned = {
            "finetuned" + f"-{encoder}" * (len(encoders) > 1): self._trained[encoder][-1] / f"heads/{task}"
            for encoder in encoders
        }
        return trees | feeders | finetuned

    def _trees(self, task: str, head: str, feeders: Mapping[str, Output]) -> Node:
        """Trees may read predictions only where every row has one from a head that never saw it."""
        stacking, has_folds = self._pipeline.stacking, self._pipeline.folds_of(task) != "tuning"
        if not (feeders and has_folds and stacking and stacking.trees_read == "predictions"):
            self._first.insert(0, self._fit(task, head, self._dense(task), {}))  # the slowest start first
            return self._first[0]
        read = [*filter(blocks.is_narrow, self._blocks[task]), *map(blocks.predictions_of, feeders)]
        self._fed.append(self._fit(task, head, read, feeders))
        return self._fed[-1]

    def _fit(self, task: str, head: str, read: list[str], feeders: Mapping[str, Output]) -> Node:
        pipeline = self._pipeline
        stand_ins = {"boosting": (*_FEEDERS, "forest"), "forest": _FEEDERS}.get(head, ())
        settings = {
            "head": head,
            head: getattr(pipeline.heads, head).model_dump(),
            "blocks": read,
            "seed": pipeline.seed,
            "may_skip": any(other in stand_ins for other in pipeline.heads_of(task)),
        }
        inputs = self.problem(task) | {f"feeders/{name}": folder for name, folder in feeders.items()}
        return Node("fit", f"{task}.{head}", settings, inputs)

    def _mlps(self) -> dict[str, Node]:
        """Each task's node. A dynamic schedule compares the tasks, so they then share one."""
        if not (mlp := self._pipeline.heads.mlp):
            return {}
        wanted = [task for task in self._pipeline.tasks if "mlp" in self._pipeline.heads_of(task)]
        groups = {f"{task}.mlp": [task] for task in wanted} if mlp.dynamic == "none" else {"mlp": wanted}
        nodes: dict[str, Node] = {}
        for name, tasks in groups.items():
            read = {task: self._dense(task) for task in tasks}
            settings = {"mlp": mlp.model_dump(), "blocks": read, "seed": self._pipeline.seed}
            inputs = {f"{task}/{key}": need for task in tasks for key, need in self.problem(task).items()}
            nodes |= dict.fromkeys(tasks, Node("mlp", name, settings, inputs))
        return nodes

    def _combine(self, task: str) -> Node:
        prepared = self._prepared[task]
        inputs = {"labels": prepared / "train-labels.safetensors", "judged": prepared / "judged.npy"}
        inputs |= {"aim": prepared / "aim.json", "rare": prepared / "rare.npy", "lone": prepared / "lone.npy"}
        inputs |= {f"heads/{name}": head for name, head in self.heads[task].items()}
        for encoder in self._pipeline.trained_on(task):
            inputs[f"vectors/{encoder}"] = self._embedded[task][encoder] / "tuning.npy"
        settings = {"task": task, "stacked": bool(self._pipeline.stacking)}
        settings["calibrate"] = self._pipeline.tasks[task].calibrate
        return Node("combine", f"{task}.ensemble", settings, inputs)
