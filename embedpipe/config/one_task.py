"""The pipeline that `train`, `init`, `demo` and the estimators build from a few options."""

import re
from typing import Any

from embedpipe.config.pipeline_file import Override

MAIN_ENCODER = "main"


def one_task(task: dict[str, Any], encoder: object = None, finetune: bool = False) -> dict[str, Any]:
    """Return a pipeline document with one task, named after its label, and one encoder, named `main`."""
    label = task["label"] or "label"
    if not isinstance(label, str):
        label = "labels"
    name = re.sub(r"\W+", "_", label)[:50].strip("_") or "task"
    main: dict[str, object] = {}
    if encoder:
        main["model"] = encoder
    if finetune:
        main["finetune"] = {}
    return {"tasks": {name: task}, "encoders": {MAIN_ENCODER: main}}


def max_features_overrides(value: object) -> list[Override]:
    """Return the overrides that `--max-features` stands for.

    The option matters only where trees choose among many features. So they read the vectors, and the forest
    is fitted however many classes there are.
    """
    if value is None:
        return []
    return [
        ("heads.forest.max_features", value),
        ("heads.boosting.max_features", value),
        ("heads.forest.max_classes", "all"),
        ("stacking.trees_read", "vectors"),
    ]
