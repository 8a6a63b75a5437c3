"""The commented pipeline file that `init` writes."""

import textwrap
from typing import Any

import tomli_w

from embedpipe.config.heads import Features, Heads, Stacking
from embedpipe.config.section import Section
from embedpipe.config.settings import EncoderSettings, Pipeline
from embedpipe.config.task import Task

_COMMENT_WIDTH = 100
# A task has many keys, so the others are written only if they differ from their defaults.
_TASK_KEYS_ALWAYS_SHOWN = {"kind", "metric", "heads", "extra", "valid", "corrections", "group", "time"}

_INTRODUCTION = "# Run this file with `embedpipe run`. To see what would run, use `embedpipe status`.\n\n"
_FINETUNE_HINT = """
# To fine-tune the encoder on the labels, uncomment this table. Without it, the encoder stays frozen.
# [encoders.{name}.finetune]
# epochs = 3
"""
_STACKING_HINT = """
# Stacking weights the heads by their out-of-fold predictions. To average them instead, delete this
# table and put stacking = "none" at the top of the file."""
_HEADS_HINT = """
# The tables below only adjust the heads. To choose which heads are fitted, set the task's `heads` key."""


def commented(pipeline: Pipeline) -> str:
    """Return the pipeline as TOML, with each key's description in a comment above it."""
    document = pipeline.model_dump(exclude_none=True)
    parts = [_INTRODUCTION, _key_lines(Pipeline, document)]
    for name, task in pipeline.tasks.items():
        shown = _TASK_KEYS_ALWAYS_SHOWN | set(task.model_dump(exclude_defaults=True))
        parts.append(_table(f"tasks.{name}", Task, task.model_dump(include=shown)))
    for name, encoder in document["encoders"].items():
        parts.append(_table(f"encoders.{name}", EncoderSettings, encoder))
        if "finetune" not in encoder:
            parts.append(_FINETUNE_HINT.format(name=name))
    parts.append(_table("features", Features, document["features"]))
    if pipeline.stacking:
        parts.append(_STACKING_HINT)
        parts.append(_table("stacking", Stacking, document["stacking"]))
    parts.append(_HEADS_HINT)
    for name, head in document["heads"].items():
        if head:
            parts.append(_table(f"heads.{name}", Heads.subsection(name), head))
    return "".join(parts)


def _table(name: str, section: type[Section] | None, table: dict[str, Any]) -> str:
    """Return a table and the tables inside it. `section` is None where the keys are the user's own."""
    parts = [f"\n[{name}]\n", _key_lines(section, table)]
    for key, value in table.items():
        if isinstance(value, dict):
            subsection = section.subsection(key) if section else None
            parts.append(_table(f"{name}.{key}", subsection, value))
    return "".join(parts)


def _key_lines(section: type[Section] | None, table: dict[str, Any]) -> str:
    """Return the lines of the keys that are not tables themselves."""
    descriptions = section.key_descriptions() if section else {}
    lines = []
    for key, value in table.items():
        if not isinstance(value, dict):
            lines += [f"# {line}" for line in textwrap.wrap(descriptions.get(key, ""), _COMMENT_WIDTH)]
            lines.append(_assignment(key, value))
    return "".join(f"{line}\n" for line in lines)


def _assignment(key: str, value: object) -> str:
    """Return `key = value` on one line. tomli_w would give each item of a list a line of its own."""
    if not isinstance(value, list):
        return tomli_w.dumps({key: value}).strip()
    items = [tomli_w.dumps({"item": item}).removeprefix("item = ").strip() for item in value]
    return tomli_w.dumps({key: []}).strip().removesuffix("[]") + f"[{', '.join(items)}]"
