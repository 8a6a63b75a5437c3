"""The commented pipeline file that `init` writes."""

from typing import Any

import tomli_w

from embedpipe.config.settings import Pipeline

_COMMENTS = {
    "version": "of this file's format",
    "seed": "for training",
    "split_seed": "moves the splits",
    "data_dir": "where the tasks' files are, relative to this file",
    "valid": "a file of rows to report on; without it, a split is made",
    "corrections": "a model's suspect-labels.csv, after you have edited it",
    "text": "the fields of one document, joined in this order",
    "kind": "auto, classify, regress or multilabel",
    "metric": "what to aim for, such as macro_f1; auto is accuracy, pearson or micro_f1",
    "extra": "columns of numbers, categories or dates to read beside the text",
    "windows": "read a long text in up to this many pieces; auto looks at the training texts",
    "group": "a column; rows that share a value stay on one side of a split",
    "time": "a column; the latest rows become the valid rows",
    "model": "a Hugging Face Hub name or a folder",
    "pooling": "auto (the checkpoint's own), mean, cls, pooler or max",
    "max_length": "in tokens; longer texts are cut",
    "prefix": 'put before every text, such as "query: "',
    "cross": "true reads a pair's two texts together",
    "finetune.tasks": "whose labels it learns; none means all",
    "finetune.hidden": "units in the head that trains with it; none means a linear head",
    "contrastive": "also pull texts of one class together; auto does so for few labels",
    "finetune.pair": "what that head reads of a pair",
    "features.pair": "auto, or from concat, absdiff, product, sum, cosine, distances, lexical",
    "features.text": "vector, and lexical for word and character TF-IDF",
    "features.encoders": "whose vectors the heads read; none means all",
    "trees_read": "predictions (of the linear and mlp heads) or vectors",
    "boosting.trees": "at most; held-out rows decide when to stop",
    "max_features": 'tried at each split: "sqrt", "log2", "all", a count or a fraction',
    "penalty": "L2 strength; auto picks it on held-out rows",
}
_ALWAYS_SHOWN = {"kind", "metric", "extra", "valid", "corrections", "group", "time"}
_FINETUNE = """
# Remove the marks to fine-tune the encoder on the labels. Without this table it stays frozen.
# [encoders.{name}.finetune]
# epochs = 3
"""


def commented(pipeline: Pipeline) -> str:
    settings = pipeline.model_dump(exclude_none=True)
    changed = pipeline.model_dump(exclude_defaults=True)["tasks"]
    top = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    parts = [
        "# Run this with `embedpipe run`, and see what would run with `embedpipe status`.\n",
        _lines("", top),
    ]
    for name, task in settings["tasks"].items():
        shown = {key: value for key, value in task.items() if key in changed[name] or key in _ALWAYS_SHOWN}
        parts.append(_table(f"tasks.{name}", shown))
    for name, encoder in settings["encoders"].items():
        parts.append(_table(f"encoders.{name}", encoder))
        parts.append("" if "finetune" in encoder else _FINETUNE.format(name=name))
    parts.append(_table("features", settings["features"]))
    parts.append(
        "\n# Heads are weighted by their held-out predictions. Without this table they are averaged."
    )
    parts.append(_table("stacking", settings["stacking"]))
    parts.append("\n# Delete a table to leave its head out.")
    parts += [_table(f"heads.{name}", head) for name, head in settings["heads"].items()]
    return "".join(parts)


def _table(name: str, settings: dict[str, Any]) -> str:
    values = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    inner = [_table(f"{name}.{key}", value) for key, value in settings.items() if key not in values]
    return f"\n[{name}]\n{_lines(name.rpartition('.')[2], values)}{''.join(inner)}"


def _lines(table: str, values: dict[str, Any]) -> str:
    lines = []
    for key, value in values.items():
        if isinstance(value, list):
            items = [tomli_w.dumps({"item": item}).removeprefix("item = ").strip() for item in value]
            line = tomli_w.dumps({key: 0}).removesuffix("0\n") + f"[{', '.join(items)}]"
        else:
            line = tomli_w.dumps({key: value}).strip()
        is_users_key = table in ("where", "relabel")
        comment = None if is_users_key else _COMMENTS.get(f"{table}.{key}") or _COMMENTS.get(key)
        lines.append(f"{line:<32}  # {comment}\n" if comment else f"{line}\n")
    return "".join(lines)
