"""Evaluate: the stored heads and their average, on the valid rows."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.evaluation import metrics
from embedpipe.files import read_json, write_json
from embedpipe.model.ensemble import Ensemble
from embedpipe.model.manifest import Member
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels


def build(job: Job) -> None:
    summary = read_json(job.inputs["summary"])
    folders = {name: folder for name, folder in job.inputs_under("heads").items() if any(folder.glob("*"))}
    members = [
        Member(
            name=name,
            path=str(folder / "head.safetensors"),
            weight=1 / len(folders),
            blocks=read_json(folder / "blocks.json"),
        )
        for name, folder in folders.items()
    ]
    results = {key: summary[key] for key in ("kind", "classes", "rows")}
    results |= {"metrics": {}, "heads": {name: {} for name in folders}, "baseline": {}, "per_class": []}
    if summary["rows"]["valid"]:
        results |= _measure(job, Ensemble.load(members), summary)
    results["members"] = [member.model_dump(exclude={"path"}) for member in members]
    write_json(job.out / "results.json", results)


def _measure(job: Job, ensemble: Ensemble, summary: dict[str, Any]) -> dict[str, Any]:
    vectors = {name: np.load(path, mmap_mode="r") for name, path in job.inputs_under("vectors").items()}
    classes, truths = summary["classes"], Labels.load(job.inputs["labels"]).targets

    def predictions_of(model: Ensemble) -> NDArray[Any]:
        outputs = model.predict(vectors)
        return outputs.argmax(axis=1) if classes else outputs[:, 0]

    def score(predictions: NDArray[Any]) -> metrics.Metrics:
        if classes:
            return metrics.classification(truths.astype(np.int64), predictions)
        return metrics.regression(truths, predictions)

    shipped = predictions_of(ensemble)
    np.save(job.out / "predictions.npy", shipped)
    alone = {m.name: Ensemble([m], [head]) for m, head in zip(ensemble.members, ensemble.heads, strict=True)}
    return {
        "metrics": score(shipped),
        "heads": {name: score(predictions_of(model)) for name, model in alone.items()},
        "baseline": score(np.full(len(truths), summary["baseline"])),
        "per_class": metrics.class_table(truths.astype(np.int64), shipped, classes) if classes else [],
    }
