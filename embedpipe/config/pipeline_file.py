"""Reading and writing pipeline files."""

import os
import tomllib
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from embedpipe.config import local_paths
from embedpipe.config.defaults import with_default_ensemble
from embedpipe.config.section import Section
from embedpipe.config.settings import FORMAT, EncoderSettings, Pipeline
from embedpipe.config.task import Augment
from embedpipe.errors import InputError, suggest
from embedpipe.review import Review, review_folder

Settings = TypeVar("Settings", bound=Section)
Named = TypeVar("Named", EncoderSettings, Augment)
Override = str | tuple[str, Any]  # KEY=VALUE as it is typed, or a key and its value


def load(path: Path, overrides: Sequence[Override] = ()) -> Pipeline:
    """The pipeline in `path` after each `KEY=VALUE` override, with absolute paths."""
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a pipeline file, such as {path / 'pipeline.toml'}.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path, or write one with `embedpipe init`.")
    document = read_toml(path, "pipeline file")
    if isinstance(version := document.get("version"), int) and version > FORMAT:
        raise InputError(
            f"{path} has version {version}, and this embedpipe reads up to {FORMAT}. Upgrade embedpipe."
        )
    if local_paths.has_placeholders(document):
        local_paths.restore(document, Review.load(review_folder(path.parent)).paths)
    return validate(
        document, path.parent, f"{path} with the given settings" if overrides else str(path), overrides
    )


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the {kind} as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        has_escape = "\\" in str(error) or "hex" in str(error)
        hint = " Put a path with backslashes in single quotes." * has_escape
        raise InputError(f"{path} is not a valid TOML {kind}: {error}.{hint}") from None


def validate(
    document: dict[str, Any], folder: Path, origin: str, overrides: Sequence[Override] = ()
) -> Pipeline:
    """Check the settings, and anchor the paths in them at `folder`."""
    pipeline = checked(Pipeline, with_default_ensemble(document, partial(_overridden, overrides)), origin)
    local_paths.refuse_placeholders(pipeline.model_dump(), origin)
    encoders = {name: _anchored(encoder, folder) for name, encoder in pipeline.encoders.items()}
    data_dir = os.path.realpath(folder / Path(pipeline.data_dir).expanduser())
    tasks = {
        name: task.model_copy(update={"augment": task.augment and _anchored(task.augment, folder)})
        for name, task in pipeline.tasks.items()
    }
    return pipeline.model_copy(update={"data_dir": data_dir, "encoders": encoders, "tasks": tasks})


def frozen_encoder(
    keys: dict[str, Any], overrides: Sequence[Override], origin: str = "--set"
) -> EncoderSettings:
    """One encoder's settings, outside any pipeline."""
    encoder = checked(EncoderSettings, _overridden(overrides, dict(keys)), origin)
    if encoder.finetune or encoder.adapt or encoder.cross:
        raise InputError(
            f"{origin}: finetune, adapt and cross are for pipelines. Train a model, and use its encoder."
        )
    if encoder.windows == "auto" and keys.get("windows") != "auto":
        raise InputError(f"{origin}: windows=auto is for pipelines and match. Give a number, such as 8.")
    return _anchored(encoder, Path())


def _overridden(overrides: Sequence[Override], document: dict[str, Any]) -> dict[str, Any]:
    for override in overrides:
        _apply(override, document)
    return document


def checked(section: type[Settings], document: dict[str, Any], origin: str) -> Settings:
    try:
        return section.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{origin}: {_first_fault(error, document)}") from None


def _anchored(named: Named, folder: Path) -> Named:
    path = folder / Path(named.model).expanduser()
    is_path = path.is_dir() or named.model.startswith((".", "~"))
    return named.model_copy(update={"model": os.path.realpath(path)}) if is_path else named


def dumps(pipeline: Pipeline) -> str:
    """The pipeline with every default written out, so that a later default cannot change it."""
    return tomli_w.dumps(pipeline.model_dump(exclude_none=True))


def parse_value(text: str) -> Any:
    """A value typed on a command line: TOML if it is that, else a list in brackets, else a string."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        is_list = text.startswith("[") and text.endswith("]")  # a shell removes the quotes inside
        return [item.strip() for item in text[1:-1].split(",")] if is_list else text
    return text if hasattr(value, "isoformat") else value  # no setting is a date


def plain(value: Any) -> Any:
    """A copy of settings from Python, in the types that a file would give. A grid search's are NumPy's."""
    if isinstance(value, Mapping):
        return {str(key): plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return list(map(plain, value))
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    return value.tolist() if hasattr(value, "tolist") else "none" if value is None else value


def _parsed(override: str) -> tuple[str, Any]:
    key, equals, text = override.partition("=")
    if not equals or not key.strip().rpartition(".")[2]:
        raise InputError(f"--set {override} is not KEY=VALUE. Write it like --set heads.forest.trees=300.")
    return key, text if _is_path_here(key, text) else parse_value(text)


def _is_path_here(key: str, value: object) -> bool:
    """Someone who types a path means the one that their shell completed."""
    is_path = key.strip().rpartition(".")[2] in local_paths.PATH_KEYS and isinstance(value, str)
    return is_path and os.path.exists(str(value))  # noqa: PTH110 (a text may be too long for a path)


def _apply(override: Override, document: dict[str, Any]) -> None:
    key, value = _parsed(override) if isinstance(override, str) else plain(override)
    *sections, name = key.strip().split(".")
    if sections[:1] in (["tasks"], ["encoders"]) and len(sections) > 1:
        known = document.get(sections[0]) or {}
        adds_one = name in ("train", "model")
        if isinstance(known, dict) and known and sections[1] not in known and not adds_one:
            raise InputError(f"--set {key}: the file has no {sections[1]!r}. {suggest(sections[1], known)}")
    table = document
    for section in sections:
        table = table.setdefault(section, {})
        if not isinstance(table, dict):
            raise InputError(f"--set {key}: {section} is a value, so it has no keys. Set {section} itself.")

    def anchored(given: Any) -> Any:
        return os.path.realpath(given) if _is_path_here(key, given) else given

    table[name] = list(map(anchored, value)) if isinstance(value, list) else anchored(value)


def _first_fault(error: ValidationError, document: dict[str, Any]) -> str:
    faults = error.errors()
    first = faults[0]
    if first["type"] == "missing":
        return f"{'.'.join(map(str, first['loc']))} is missing. Add it."
    if first["type"] == "too_short":
        return f"{'.'.join(map(str, first['loc']))} is empty. Give at least one."
    if first["loc"][-1:] == ("[key]",):
        return f"the name {first['input']!r} must be at most 60 letters, digits, _ and -. Rename it."
    # pydantic ends a place with the union's branch, and reports each branch on its own.
    place, value = [], document
    for step in first["loc"]:
        if not isinstance(value, dict) or step not in value:
            break
        place.append(str(step))
        value = value[str(step)]
    causes = [fault["msg"] for fault in faults if fault["input"] is first["input"]][:2]
    cause = " or ".join(dict.fromkeys(causes))
    cause = cause.replace("Value error, ", "").replace("Input should be", "expected", 1)
    cause = cause.replace("Input should be ", "")
    key = ".".join(place)
    subject = (f"in [{key}], " if key else "") if isinstance(value, dict) else f"{key} is {value!r}: "
    return subject + cause + ("" if cause.endswith((".", "?")) else ".")
