"""Evaluate: the stored heads and their blend, on the validation rows and the rare classes' rows."""

from collections.abc import Mapping
from dataclasses import asdict, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.errors import listing
from embedpipe.evaluation import curves
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.baseline import strongest_constant
from embedpipe.evaluation.metrics import Aim, class_table
from embedpipe.features.blocks import Sources
from embedpipe.features.lexicon import Lexicon
from embedpipe.files import read_json, write_json
from embedpipe.pipeline.blend import Blend
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, OutOfFold, load_sources, load_texts, save_blocks
from embedpipe.pipeline.targets import shown_labels
from embedpipe.reporting import Code


def build(job: Job) -> None:
    summary, blend = read_json(job.inputs["summary"]), Blend.load(job.inputs["blend"])
    aim, lexical = Aim(**read_json(job.inputs["aim"])), {}
    if "lexicon" in job.inputs:
        lexical = Lexicon.load(job.inputs["lexicon"]).blocks(load_texts(job.inputs["texts"]))
    save_blocks(lexical, job.out / "lexical.safetensors")
    results = {key: summary[key] for key in ("kind", "classes", "rows", "range")}
    results["rare_rows"] = summary["rows"].get("out_of_fold", 0)
    results |= {"metric": aim.metric, "weights": blend.weights, "heads": {name: {} for name in blend.weights}}
    results |= {"metrics": {}, "intervals": {}, "baseline": {}, "calibration_error": None}
    if summary["rows"]["valid"] or "out_of_fold" in summary["rows"]:
        model, alone = _answers(job, blend, load_sources(job.inputs) | lexical, aim, summary)
        results |= _measure(job, blend, model, alone, summary)
        if rare := len(model.truths) - summary["rows"]["valid"]:  # after fine-tuning, only some are held out
            results["rows"] = summary["rows"] | {"out_of_fold": rare}
    write_json(job.out / "results.json", results)


def _answers(
    job: Job, blend: Blend, sources: Sources, aim: Aim, summary: Any
) -> tuple[Answers, dict[str, NDArray[Any]]]:
    """The model's answers, and each head's outputs for the same rows."""
    truths, rare = Labels.load(job.inputs["labels"]).targets, OutOfFold.load(job.inputs["out_of_fold"])
    ensemble = blend.ensemble(job.inputs_under("heads"))
    alone, rows, weights = ensemble.each(sources), np.arange(len(truths)), None
    if len(rare.places):
        alone = {name: np.vstack([outputs, rare.outputs[name]]) for name, outputs in alone.items()}
        rows = np.concatenate([rows, len(truths) + rare.places])
        weights = np.concatenate([np.ones(len(truths)), summary["rare_weight"] * rare.weights])
        truths = np.concatenate([truths, rare.truths])
    model = blend.decision.answers(aim, truths, ensemble.blend(alone))
    model = replace(model, weights=weights, clusters=np.load(job.inputs["clusters"])[rows])
    if len(rare.places):
        class_rows = np.array(summary["class_rows"]["train"])[rare.truths.astype(np.int64)]
        model = replace(model, optimistic_weights=_with_one_more_row(model, class_rows))
    model.save(job.out / "answers.npz")
    np.save(job.out / "measured.npy", rows)
    np.savez(job.out / "alone.npz", allow_pickle=False, **alone)
    return model, alone


def _with_one_more_row(model: Answers, class_rows: NDArray[np.int64]) -> NDArray[np.float64]:
    """Weights under which the last rows, those of rare classes, score as well as the final heads might.

    Out of fold, a class of n rows was learnt from n - 1. Each row teaches less than the one before, so the
    last adds at most 1 / (n - 1) of the hits. Errors seldom fall faster than by 1 / n.
    """
    assert model.weights is not None
    weights = model.weights.copy()
    rare, is_right = weights[-len(class_rows) :], model.is_right[-len(class_rows) :]
    may_gain = rare * is_right / np.maximum(class_rows - 1, 1)
    may_lose = rare * ~is_right * (class_rows > 1) / class_rows
    if moved := min(may_gain.sum(), may_lose.sum()):
        rare += moved * (may_gain / may_gain.sum() - may_lose / may_lose.sum())
    return weights


def _measure(
    job: Job, blend: Blend, model: Answers, alone: Mapping[str, NDArray[Any]], summary: Any
) -> dict[str, Any]:
    classes, baseline = summary["classes"], strongest_constant(model, summary["mean"])
    constant = _in_words(baseline, classes)
    return {
        "metrics": model.metrics,
        "intervals": model.intervals,
        "measured_rows": len(model.truths),
        "heads": {name: blend.decision.instead(model, alone[name]).metrics for name in blend.weights},
        "baseline": baseline.metrics,
        "baseline_prediction": constant,
        "baseline_intervals": baseline.intervals,
        "over_baseline": _judge(job, model, baseline, constant),
        "calibration_error": curves.reliability(model)["error"] if classes else None,
        "per_class": class_table(model.truths, model.predictions, classes, model.weights) if classes else [],
    }


def _in_words(baseline: Answers, classes: list[str]) -> str:
    prediction = baseline.predictions[:1]
    if baseline.aim.kind == "multilabel":
        return listing((classes[place] for place in np.flatnonzero(prediction)), most=2) or "no label"
    shown = shown_labels(prediction, classes, digits=4)
    return listing(shown) if classes else shown[0]


def _judge(job: Job, model: Answers, baseline: Answers, constant: str) -> dict[str, Any]:
    """A constant has a poor F1, which even guesses beat, so there the model must beat guesses too."""
    rivals = {f"always predicting {constant}": baseline}
    if "f1" in model.aim.metric:
        shuffled = model.take(np.random.default_rng(0).permutation(len(model.truths)))
        rivals["its own answers in a random order"] = replace(
            model, outputs=shuffled.outputs, predictions=shuffled.predictions
        )
    for rival, answers in rivals.items():
        if not (comparison := model.against(answers)).is_clear_gain:
            job.warn(
                Code.NO_BETTER_THAN_BASELINE,
                f"{job.name}: on held-out rows, the model is not clearly better than {rival}. Its gain in "
                f"{comparison.metric} is {comparison}. Check the text and label columns, or add rows.",
            )
            return {"is_clear": False, "rival": rival, "comparison": asdict(comparison)}
    return {"is_clear": True}
