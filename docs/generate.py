"""Write docs/cli.md and docs/settings.md from the code. A test fails while either is out of date."""

import inspect
import json
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from typer.main import get_command

from embedpipe.cli.app import build_app
from embedpipe.config.section import Section
from embedpipe.config.settings import Pipeline

NOTICE = "<!-- `make docs` writes this page from the code. -->"
SHARED_PANELS = ("Reading the file", "Machine", "Output")  # their options are listed once, at the end
NAMED_TABLES = ("tasks", "encoders")  # each holds tables that the user names
SETTINGS_INTRODUCTION = (
    "This page lists every key of a [pipeline file](pipelines.md#the-file). A key has the same meaning and "
    "the same default in a file, in `--set` and in Python, and `train` uses these defaults. A blank default "
    "means that the key is empty."
)


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = []
    for row in [header, ["---"] * len(header), *rows]:
        cells = [cell.replace("|", "\\|") for cell in row]
        lines.append(f"| {' | '.join(cells)} |")
    return "\n".join(lines)


def commands(group: Any = None, prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield every command with its full name, such as `plan run`."""
    group = group or get_command(build_app())
    for name, command in group.commands.items():
        if hasattr(command, "commands"):
            yield from commands(command, f"{name} ")
        else:
            yield prefix + name, command


def choices_of(annotation: Any) -> list[str]:
    """Return the values of the enums in a type annotation."""
    if isinstance(annotation, EnumType):
        return list(annotation)
    if get_origin(annotation) is Literal:
        return list(get_args(annotation))
    return [choice for inner in get_args(annotation) for choice in choices_of(inner)]


def option_row(command: Any, option: Any) -> list[str]:
    if option.param_type_name == "argument":
        name = option.metavar or option.name.upper()
        return [f"`{name}`", "" if option.required else "optional", option.help]
    usage = " / ".join([option.opts[0], *option.secondary_opts])
    if not option.is_flag:
        annotation = inspect.signature(command.callback).parameters[option.name].annotation
        choices = "|".join(choices_of(annotation))
        usage += f" {option.metavar or choices or 'VALUE'}"
        if option.multiple:
            usage += "..."
    return [f"`{usage}`", option_default(option), option.help]


def option_default(option: Any) -> str:
    if option.required:
        return "required"
    if isinstance(option.show_default, str):
        return option.show_default
    if option.default is None or option.default is False:
        return ""
    return str(option.default)


def cli_page() -> Iterator[str]:
    """Yield the paragraphs of cli.md."""
    yield "# Commands"
    yield NOTICE
    yield "`embedpipe --version` shows the version, and `embedpipe --install-completion` sets up your shell."
    shared_rows: dict[str, dict[str, list[str]]] = {panel: {} for panel in SHARED_PANELS}
    header = ["Option", "Default", "Meaning"]
    for name, command in commands():
        purpose, _, example = " ".join(command.help.split()).partition("Example: ")
        rows = []
        shared_flags = []
        for option in command.params:
            if option.rich_help_panel in shared_rows:
                shared_rows[option.rich_help_panel][option.name] = option_row(command, option)
                shared_flags.append(f"`{option.opts[0]}`")
            else:
                rows.append(option_row(command, option))
        yield f"## `{name}`"
        yield purpose.strip()
        yield f"    {example}"
        if rows:
            yield table(header, rows)
        yield f"[Shared options](#shared-options): {', '.join(shared_flags)}."
    yield "## Shared options"
    yield table(header, [row for panel in shared_rows.values() for row in panel.values()])


def settings_tables(name: str, section: type[Section]) -> Iterator[str]:
    """Yield the paragraphs about one table of the pipeline file, and about the tables inside it."""
    yield f"## `[{name}]`" if name else "## Top level"
    yield inspect.getdoc(section)
    descriptions = section.key_descriptions()
    if descriptions:
        # The class's own keys come before those that it inherits.
        keys = sorted(descriptions, key=lambda key: key not in section.__annotations__)
        rows = [[f"`{key}`", key_default(section, key), descriptions[key]] for key in keys]
        yield table(["Key", "Default", "Meaning"], rows)
    for key in section.model_fields:
        if key not in descriptions:
            inner_name = f"{name}.{key}" if name else key
            if key in NAMED_TABLES:
                inner_name += ".NAME"
            yield from settings_tables(inner_name, section.subsection(key))


def key_default(section: type[Section], key: str) -> str:
    field = section.model_fields[key]
    if field.is_required():
        return "required"
    if field.default in (None, "", [], {}):
        return ""
    return f"`{json.dumps(field.default)}`"


def pages() -> dict[str, str]:
    """Return the text of each generated page, by its file name."""
    paragraphs = {
        "cli.md": cli_page(),
        "settings.md": ["# Settings", NOTICE, SETTINGS_INTRODUCTION, *settings_tables("", Pipeline)],
    }
    return {name: "\n\n".join(page) + "\n" for name, page in paragraphs.items()}


if __name__ == "__main__":
    for name, page in pages().items():
        Path(__file__).with_name(name).write_text(page, encoding="utf-8")
