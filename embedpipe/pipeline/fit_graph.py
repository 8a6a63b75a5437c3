"""The nodes of the fit stage: which head reads which blocks, and how the heads become one model."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

from embedpipe.config.heads import Linear
from embedpipe.config.section import Section
from embedpipe.config.settings import Pipeline
from embedpipe.features import blocks
from embedpipe.pipeline import results
from embedpipe.pipeline.nodes import Node, Output, Outputs, within
from embedpipe.pipeline.results import FOLDS, HEAD, LEXICON, OUTPUT_SHAPE, TRAIN, TUNING, UNLABELLED


@dataclass(frozen=True)
class _Role:
    """The part that a head plays. By default, its module in `heads` fits it on the dense feature blocks."""

    step: Literal["fit", "mlp", "self_train", "finetune"] = "fit"  # the step that makes it
    reads_ngrams: bool = False
    is_base: bool = False  # stacked heads read its out-of-fold predictions, and it is preferred in a tie
    is_preferred: bool = False  # even over the base heads
    is_stacked: bool = False  # it reads the base heads' predictions in place of the vectors
    # Where it would be slow or useless it is left out, but only if the task has one of these heads.
    replaced_by: tuple[str, ...] = ()


_AUDIT_HEAD = "linear"
_HEADS = {
    "boosting": _Role(is_stacked=True, replaced_by=("linear", "mlp", "forest")),
    "forest": _Role(is_stacked=True, replaced_by=("linear", "mlp")),
    "linear": _Role(reads_ngrams=True, is_base=True),
    "mlp": _Role(step="mlp", is_base=True, replaced_by=("linear",)),
    "prototypes": _Role(step="self_train", is_preferred=True),
    "finetuned": _Role(step="finetune"),
}
_AUDIT_PAIR_FEATURES = "absdiff", "product", "cosine"


def blocks_of(pipeline: Pipeline, task: str) -> list[str]:
    """Every feature block that the fitted heads of a task may read."""
    if not pipeline.tasks[task].label_columns:
        return [f"{pipeline.read_by_heads(task)[0]}.vector"]
    is_pair = bool(pipeline.tasks[task].pair)
    features = pipeline.features
    pair_features = blocks.EVERY_PAIR_FEATURE if features.pair == "auto" else features.pair
    names = [
        f"{encoder}.{feature}"
        for encoder in pipeline.read_by_heads(task)
        for feature in blocks.feature_names(is_pair, pipeline.encoders[encoder].cross, pair_features)
    ]
    if "middle" in features.text:  # between the separate vectors of a pair, it showed no gain
        encoders = pipeline.read_by_heads(task)
        names += [blocks.middle_of(name) for name in encoders if not is_pair or pipeline.encoders[name].cross]
    if "lexical" in (pair_features if is_pair else features.text):
        names += blocks.lexical_blocks(is_pair, is_ordered="concat" in pair_features)
    if pipeline.tasks[task].extra or pipeline.tasks[task].field:
        names += blocks.extra_blocks(pipeline.read_by_heads(task))
    return names


class FitGraph:
    def __init__(
        self,
        pipeline: Pipeline,
        prepared: Mapping[str, Node],
        trained: Mapping[str, Sequence[Node]],
        embedded: Mapping[str, Mapping[str, Node]],
    ) -> None:
        self._pipeline = pipeline
        self._prepared = prepared
        self._trained = trained
        self._embedded = embedded
        self._blocks = {task: blocks_of(pipeline, task) for task in pipeline.tasks}
        self._lexical = dict(self._lexical_nodes())
        self._symmetry = dict(self._symmetry_nodes())
        self.networks = self._mlp_nodes()
        self._self_trained_nodes: list[Node] = []
        self._first_layer: list[Node] = []
        self._second_layer: list[Node] = []  # they read predictions of the first layer and the networks
        self.heads = {task: self._head_outputs(task) for task in pipeline.tasks}
        self.combined = {task: self._combine(task) for task in pipeline.tasks}

    def groups(self) -> Iterator[list[Node]]:
        yield from ([node] for node in (*self._lexical.values(), *self._symmetry.values()))
        yield from ([node] for node in self._self_trained_nodes)
        yield self._first_layer
        yield from ([node] for node in dict.fromkeys(self.networks.values()))
        yield self._second_layer
        yield from ([node] for node in self.combined.values())

    def model_files(self, task: str) -> Outputs:
        """All that predicting needs, besides vectors and extra columns."""
        files = _as_inputs(self.heads[task]) | self.combined[task].outputs(results.BLEND)
        if task in self._lexical:
            files |= self._lexical[task].outputs(LEXICON)
        return files

    def audit_head(self, task: str, encoder: str, vectors: Node) -> tuple[Outputs, Node | None]:
        """A linear head with folds, on an encoder that has not learnt the labels, and its training rows.

        The model may have such a head already. If not, the node that fits one is returned too.
        """
        if _AUDIT_HEAD in self.heads[task] and self._pipeline.folds_of(task) != "tuning":
            return self._problem(task) | {HEAD.name: self.heads[task][_AUDIT_HEAD]}, None
        inputs = self._labels_and_blocks(task) | within(encoder, vectors.outputs(*TRAIN.embeddings))
        inputs[FOLDS.name] = self._prepared[task] / results.AUDIT_FOLDS
        is_pair = bool(self._pipeline.tasks[task].pair)
        features = blocks.feature_names(is_pair, bool(vectors.settings["is_joint"]), _AUDIT_PAIR_FEATURES)
        read = [f"{encoder}.{feature}" for feature in features]
        read += [block for block in self._linear_blocks(task) if not blocks.encoders_of([block])]
        probe = Node("probe", f"{task}.probe", self._fit_settings(_AUDIT_HEAD, Linear(), read), inputs)
        return inputs | probe.outputs(HEAD), probe

    def _lexical_nodes(self) -> Iterator[tuple[str, Node]]:
        for task, prepared in self._prepared.items():
            if set(self._blocks[task]) & set(blocks.LEXICAL):
                yield (
                    task,
                    Node("lexical", f"{task}.lexical", {}, prepared.outputs(TRAIN.texts, OUTPUT_SHAPE)),
                )

    def _symmetry_nodes(self) -> Iterator[tuple[str, Node]]:
        for task, settings in self._pipeline.tasks.items():
            if settings.pair and self._pipeline.features.pair == "auto":
                yield task, Node("symmetry", f"{task}.symmetry", {"task": task}, self._training_rows(task))

    def _labels_and_blocks(self, task: str) -> Outputs:
        inputs = self._prepared[task].outputs(TRAIN.labels, OUTPUT_SHAPE)
        if task in self._lexical:
            inputs |= self._lexical[task].outputs(TRAIN.lexical)
        if blocks.EXTRAS in self._blocks[task]:
            inputs |= self._prepared[task].outputs(TRAIN.extras)
        return inputs

    def _training_rows(self, task: str) -> Outputs:
        inputs = self._labels_and_blocks(task)
        for encoder in blocks.encoders_of(self._blocks[task]):
            inputs |= within(encoder, self._embedded[task][encoder].outputs(*TRAIN.embeddings))
        return inputs

    def _problem(self, task: str) -> Outputs:
        """The inputs from which `load_problem` makes a head's training set."""
        inputs = self._training_rows(task) | self._prepared[task].outputs(FOLDS)
        if task in self._symmetry:
            inputs |= self._symmetry[task].outputs(results.ORDER_MATTERS)
        return inputs

    def _linear_blocks(self, task: str) -> list[str]:
        """A head that reads the sparse categories learns their effects itself."""
        return [block for block in self._blocks[task] if block != blocks.TARGET_ENCODING]

    def _dense_blocks(self, task: str) -> list[str]:
        return [block for block in self._blocks[task] if block not in blocks.SPARSE]

    def _head_outputs(self, task: str) -> Outputs:
        """The folder of each of the task's heads, by its name in the model."""
        names = self._pipeline.heads_of(task)
        base_heads = {name: self._fitted(task, name, {}) for name in names if _HEADS[name].is_base}
        heads: Outputs = {}
        for name in names:
            if _HEADS[name].step == "finetune":
                heads |= self._finetuned(task, name)
            else:
                heads[name] = base_heads.get(name) or self._fitted(task, name, base_heads)
        return heads

    def _self_trained(self, task: str, name: str) -> Output:
        encoder = self._pipeline.read_by_heads(task)[0]
        inputs = self._prepared[task].outputs(TRAIN.labels, OUTPUT_SHAPE, FOLDS, results.SUMMARY)
        inputs |= within(encoder, self._embedded[task][encoder].outputs(TRAIN.vectors, UNLABELLED.vectors))
        node = Node("self_train", f"{task}.{name}", {"encoder": encoder}, inputs)
        self._self_trained_nodes.append(node)
        return node / HEAD

    def _finetuned(self, task: str, name: str) -> Iterator[tuple[str, Output]]:
        encoders = self._pipeline.trained_on(task)
        for encoder in encoders:
            head = self._trained[encoder][-1] / HEAD.within(task)
            yield (f"{name}-{encoder}" if len(encoders) > 1 else name), head

    def _fitted(self, task: str, name: str, base_heads: Outputs) -> Output:
        role = _HEADS[name]
        if role.step == "mlp":
            return self.networks[task] / HEAD.within(task)
        if role.step == "self_train":
            return self._self_trained(task, name)
        inputs = self._problem(task)
        if role.is_stacked and base_heads and self._can_stack(task):
            read = [*filter(blocks.is_narrow, self._blocks[task]), *map(blocks.predictions_of, base_heads)]
            inputs |= _as_inputs(base_heads)
            layer = self._second_layer
        else:
            read = self._linear_blocks(task) if role.reads_ngrams else self._dense_blocks(task)
            layer = self._first_layer
        settings = self._fit_settings(name, getattr(self._pipeline.heads, name), read)
        settings["may_skip"] = self._may_skip(task, name)
        node = Node("fit", f"{task}.{name}", settings, inputs)
        if role.is_stacked and layer is self._first_layer:
            layer.insert(0, node)  # trees on vectors are the slowest, so they start first
        else:
            layer.append(node)
        return node / HEAD

    def _may_skip(self, task: str, name: str) -> bool:
        return any(other in _HEADS[name].replaced_by for other in self._pipeline.heads_of(task))

    def _can_stack(self, task: str) -> bool:
        """Predictions can be features only if every row has one from a head that was fitted without it."""
        stacking = self._pipeline.stacking
        has_folds = self._pipeline.folds_of(task) != "tuning"
        return has_folds and stacking is not None and stacking.trees_read == "predictions"

    def _fit_settings(self, name: str, head: Section, read: list[str]) -> dict[str, object]:
        return {"heads": {name: head}, "blocks": read, "seed": self._pipeline.seed}

    def _mlp_nodes(self) -> dict[str, Node]:
        """Each task's node. A dynamic schedule compares the tasks, so they then share one node."""
        pipeline = self._pipeline
        tasks = [task for task in pipeline.tasks if "mlp" in pipeline.heads_of(task)]
        mlp = pipeline.heads.mlp
        groups = {f"{task}.mlp": [task] for task in tasks} if mlp.dynamic == "none" else {"mlp": tasks}
        nodes: dict[str, Node] = {}
        for name, group in groups.items():
            read = {task: self._dense_blocks(task) for task in group}
            inputs: Outputs = {}
            for task in group:
                inputs |= within(task, self._problem(task))
            may_skip = [task for task in group if self._may_skip(task, "mlp")]
            settings = {"mlp": mlp, "blocks": read, "seed": pipeline.seed, "may_skip": may_skip}
            node = Node("mlp", name, settings, inputs)
            nodes |= dict.fromkeys(group, node)
        return nodes

    def _combine(self, name: str) -> Node:
        task = self._pipeline.tasks[name]
        inputs = self._prepared[name].outputs(TRAIN.labels, results.GOAL, results.HELD_OUT_ROWS)
        inputs |= _as_inputs(self.heads[name])
        for encoder in self._pipeline.trained_on(name):
            inputs |= within(encoder, self._embedded[name][encoder].outputs(TUNING.vectors))
        heads = self._pipeline.heads_of(name)
        settings = {
            "task": name,
            "preferred_heads": [
                *(head for head in heads if _HEADS[head].is_preferred),
                *(head for head in heads if _HEADS[head].is_base),
            ],
            "stacking": self._pipeline.stacking is not None,
            "calibrate": task.calibrate,
            "check_balance": task.metric == "auto" and task.class_weights == "none",
        }
        return Node("combine", f"{name}.ensemble", settings, inputs)


def _as_inputs(heads: Outputs) -> Outputs:
    return {HEAD.within(name).name: folder for name, folder in heads.items()}
