"""The pipeline that `train`, `init`, `demo` and the estimators make of a few options."""

import re
from typing import Any

from embedpipe.config.defaults import merged, with_default_ensemble
from embedpipe.config.pipeline_file import Override


def one_task(task: dict[str, Any], encoder: object = None, finetune: bool = False) -> dict[str, Any]:
    """The task is named after its label."""
    label = task["label"] if isinstance(task["label"], str) else "labels"
    name = re.sub(r"\W+", "_", label)[:50].strip("_") or "task"
    main = ({"model": encoder} if encoder else {}) | (
        {"finetune": {"contrastive": "auto"}} if finetune else {}
    )
    document = with_default_ensemble({"tasks": {name: task}, "encoders": {"main": main}})
    return merged(document, {"heads": {"finetuned": {}}}) if finetune else document


def max_features_overrides(value: object) -> list[Override]:
    """It is a choice among many features, so the trees must exist and read the vectors."""
    if value is None:
        return []
    trees = [(f"heads.{head}.max_features", value) for head in ("forest", "boosting")]
    return [*trees, ("heads.forest.max_classes", "all"), ("stacking.trees_read", "vectors")]
