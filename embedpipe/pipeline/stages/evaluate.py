"""Evaluate: the stored heads and their blend, on the valid rows."""

from dataclasses import replace
from typing import Any

import numpy as np

from embedpipe.evaluation import BASELINES, curves
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import Aim, class_table
from embedpipe.features.blocks import Sources
from embedpipe.features.lexicon import Lexicon
from embedpipe.files import read_json, write_json
from embedpipe.model.decision import Decision
from embedpipe.pipeline.blend import Blend
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_sources, load_texts, save_blocks
from embedpipe.reporting import Code


def build(job: Job) -> None:
    summary, blend = read_json(job.inputs["summary"]), Blend.load(job.inputs["blend"])
    aim, lexical = Aim(**read_json(job.inputs["aim"])), {}
    if "lexicon" in job.inputs:
        lexical = Lexicon.load(job.inputs["lexicon"]).blocks(load_texts(job.inputs["texts"]))
    save_blocks(lexical, job.out / "lexical.safetensors")
    results = {key: summary[key] for key in ("kind", "classes", "rows")}
    results |= {"metric": aim.metric, "weights": blend.weights, "heads": {name: {} for name in blend.weights}}
    results |= {"metrics": {}, "intervals": {}, "baseline": {}, "calibration_error": None}
    if summary["rows"]["valid"]:
        results |= _measure(job, blend, load_sources(job.inputs) | lexical, aim, summary)
    write_json(job.out / "results.json", results)


def _measure(job: Job, blend: Blend, sources: Sources, aim: Aim, summary: Any) -> dict[str, Any]:
    truths, classes = Labels.load(job.inputs["labels"]).targets, summary["classes"]
    ensemble = blend.ensemble(job.inputs_under("heads"))
    alone = ensemble.each(sources)
    model = blend.decision.answers(aim, truths, ensemble.blend(alone))
    np.save(job.out / "outputs.npy", model.outputs)
    np.save(job.out / "predictions.npy", model.predictions)
    np.savez(job.out / "alone.npz", allow_pickle=False, **alone)
    commonest = Decision.plain(np.ones((1, len(classes)))) if aim.kind == "multilabel" else Decision()
    baseline = commonest.answers(aim, truths, np.tile(summary["mean"], (len(truths), 1)))
    return {
        "metrics": model.metrics,
        "intervals": model.intervals,
        "heads": {name: blend.decision.answers(aim, truths, alone[name]).metrics for name in blend.weights},
        "baseline": baseline.metrics,
        "baseline_intervals": baseline.intervals,
        "over_baseline": _judge(job, model, baseline),
        "calibration_error": curves.reliability(model)["error"] if classes else None,
        "per_class": class_table(truths, model.predictions, classes) if classes else [],
    }


def _judge(job: Job, model: Answers, baseline: Answers) -> dict[str, Any]:
    """A constant has a poor F1, which even guesses beat, so there the model must beat guesses too."""
    rivals = {f"always predicting the {BASELINES[model.aim.kind]}": baseline}
    if "f1" in model.aim.metric:
        shuffled = model.take(np.random.default_rng(0).permutation(len(model.truths)))
        rivals["its own answers in a random order"] = replace(shuffled, truths=model.truths)
    for rival, answers in rivals.items():
        if not (comparison := model.against(answers)).is_clear_gain:
            job.warn(
                Code.NO_BETTER_THAN_BASELINE,
                f"{job.name}: on the valid rows, the model is not clearly better than {rival}. Its gain in "
                f"{comparison.metric} is {comparison}. Check the text and label columns, or add rows.",
            )
            return {"is_clear": False, "rival": rival}
    return {"is_clear": True, "rival": next(iter(rivals))}
