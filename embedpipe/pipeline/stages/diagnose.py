"""What the report tells of a model beyond its scores: where it errs, what it reads, what can be automated."""

import math
from typing import Any

import numpy as np

from embedpipe.evaluation import curves
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import LOSSES, Aim
from embedpipe.features import blocks
from embedpipe.files import read_json, write_json
from embedpipe.pipeline.blend import Blend
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, ShownRows, load_sources
from embedpipe.pipeline.targets import shown_labels
from embedpipe.trust.record import TrackRecord, as_flags, prediction_sets

_ACCURACIES, _COVERAGES = (0.7, 0.8, 0.9, 0.95, 0.99), (0.8, 0.9, 0.95)
_WORST_ERRORS, _ROWS_SHUFFLED = 10, 1500


def build(job: Job) -> None:
    truths, found = Labels.load(job.inputs["labels"]).targets, dict[str, Any]()
    if len(truths):
        blend, aim = Blend.load(job.inputs["blend"]), Aim(**read_json(job.inputs["aim"]))
        record, classes = TrackRecord.load(job.inputs["record"]), read_json(job.inputs["summary"])["classes"]
        model = blend.decision.answers(aim, truths, np.load(job.inputs["outputs"]))
        with np.load(job.inputs["alone"]) as alone:
            heads = {
                name: blend.decision.answers(aim, truths, alone[name]).intervals for name in blend.weights
            }
        found = {
            "head_intervals": heads,
            "blocks": _importances(job, blend.shipped(), model),
            "coverage": [
                _coverage(model, record, level) for level in _COVERAGES if level <= record.most_coverage
            ],
            "errors": _worst_errors(model, blend, ShownRows.load(job.inputs["rows"]), classes),
            **(_of_classes(model, blend, record) if classes else {"residuals": curves.residuals(model)}),
        }
    write_json(job.out / "diagnosis.json", found)


def _of_classes(model: Answers, blend: Blend, record: TrackRecord) -> dict[str, Any]:
    confidences, levels = blend.decision.confidence(model.outputs), []
    for level in _ACCURACIES:
        least = record.least_confidence(level)
        accuracy = float(model.is_right[is_sure].mean()) if (is_sure := confidences >= least).any() else None
        reached = {"share": float(is_sure.mean()), "accuracy": accuracy, "confidence": least}
        levels.append({"level": level, "reached": reached if math.isfinite(least) else None})
    return {
        "reliability": curves.reliability(model),
        "automation": curves.automation(model.is_right, confidences) | {"levels": levels},
        "confusions": curves.confusions(model) if model.truths.ndim == 1 else [],
    }


def _coverage(model: Answers, record: TrackRecord, level: float) -> dict[str, float]:
    margin = record.margin(level)
    if model.aim.kind == "regress":
        covered = np.abs(model.truths - model.predictions) <= margin
        return {"level": level, "covered": float(covered.mean()), "size": margin}
    sets = prediction_sets(model.outputs, model.predictions, margin)
    known = (
        model.truths.shape[1] if model.truths.ndim == 2 else max(sets.shape[1], int(model.truths.max()) + 1)
    )
    covered = (as_flags(model.truths, known) <= as_flags(sets, known)).all(axis=1)
    return {"level": level, "covered": float(covered.mean()), "size": float(sets.sum(axis=1).mean())}


def _worst_errors(model: Answers, blend: Blend, shown: ShownRows, classes: list[str]) -> list[dict[str, Any]]:
    """The wrong answers of which the model was surest, or the largest."""
    sizes = blend.decision.confidence(model.outputs) if classes else np.abs(model.truths - model.predictions)
    wrong = np.flatnonzero(~model.is_right)
    rows = wrong[np.argsort(-sizes[wrong], kind="stable")[:_WORST_ERRORS]]
    predicted = shown_labels(model.predictions[rows], classes, digits=4)
    return [
        shown[row] | {"prediction": label, "size": float(sizes[row])}
        for row, label in zip(rows, predicted, strict=True)
    ]


def _importances(job: Job, blend: Blend, model: Answers) -> list[dict[str, Any]]:
    """What the score loses when one block's rows are shuffled."""
    chance, ensemble = np.random.default_rng(0), blend.ensemble(job.inputs_under("heads"))
    rows = np.sort(chance.permutation(len(model.truths))[:_ROWS_SHUFFLED])
    sources, model, losses = blocks.take(load_sources(job.inputs), rows), model.take(rows), {}
    for block in blend.every_block:
        if block not in map(blocks.predictions_of, blend.weights):
            whole = sources[block] if block in sources else blocks.assemble([block], sources)[0]
            outputs = ensemble.predict(sources | {block: whole[chance.permutation(len(rows))]})
            drop = (model.score or 0) - (blend.decision.answers(model.aim, model.truths, outputs).score or 0)
            losses[blocks.described(block)] = -drop if model.aim.metric in LOSSES else drop
    return [{"name": name, "loss": losses[name]} for name in sorted(losses, key=lambda name: -losses[name])]
