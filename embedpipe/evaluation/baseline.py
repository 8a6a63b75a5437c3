"""The constant prediction that a model has to beat."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import LOSSES


def strongest_constant(model: Answers, training_mean: Sequence[float]) -> Answers:
    """The best one on the model's own rows, whose most common class need not be that of training."""
    rows, sign = len(model.truths), -1 if model.aim.metric in LOSSES else 1
    constants = (
        replace(
            model,
            outputs=np.broadcast_to(outputs, (rows, len(outputs))),
            predictions=np.repeat([prediction], rows, axis=0),
            optimistic_weights=None,
        )
        for outputs, prediction in _candidates(model, np.array(training_mean))
    )
    return max(constants, key=lambda constant: sign * (constant.score or 0))


def _candidates(model: Answers, training_mean: NDArray[np.float64]) -> Iterator[tuple[NDArray[Any], Any]]:
    """Each one's outputs and prediction."""
    classes = len(training_mean)
    if model.aim.kind == "regress":
        for value in training_mean[0], model.truths.mean(), np.median(model.truths):
            yield np.array([value]), value
    elif model.aim.kind == "classify":
        totals = np.bincount(model.truths.astype(np.int64), model.weights, classes)
        shares = totals[:classes] / totals.sum()
        yield training_mean, shares.argmax()
        yield shares, shares.argmax()
        if model.aim.metric == "f1":
            yield training_mean, model.aim.positive
    else:
        every_share = model.mean(model.truths)
        order = np.argsort(-every_share[:classes], kind="stable")
        # That of always predicting the most common label, the two most common, and so on.
        micro_f1 = 2 * np.cumsum(every_share[order]) / (every_share.sum() + np.arange(1, classes + 1))
        yield training_mean, np.isin(np.arange(classes), order[: micro_f1.argmax() + 1])
        yield training_mean, every_share[:classes] > 0
