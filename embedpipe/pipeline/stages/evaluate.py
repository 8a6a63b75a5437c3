"""Evaluate: the stored heads and their blend, on the valid rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation.metrics import Aim, Metrics, class_table
from embedpipe.features.lexicon import Lexicon
from embedpipe.files import read_json, write_json
from embedpipe.model.decision import Decision
from embedpipe.model.ensemble import Ensemble
from embedpipe.model.manifest import Member
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_sources, load_texts


def build(job: Job) -> None:
    summary, blend = read_json(job.inputs["summary"]), read_json(job.inputs["blend"])
    aim, heads = Aim(**read_json(job.inputs["aim"])), job.inputs_under("heads")
    members = [
        Member(path=str(heads[each["name"]] / "head.safetensors"), **each) for each in blend["members"]
    ]
    weights = {member.name: member.weight for member in members}
    results = {key: summary[key] for key in ("kind", "classes", "rows")}
    results |= {"metric": aim.metric, "weights": weights, "heads": {name: {} for name in weights}}
    results |= {"metrics": {}, "baseline": {}, "per_class": []}
    if summary["rows"]["valid"]:
        results |= _measure(job, members, Decision(**blend["decision"]), aim, summary)
    write_json(job.out / "results.json", results)


def _measure(job: Job, members: list[Member], decision: Decision, aim: Aim, summary: Any) -> dict[str, Any]:
    sources, truths = load_sources(job.inputs), Labels.load(job.inputs["labels"]).targets
    if "lexicon" in job.inputs:
        sources |= Lexicon.load(job.inputs["lexicon"]).blocks(load_texts(job.inputs["texts"]))

    def score(outputs: NDArray[Any], rule: Decision = decision) -> Metrics:
        return aim.measure(truths, outputs, rule.decide(outputs))

    ensemble = Ensemble.load(members)
    alone = ensemble.each(sources)
    outputs, classes = ensemble.blend(alone), summary["classes"]
    np.save(job.out / "predictions.npy", predictions := decision.decide(outputs))
    commonest = Decision.plain(np.ones((1, len(classes)))) if aim.kind == "multilabel" else Decision()
    return {
        "metrics": score(outputs),
        "heads": {member.name: score(alone[member.name]) for member in members},
        "baseline": score(np.tile(summary["mean"], (len(truths), 1)), commonest),
        "per_class": class_table(truths, predictions, classes) if classes else [],
    }
