"""A node's cost, and a rough cost model of the steps that run no encoder.

The constants are seconds on one reference machine, fitted to runs on the public sets of docs/results.md.
`benchmarks/toolbox.py --parts plans` shows how far off they are.
"""

import math
import timeit
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np

from embedpipe.budget.task_data import TaskData
from embedpipe.config.heads import Boosting, Forest, Mlp
from embedpipe.features.blocks import (
    SPARSE,
    assemble,
    encoders_of,
    is_extra_vectors,
    middle_of,
    predictions_of,
)
from embedpipe.heads import has_too_many_classes
from embedpipe.pipeline.nodes import Node
from embedpipe.pipeline.results import TRAIN

_REFERENCE_SORT_SECONDS = 0.01
_READY_BLOCK_WIDTH = 12  # a guess for word overlap and extra columns
_NGRAMS_PER_CHARACTER = 3
_FEATURE_COPIES = 4  # that a head holds in memory at once, over its folds
_TYPICAL_BOOSTING_ROUNDS = 200  # before early stopping
_TREE_IMPORT_SECONDS = 1.5  # for scikit-learn or LightGBM


@dataclass(frozen=True)
class CostEstimate:
    seconds: float
    tokens: int = 0
    flops: float = 0
    memory: int = 0  # peak bytes
    disk: int = 0  # bytes
    encoder_seconds: float = 0  # the part of `seconds` that a GPU would take over

    @classmethod
    def total(cls, costs: Sequence["CostEstimate"]) -> "CostEstimate":
        """Return the cost of running one after another."""
        return cls(
            seconds=sum(cost.seconds for cost in costs),
            tokens=sum(cost.tokens for cost in costs),
            flops=sum(cost.flops for cost in costs),
            memory=max((cost.memory for cost in costs), default=0),
            disk=sum(cost.disk for cost in costs),
            encoder_seconds=sum(cost.encoder_seconds for cost in costs),
        )


def cpu_slowdown() -> float:
    """Return how many times as long one core takes here as on the reference machine, to sort numbers."""
    values = np.random.default_rng(0).random(100_000)
    seconds = timeit.repeat(lambda: values.argsort(kind="stable"), number=1, repeat=10)
    return min(seconds) / _REFERENCE_SORT_SECONDS


class TaskCostModel:
    """The costs of one task's nodes after `embed`, on the reference machine."""

    def __init__(self, name: str, data: TaskData, blocks: list[str], widths: Mapping[str, int]) -> None:
        """`blocks` names all the task's feature blocks, and `widths` gives each encoder's vector width."""
        self._name = name
        self._data = data
        self._blocks = blocks
        self._widths = widths
        self._rows = data.train_rows
        self._extra_texts = len(data.extra_texts(TRAIN))
        self._outputs = data.output.size if data.output.size > 2 else 1
        self._characters = sum(len(text) for side in data.train_texts for text in side)

    def cost(self, node: Node, threads: int) -> CostEstimate:
        disk = 4 * self._rows * self._outputs  # the out-of-fold predictions
        if node.step == "lexical":
            disk = 8 * _NGRAMS_PER_CHARACTER * self._characters
        memory = _FEATURE_COPIES * 4 * self._rows * self._dense_width(self._blocks)
        return CostEstimate(self._seconds(node, threads), memory=memory, disk=disk)

    def _seconds(self, node: Node, threads: int) -> float:
        if node.step == "lexical":
            return 1.1e-6 * self._characters
        if node.step == "mlp":
            return self._mlp(node.settings["mlp"], node.settings["blocks"][self._name])
        if node.step == "audit":  # its learning curve fits linear heads on samples
            return 0.5 + self._linear(self._blocks) / 4
        if node.step == "student":
            return 2 + 5e-6 * self._characters * (1 + self._outputs / 100)
        if node.step not in ("fit", "probe"):
            return 0.2 + 1e-5 * (self._rows + self._data.valid_rows)
        (settings,) = node.settings["heads"].values()
        blocks = node.settings["blocks"]
        if node.settings.get("may_skip") and has_too_many_classes(settings, self._data.output):
            return 0
        if isinstance(settings, Forest):
            return _TREE_IMPORT_SECONDS + self._forest(settings, blocks) / threads
        if isinstance(settings, Boosting):
            seconds = self._boosting(settings, blocks)
            return _TREE_IMPORT_SECONDS + seconds / math.sqrt(threads)
        return self._linear(blocks)  # also the guess for any head that has no formula

    def _linear(self, blocks: list[str]) -> float:
        values = self._rows * self._dense_width(blocks)
        if self._data.output.has_many_classes:
            return self._data.folds * (0.5 + 5e-10 * values * (self._outputs + self._dense_width(blocks)))
        if set(blocks) & set(SPARSE):
            values += _NGRAMS_PER_CHARACTER * self._characters
        return 5e-8 * values * max(self._outputs, 2)

    def _forest(self, settings: Forest, blocks: list[str]) -> float:
        width = self._dense_width(blocks)
        features = settings.max_features
        if isinstance(features, str):
            features = {"sqrt": math.sqrt(width), "log2": math.log2(width + 1), "all": width}[features]
        elif isinstance(features, float):
            features *= width
        rows = self._rows if settings.max_rows == "all" else min(self._rows, settings.max_rows)
        trees = settings.trees * (self._data.folds + 1)
        return 4e-8 * trees * rows * math.log2(rows + 1) * min(features, width)

    def _boosting(self, settings: Boosting, blocks: list[str]) -> float:
        trees = min(settings.trees, _TYPICAL_BOOSTING_ROUNDS) * self._outputs * (self._data.folds + 1)
        return trees * self._rows * (3e-7 + 1.7e-9 * self._dense_width(blocks))

    def _mlp(self, settings: Mlp, blocks: list[str]) -> float:
        rows = settings.epochs * self._rows * max(self._data.folds - 1, 1)  # each fold trains a network
        weights = settings.hidden * (self._dense_width(blocks) + self._outputs)
        return 1 + rows * (1.5e-3 / settings.batch_size + 1e-10 * weights)

    def _dense_width(self, blocks: list[str]) -> int:
        """Return the number of dense features, by assembling the blocks for zero rows."""
        sources = {}
        for encoder, is_joint in encoders_of(blocks).items():
            sides = 1 if is_joint else len(self._data.train_texts)
            sources[encoder] = np.empty((sides, 0, self._widths[encoder]), np.float32)
            sources[middle_of(encoder)] = sources[encoder][0]
        for block in blocks:
            if is_extra_vectors(block):
                width = self._extra_texts * max(self._widths.values())
                sources[block] = np.empty((0, width), np.float32)
            elif not encoders_of([block]):
                width = self._outputs if block.startswith(predictions_of("")) else _READY_BLOCK_WIDTH
                sources[block] = np.empty((0, width), np.float32)
        return sum(assemble(blocks, sources)[1])
