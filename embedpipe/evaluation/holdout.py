"""The two things to do with a model and labelled rows that it was not fitted on."""

from dataclasses import dataclass
from typing import Any, Generic, Protocol, TypeVar

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.evaluation import Evaluation
from embedpipe.targets import Categorical, Decision, Metric, Target, Weights
from embedpipe.trust.held_out import HeldOutScores

Inputs = TypeVar("Inputs")
ModelInputs = TypeVar("ModelInputs", contravariant=True)


class Model(Protocol[ModelInputs]):
    """A saved model reads texts. During training, a blend reads the outputs of its heads."""

    @property
    def metric(self) -> Metric:
        """The one that it was tuned for."""

    @property
    def decision(self) -> Decision: ...

    def predict_rows(self, inputs: ModelInputs, /) -> NDArray[np.float64]:
        """The outputs, as (rows, outputs)."""


@dataclass(frozen=True)
class Holdout(Generic[Inputs]):
    """Labelled rows that a model was not fitted on."""

    inputs: Inputs
    target: Target  # the model's, with any labels that only these rows have
    y: NDArray[Any]
    weights: Weights = None
    clusters: NDArray[np.int64] | None = None  # near copies share a number


def evaluate(model: Model[Inputs], rows: Holdout[Inputs]) -> Evaluation:
    """Predict the rows. The result gives metrics, their intervals, and comparisons with other models."""
    outputs = model.predict_rows(rows.inputs)
    return Evaluation(
        target=rows.target,
        metric=model.metric,
        decision=model.decision,
        y=rows.y,
        outputs=outputs,
        predictions=rows.target.decide(outputs, model.decision),
        weights=rows.weights,
        clusters=rows.clusters,
    )


def calibrate(model: Model[Inputs], rows: Holdout[Inputs]) -> HeldOutScores:
    """Predict the rows. The result gives the thresholds for a coverage or an accuracy on rows like them."""
    evaluation = evaluate(model, rows)
    nonconformity = np.sort(evaluation.nonconformity)
    if not isinstance(rows.target, Categorical):
        return HeldOutScores(nonconformity, np.empty(0), np.empty(0, np.bool_))
    confidences = rows.target.confidence(evaluation.outputs, model.decision)
    order = np.argsort(-confidences, kind="stable")
    return HeldOutScores(nonconformity, confidences[order], evaluation.is_correct[order])
