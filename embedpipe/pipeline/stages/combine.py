"""The end of fit: weight a task's heads, calibrate their blend, and tune its decision rule."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation import holdout
from embedpipe.evaluation.holdout import Holdout
from embedpipe.model.ensemble import predict_from_sources
from embedpipe.model.weighting import HeadOutputs, select_weights, weighted_mean
from embedpipe.pipeline import results
from embedpipe.pipeline.arrays import HeldOutRows, Labels, RareOutputs
from embedpipe.pipeline.blend import Blend, FittedHead
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import TRAIN, TUNING, Goal
from embedpipe.reporting import Code
from embedpipe.targets import Decision, Target
from embedpipe.targets.categorical import MACRO_F1
from embedpipe.targets.classification import ACCURACY
from embedpipe.trust.calibration import Calibrator

_IMBALANCE_RATIO = 3  # of the largest class to the smallest
_GAIN_WORTH_A_WARNING = 0.01  # in macro F1; the tuning finds a little less than this in noise
Heads = Mapping[str, FittedHead]


def combine(
    job: Job, *, task: str, preferred_heads: list[str], stacking: bool, calibrate: bool, check_balance: bool
) -> None:
    goal = job.inputs.load(results.GOAL)
    target = goal.target
    labels = job.inputs.load(TRAIN.labels)
    held_out = job.inputs.load(results.HELD_OUT_ROWS)
    heads = job.inputs.load_each(results.HEAD)
    # Ensemble selection prefers the first head.
    preferred_first = {name: heads[name] for name in (*preferred_heads, *heads) if name in heads}
    outputs = _held_out_outputs(preferred_first, labels, held_out, job.inputs)

    weights = _select_weights(preferred_first, outputs, labels, goal) if stacking else _equal_weights(heads)
    mean = weighted_mean(outputs, weights, target.link)
    known = _known_rows(mean)
    rows = known[held_out.is_representative[known]]
    y = labels.y[rows]
    calibrator = (
        Calibrator.fit(target.output_shape, y, mean[rows]) if calibrate else Calibrator(scale=target.scale)
    )
    calibrated = calibrator(mean[rows])

    decision = target.default_decision(labels.y)
    losses = np.full(len(labels), np.nan)
    if stacking and len(rows):
        decision = target.tune(goal.metric, decision, y, calibrated)
        losses[known] = target.row_losses(goal.metric, labels.y[known], calibrator(mean[known]))
        if check_balance and (message := _imbalance(target, y, calibrated)):
            job.warn(Code.IMBALANCED, f"{task}: {message}")

    blend = Blend(
        weights={name: weights[name] for name in heads},
        blocks={name: head.blocks for name, head in heads.items()},
        link=target.link,
        calibrator=calibrator,
        decision=decision,
        metric_name=goal.metric_name,
    )
    job.save(results.BLEND, blend)
    job.save(results.ROW_LOSSES, losses)
    job.save(results.RARE_OUTPUTS, _rare_outputs(heads, outputs, labels, held_out))
    known_outputs: HeadOutputs = {name: array[rows] for name, array in outputs.items()}
    known_outputs, rows = _with_unfoldable_rows(known_outputs, rows, heads, labels, held_out)
    evaluation = holdout.evaluate(blend, Holdout(known_outputs, target, labels.y[rows]))
    job.save(results.OUT_OF_FOLD_ROWS, rows)
    job.save(results.OUT_OF_FOLD, evaluation)


def _held_out_outputs(heads: Heads, labels: Labels, held_out: HeldOutRows, inputs: Inputs) -> HeadOutputs:
    """Each head's outputs for the training rows that it was not fitted on, and NaN for the other rows."""
    outputs = {}
    for name, fitted in heads.items():
        if fitted.out_of_fold is None:  # it was trained with its encoder, on all but the tuning rows
            tuning = predict_from_sources(fitted.head, fitted.blocks, TUNING.load_sources(inputs))
            outputs[name] = np.full((len(labels), tuning.shape[1]), np.nan)
            outputs[name][labels.is_tuning] = tuning
        else:
            outputs[name] = np.where(held_out.is_usable[:, None], fitted.out_of_fold, np.nan)
    return outputs


def _known_rows(*outputs: NDArray[Any]) -> NDArray[np.int64]:
    return np.flatnonzero(~np.any([np.isnan(array[:, 0]) for array in outputs], axis=0))


def _equal_weights(heads: Heads) -> dict[str, float]:
    return dict.fromkeys(heads, 1 / len(heads))


