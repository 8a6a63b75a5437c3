"""The commented pipeline file that `init` writes."""

from typing import Any

import tomli_w

from embedpipe.config.heads import Features, Heads, Stacking
from embedpipe.config.meanings import inner_section, meanings
from embedpipe.config.section import Section
from embedpipe.config.settings import EncoderSettings, Pipeline
from embedpipe.config.task import Task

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
        _lines(Pipeline, top),
    ]
    for name, task in settings["tasks"].items():
        shown = {key: value for key, value in task.items() if key in changed[name] or key in _ALWAYS_SHOWN}
        parts.append(_table(f"tasks.{name}", Task, shown))
    for name, encoder in settings["encoders"].items():
        parts.append(_table(f"encoders.{name}", EncoderSettings, encoder))
        parts.append("" if "finetune" in encoder else _FINETUNE.format(name=name))
    parts.append(_table("features", Features, settings["features"]))
    parts.append(
        "\n# Heads are weighted by their held-out predictions. Without this table they are averaged."
    )
    parts.append(_table("stacking", Stacking, settings["stacking"]))
    parts.append("\n# Delete a table to leave its head out.")
    parts += [
        _table(f"heads.{name}", inner_section(Heads, name), head) for name, head in settings["heads"].items()
    ]
    return "".join(parts)


def _table(name: str, section: type[Section] | None, settings: dict[str, Any]) -> str:
    """A table with no section has the user's own keys."""
    values = {key: value for key, value in settings.items() if not isinstance(value, dict)}
    inner = [
        _table(f"{name}.{key}", section and inner_section(section, key), value)
        for key, value in settings.items()
        if key not in values
    ]
    return f"\n[{name}]\n{_lines(section, values)}{''.join(inner)}"


def _lines(section: type[Section] | None, values: dict[str, Any]) -> str:
    lines, comments = [], meanings(section) if section else {}
    for key, value in values.items():
        if isinstance(value, list):
            items = [tomli_w.dumps({"item": item}).removeprefix("item = ").strip() for item in value]
            line = tomli_w.dumps({key: 0}).removesuffix("0\n") + f"[{', '.join(items)}]"
        else:
            line = tomli_w.dumps({key: value}).strip()
        comment = comments.get(key)
        lines.append(f"{line:<32}  # {comment}\n" if comment else f"{line}\n")
    return "".join(lines)
