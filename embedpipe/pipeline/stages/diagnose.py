"""What the report tells of a model beyond its scores: where it errs, what it reads, what can be automated."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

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
from embedpipe.trust.shares import share_interval

_ACCURACIES, _COVERAGES = (0.7, 0.8, 0.9, 0.95, 0.99), (0.8, 0.9, 0.95)
_WORST_ERRORS, _ROWS_SHUFFLED = 10, 1500


def build(job: Job) -> None:
    evaluated, found = job.inputs["evaluated"], dict[str, Any]()
    if (evaluated / "answers.npz").exists():
        blend, aim = Blend.load(job.inputs["blend"]), Aim(**read_json(job.inputs["aim"]))
        record, classes = TrackRecord.load(job.inputs["record"]), read_json(job.inputs["summary"])["classes"]
        model = Answers.load(evaluated / "answers.npz", aim)
        shown = ShownRows.load(job.inputs["rows"]).take(np.load(evaluated / "measured.npy"))
        with np.load(evaluated / "alone.npz") as alone:
            heads = {name: blend.decision.instead(model, alone[name]).intervals for name in blend.weights}
        found = {
            "head_intervals": heads,
            "blocks": _importances(job, blend.shipped(), model),
            "coverage": [
                _coverage(model, record, level) for level in _COVERAGES if level <= record.most_coverage
            ],
            "errors": _worst_errors(model, blend, shown, classes),
            **(_of_classes(model, blend, record) if classes else _of_numbers(model)),
        }
    write_json(job.out / "diagnosis.json", found)


def _of_numbers(model: Answers) -> dict[str, Any]:
    median, most = np.quantile(np.abs(model.truths - model.predictions), [0.5, 0.9]).tolist()
    return {"residuals": curves.residuals(model), "typical_error": {"half": median, "nine_tenths": most}}


def _of_classes(model: Answers, blend: Blend, record: TrackRecord) -> dict[str, Any]:
    confidences, levels = blend.decision.confidence(model.outputs), []
    for level in _ACCURACIES:
        least = record.least_confidence(level)
        found: dict[str, Any] = {"level": level, "is_reachable": math.isfinite(least), "rows": 0}
        if (is_sure := confidences >= least).any():
            automated = model.take(is_sure)
            found |= _delivered(automated, automated.is_right, level) | {"share": float(model.mean(is_sure))}
        levels.append(found)
    return {
        "reliability": curves.reliability(model),
        "automation": curves.automation(model, confidences) | {"levels": levels},
        "confusions": curves.confusions(model),
    }


def _coverage(model: Answers, record: TrackRecord, level: float) -> dict[str, Any]:
    size = margin = record.margin(level)
    if model.aim.kind == "regress":
        is_covered = np.abs(model.truths - model.predictions) <= margin
    else:
        sets = prediction_sets(model.outputs, model.predictions, margin)
        known = (
            model.truths.shape[1]
            if model.truths.ndim == 2
            else max(sets.shape[1], int(model.truths.max()) + 1)
        )
        is_covered = (as_flags(model.truths, known) <= as_flags(sets, known)).all(axis=1)
        size = float(model.mean(sets.sum(axis=1)))
    return {"level": level, "size": size, **_delivered(model, is_covered, level)}


def _delivered(answers: Answers, is_hit: NDArray[np.bool_], level: float) -> dict[str, Any]:
    """How a promise of that level fared on these rows."""
    share = float(answers.mean(is_hit))
    interval = share_interval(share, answers.effective_rows)
    return {
        "rows": len(is_hit),
        "delivered": share,
        "interval": interval,
        "is_missed": round(share, 3) < level,
        "is_clearly_missed": interval[1] < level,
    }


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
    """What the score loses when one block of the validation rows is shuffled."""
    if not (valid_rows := len(Labels.load(job.inputs["labels"]).targets)):
        return []
    chance, ensemble = np.random.default_rng(0), blend.ensemble(job.inputs_under("heads"))
    rows = np.sort(chance.permutation(valid_rows)[:_ROWS_SHUFFLED])
    sources, model, losses = blocks.take(load_sources(job.inputs), rows), model.take(rows), {}
    for block in blend.every_block:
        if block not in map(blocks.predictions_of, blend.weights):
            whole = sources[block] if block in sources else blocks.assemble([block], sources)[0]
            outputs = ensemble.predict(sources | {block: whole[chance.permutation(len(rows))]})
            drop = (model.score or 0) - (blend.decision.instead(model, outputs).score or 0)
            losses[blocks.described(block)] = -drop if model.aim.metric in LOSSES else drop
    return [{"name": name, "loss": losses[name]} for name in sorted(losses, key=lambda name: -losses[name])]