def _select_weights(heads: Heads, outputs: HeadOutputs, labels: Labels, goal: Goal) -> dict[str, float]:
    """The heads with folds are weighted on all of them. Their blend then competes with fine-tuned heads."""
    target = goal.target

    def select(candidates: HeadOutputs) -> dict[str, float]:
        rows = _known_rows(*candidates.values())
        y = labels.y[rows]
        row_weights = labels.weights[rows]
        return select_weights(
            {name: array[rows] for name, array in candidates.items()},
            loss=lambda blend: float(
                target.row_losses(goal.metric, y, target.scale.restore(blend)) @ row_weights
            ),
        )

    finetuned = {name: outputs[name] for name, head in heads.items() if head.out_of_fold is None}
    with_folds = {name: outputs[name] for name in heads if name not in finetuned}
    if not (with_folds and finetuned):
        return select(outputs)
    inner = select(with_folds)
    inner_blend = np.sum([inner[name] * outputs[name] for name in with_folds], axis=0)
    outer = select({"": inner_blend, **finetuned})
    return {name: outer[name] if name in finetuned else outer[""] * inner[name] for name in heads}


def _rare_outputs(heads: Heads, outputs: HeadOutputs, labels: Labels, held_out: HeldOutRows) -> RareOutputs:
    """Where only the tuning rows are held out, the rare rows among them stand in for the others."""
    rare = held_out.rare
    if not len(rare):
        return RareOutputs(rare, np.empty(0), np.empty(0), {})
    known = _known_rows(*(array[rare] for array in outputs.values()))
    unknown = np.flatnonzero(np.isin(rare, held_out.unfoldable)) if len(known) else np.arange(len(rare))
    weights = np.ones(len(known) + len(unknown))
    weights[: len(known)] = (len(rare) - len(unknown)) / max(len(known), 1)
    estimated = _without_own_class(heads, labels, rare[unknown])
    joined = {name: np.vstack([array[rare[known]], estimated[name]]) for name, array in outputs.items()}
    indices = np.concatenate([known, unknown])
    return RareOutputs(indices, labels.y[rare[indices]], weights, joined)


def _with_unfoldable_rows(
    outputs: HeadOutputs, rows: NDArray[np.int64], heads: Heads, labels: Labels, held_out: HeldOutRows
) -> tuple[HeadOutputs, NDArray[np.int64]]:
    """Without these rows, the promises would hold only for the classes that a fold can hold out."""
    unfoldable = held_out.unfoldable
    if not (len(unfoldable) and len(rows)):
        return outputs, rows
    others = held_out.is_representative.sum() - len(unfoldable)
    sample = unfoldable[:: max(round(others / len(rows)), 1)]  # at the rate at which those were held out
    estimated = _without_own_class(heads, labels, sample)
    joined = {name: np.vstack([array, estimated[name]]) for name, array in outputs.items()}
    return joined, np.concatenate([rows, sample])


def _without_own_class(heads: Heads, labels: Labels, rows: NDArray[np.int64]) -> HeadOutputs:
    """What each head would predict for these rows without them, when it would not know their class at all."""
    shares = np.bincount(labels.y) / len(labels)
    outputs = {}
    for name, head in heads.items():
        probabilities = np.tile(1e-9 * shares, (len(rows), 1))  # for a head that gives the others nothing
        if head.out_of_fold is not None:
            probabilities += head.out_of_fold[rows]
        probabilities[np.arange(len(rows)), labels.y[rows]] = 0
        outputs[name] = probabilities / probabilities.sum(axis=1, keepdims=True)
    return outputs


def _imbalance(target: Target, y: NDArray[Any], outputs: NDArray[Any]) -> str:
    """A warning if uneven classes cost macro F1 that `--metric macro_f1` would win back, or else nothing."""
    if not {ACCURACY, MACRO_F1} <= set(target.metrics):
        return ""
    shares = np.unique(y, return_counts=True)[1] / len(y)
    if shares.max() < _IMBALANCE_RATIO * shares.min():
        return ""
    before, after = (
        target.measure(MACRO_F1, y, outputs, target.decide(outputs, decision))
        for decision in (Decision(), target.tune(MACRO_F1, Decision(), y, outputs))
    )
    gain = (after["macro_f1"] or 0) - (before["macro_f1"] or 0)
    if gain < _GAIN_WORTH_A_WARNING:
        return ""
    return (
        f"the largest class has {shares.max():.1%} of the rows, and the smallest {shares.min():.1%}. On "
        f"out-of-fold predictions, --metric macro_f1 would take macro F1 from {before['macro_f1']:.3f} to "
        f"{after['macro_f1']:.3f}, and accuracy from {before['accuracy']:.3f} to {after['accuracy']:.3f}."
    )
