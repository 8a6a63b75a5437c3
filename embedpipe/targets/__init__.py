"""Everything that depends on the kind of task, with one module for each kind."""

from embedpipe.config import Kind
from embedpipe.targets.base import Decision, Metric, Metrics, Suspects, Target, Weights
from embedpipe.targets.categorical import Categorical
from embedpipe.targets.classification import Classification
from embedpipe.targets.multilabel import Multilabel
from embedpipe.targets.ordinal import Ordinal
from embedpipe.targets.regression import Regression

__all__ = [
    "METRICS",
    "TARGETS",
    "Categorical",
    "Decision",
    "Metric",
    "Metrics",
    "Suspects",
    "Target",
    "Weights",
]

TARGETS: dict[Kind, type[Target]] = {
    target.kind: target for target in (Classification, Regression, Multilabel, Ordinal)
}
METRICS = {metric.name: metric for target in TARGETS.values() for metric in target.metrics}
