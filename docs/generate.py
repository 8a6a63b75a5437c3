"""Write docs/cli.md and docs/settings.md from the code. A test fails while either is out of date."""

import inspect
import json
from collections.abc import Iterator
from enum import EnumType
from pathlib import Path
from typing import Any, get_args

from typer.main import get_command

from embedpipe.cli.app import build_app
from embedpipe.config.meanings import inner_section, meanings
from embedpipe.config.section import Section
from embedpipe.config.settings import Pipeline

NOTICE = "<!-- `make docs` writes this page from the code. -->"
SHARED_PANELS = "Reading the file", "Machine", "Output"


def table(header: list[str], rows: list[list[str]]) -> str:
    lines = ([cell.replace("|", "\\|") for cell in row] for row in [header, ["---"] * len(header), *rows])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def commands(group: Any = None, words: str = "") -> Iterator[tuple[str, Any]]:
    for name, command in (group or get_command(build_app())).commands.items():
        yield from (
            commands(command, f"{name} ") if hasattr(command, "commands") else [(words + name, command)]
        )


def choices_of(annotation: Any) -> list[str]:
    if isinstance(annotation, EnumType):
        return list(annotation)
    return [choice for inner in get_args(annotation) for choice in choices_of(inner)]


def option_row(command: Any, option: Any) -> list[str]:
    if option.param_type_name == "argument":
        return [
            f"`{option.metavar or option.name.upper()}`",
            "" if option.required else "optional",
            option.help,
        ]
    choices = "|".join(choices_of(inspect.signature(command.callback).parameters[option.name].annotation))
    value = "" if option.is_flag else f" {option.metavar or choices or 'VALUE'}" + "..." * option.multiple
    default = option.show_default if isinstance(option.show_default, str) else option.default
    shown = "required" if option.required else "" if default is None or default is False else str(default)
    return [f"`{' / '.join([option.opts[0], *option.secondary_opts])}{value}`", shown, option.help]


def cli_page() -> Iterator[str]:
    yield from ("# Commands", NOTICE)
    yield "`embedpipe --version` shows the version, and `embedpipe --install-completion` sets up your shell."
    shared: dict[str, dict[str, list[str]]] = {panel: {} for panel in SHARED_PANELS}
    header = ["Option", "Default", "Meaning"]
    for name, command in commands():
        purpose, _, example = " ".join(command.help.split()).partition("Example: ")
        rows, common = [], []
        for option in command.params:
            if option.rich_help_panel in shared:
                shared[option.rich_help_panel][option.name] = option_row(command, option)
                common.append(f"`{option.opts[0]}`")
            else:
                rows.append(option_row(command, option))
        yield from (f"## `{name}`", purpose.strip(), f"    {example}")
        yield from [table(header, rows)] if rows else ()
        yield f"[Shared options](#shared-options): {', '.join(common)}."
    yield "## Shared options"
    yield table(header, [row for panel in shared.values() for row in panel.values()])


def settings_tables(name: str, section: type[Section]) -> Iterator[str]:
    explained = meanings(section)
    own_first = sorted(explained, key=lambda key: key not in section.__annotations__)
    if name != "heads":
        yield f"## `[{name}]`" if name else "## Top level"
        yield from [inspect.cleandoc(section.__doc__)] if section.__doc__ else ()
    if explained:
        yield table(
            ["Key", "Default", "Meaning"],
            [[f"`{key}`", default_of(section, key), explained[key]] for key in own_first],
        )
    for key in section.model_fields:
        if key not in explained:
            is_named = key in ("tasks", "encoders")
            yield from settings_tables(
                f"{name}.{key}".strip(".") + ".NAME" * is_named, inner_section(section, key)
            )


def default_of(section: type[Section], key: str) -> str:
    field = section.model_fields[key]
    return (
        "required"
        if field.is_required()
        else ""
        if field.default in (None, "", [], {})
        else f"`{json.dumps(field.default)}`"
    )


def pages() -> dict[str, str]:
    about = (
        "The keys of a [pipeline file](pipelines.md#the-file). A table with no key in it has the defaults."
    )
    parts = {
        "cli.md": cli_page(),
        "settings.md": ["# Settings", NOTICE, about, *settings_tables("", Pipeline)],
    }
    return {name: "\n\n".join(page) + "\n" for name, page in parts.items()}


if __name__ == "__main__":
    for name, page in pages().items():
        Path(__file__).with_name(name).write_text(page, encoding="utf-8")
