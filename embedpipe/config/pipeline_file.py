"""Reading and writing pipeline files.

Reading has four steps: parse the TOML, upgrade it from format 1, apply the overrides, and validate.
A "document" is the parsed TOML, or a Python dict of the same keys.
"""

import os
import tomllib
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, TypeVar

import tomli_w
from pydantic import ValidationError

from embedpipe.config import local_paths
from embedpipe.config.section import Section
from embedpipe.config.settings import FORMAT, EncoderSettings, Pipeline
from embedpipe.config.task import Augment
from embedpipe.config.upgrade import named_heads, upgrade
from embedpipe.errors import InputError, suggest
from embedpipe.reporting import Reporter
from embedpipe.review import Review, review_folder

Settings = TypeVar("Settings", bound=Section)
WithModel = TypeVar("WithModel", EncoderSettings, Augment)
Override = str | tuple[str, Any]  # KEY=VALUE as typed after --set, or a dotted key and its value

# The key that adds a task or an encoder. Any other key under an unknown name is taken for a typing mistake.
_DEFINING_KEYS = {"tasks": "train", "encoders": "model"}


def load(path: Path, overrides: Sequence[Override] = (), reporter: Reporter | None = None) -> Pipeline:
    """Read a pipeline file and apply the overrides. The result has absolute paths.

    `reporter` gets a note wherever the file or an override may not mean what its author expects.
    """
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a pipeline file, such as {path / 'pipeline.toml'}.")
    if not path.exists():
        raise InputError(f"{path} does not exist. Check the path, or write one with `embedpipe init`.")
    document = read_toml(path, "pipeline file")
    _refuse_newer_format(document, str(path))
    if "version" not in document:
        document["version"] = 1
        heads = named_heads(document)
        if heads and reporter:
            reporter.note(
                f"{path} has no version, so it is read as format 1: only the heads that it names "
                f"({', '.join(heads)}) are fitted, with the old defaults. To move to format 2, where "
                "[heads.NAME] only adjusts a head and a task's heads = [...] selects them, put version = 2 "
                "at the top."
            )
    if local_paths.has_placeholders(document):
        local_paths.restore(document, Review.load(review_folder(path.parent)).paths)
    origin = f"{path} with the given settings" if overrides else str(path)
    return validate(document, path.parent, origin, overrides, reporter)


def read_toml(path: Path, kind: str) -> dict[str, Any]:
    """Parse a TOML file. `kind` is what error messages call it."""
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save the {kind} as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        message = f"{path} is not a valid TOML {kind}: {error}."
        if "\\" in str(error) or "hex" in str(error):
            message += " Put a path with backslashes in single quotes."
        raise InputError(message) from None


def validate(
    document: dict[str, Any],
    folder: Path,
    origin: str,
    overrides: Sequence[Override] = (),
    reporter: Reporter | None = None,
) -> Pipeline:
    """Apply the overrides to a copy of the document, validate it, and resolve its paths from `folder`.

    The document is in the current format unless it says `version = 1`. `origin` begins each error message.
    `reporter` gets a note for each override of a head that no task selects.
    """
    _refuse_newer_format(document, origin)
    if document.get("version") == 1:
        document = upgrade(document, _default_encoder(overrides))
    pipeline = checked(Pipeline, _with_overrides(document, overrides), origin)
    local_paths.refuse_placeholders(pipeline.model_dump(), origin)
    if reporter:
        _note_unused_heads(pipeline, overrides, reporter)
    return _resolve_paths(pipeline, folder)


def frozen_encoder(
    keys: dict[str, Any], overrides: Sequence[Override], origin: str = "--set"
) -> EncoderSettings:
    """Return the settings of an encoder that is used outside a pipeline.

    There are no training texts to choose the windows from. So the encoder reads one window by default, and
    `auto` is allowed only if the caller has it in `keys`.
    """
    default_windows = keys.get("windows", 1)
    document = _with_overrides(keys, overrides)
    if document.get("windows") is None:
        document["windows"] = default_windows
    encoder = checked(EncoderSettings, document, origin)
    if encoder.finetune or encoder.adapt or encoder.cross:
        raise InputError(
            f"{origin}: finetune, adapt and cross are for pipelines. Train a model, and use its encoder."
        )
    if encoder.windows == "auto" and default_windows != "auto":
        raise InputError(f"{origin}: windows=auto is for pipelines and match. Give a number, such as 8.")
    return _resolve_model(encoder, Path())


def checked(section: type[Settings], document: dict[str, Any], origin: str) -> Settings:
    """Validate a document as `section`, and raise its first mistake as an `InputError`."""
    try:
        return section.model_validate(document)
    except ValidationError as error:
        raise InputError(f"{origin}: {_describe_first_error(error, document)}") from None


def dumps(pipeline: Pipeline) -> str:
    """Return the pipeline as TOML. Every default is written out, so a later release cannot change it."""
    return tomli_w.dumps(pipeline.with_explicit_heads().model_dump(exclude_none=True))


def parse_value(text: str) -> Any:
    """Parse a value from the command line: as TOML, else as a list in brackets, else as a string."""
    try:
        value = tomllib.loads(f"value = {text}")["value"]
    except tomllib.TOMLDecodeError:
        if text.startswith("[") and text.endswith("]"):  # a shell removes the quotes around the items
            return [item.strip() for item in text[1:-1].split(",")]
        return text
    return text if hasattr(value, "isoformat") else value  # no setting is a date


def plain(value: Any) -> Any:
    """Copy settings from Python, converting paths, tuples and NumPy values to the types that TOML has.

    None is kept, because its meaning depends on the key. See `section.NoneMeans`.
    """
    if isinstance(value, Mapping):
        return {str(key): plain(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [plain(item) for item in value]
    if isinstance(value, os.PathLike):
        return os.fspath(value)
    if hasattr(value, "tolist"):
        return value.tolist()
    return value


def _refuse_newer_format(document: dict[str, Any], origin: str) -> None:
    version = document.get("version")
    if isinstance(version, int) and version > FORMAT:
        raise InputError(
            f"{origin} has version {version}, and this embedpipe reads up to {FORMAT}. Upgrade embedpipe."
        )


def _default_encoder(overrides: Sequence[Override]) -> str:
    """In a file that defines no encoder, the one that an override names takes the place of `main`."""
    for override in overrides:
        key, _ = _key_and_value(override)
        if key.startswith("encoders."):
            return key.split(".")[1]
    return "main"


def _note_unused_heads(pipeline: Pipeline, overrides: Sequence[Override], reporter: Reporter) -> None:
    selected = {head for task in pipeline.tasks for head in pipeline.heads_of(task)}
    for override in overrides:
        key, _ = _key_and_value(override)
        match key.split("."):
            case ["heads", head, *_] if head not in selected:
                reporter.note(f"{key} has no effect, as no task selects {head}. Add it to tasks.NAME.heads.")


def _resolve_paths(pipeline: Pipeline, folder: Path) -> Pipeline:
    data_dir = os.path.realpath(folder / Path(pipeline.data_dir).expanduser())
    encoders = {name: _resolve_model(encoder, folder) for name, encoder in pipeline.encoders.items()}
    tasks = dict(pipeline.tasks)
    for name, task in pipeline.tasks.items():
        if task.augment:
            tasks[name] = task.model_copy(update={"augment": _resolve_model(task.augment, folder)})
    return pipeline.model_copy(update={"data_dir": data_dir, "encoders": encoders, "tasks": tasks})


def _resolve_model(settings: WithModel, folder: Path) -> WithModel:
    """Make `model` an absolute path, unless it is a Hub name."""
    path = folder / Path(settings.model).expanduser()
    if path.is_dir() or settings.model.startswith((".", "~")):
        return settings.model_copy(update={"model": os.path.realpath(path)})
    return settings


def _with_overrides(document: dict[str, Any], overrides: Sequence[Override]) -> dict[str, Any]:
    document = plain(document)
    for override in overrides:
        key, value = _key_and_value(override)
        _refuse_unknown_name(document, key)
        _set(document, key, value)
    return document


def _key_and_value(override: Override) -> tuple[str, Any]:
    if isinstance(override, str):
        key, equals, text = override.partition("=")
        key = key.strip()
        if not equals or not key.rpartition(".")[2]:
            raise InputError(
                f"--set {override} is not KEY=VALUE. Write it like --set heads.forest.trees=300."
            )
        # A file's name may look like a number or a list.
        value = text if local_paths.is_path_key(key) and _exists(text) else parse_value(text)
    else:
        key, value = plain(override)
        key = key.strip()
    if local_paths.is_path_key(key):
        value = _resolve_from_current_folder(value)
    return key, value


def _resolve_from_current_folder(value: Any) -> Any:
    """Make a path absolute if it exists here, as that is the one that the user's shell completed."""
    if isinstance(value, list):
        return [_resolve_from_current_folder(item) for item in value]
    if isinstance(value, str) and _exists(value):
        return os.path.realpath(value)
    return value


def _exists(text: str) -> bool:
    return os.path.exists(text)  # noqa: PTH110 (Path.exists raises if the text is too long for a path)


def _refuse_unknown_name(document: dict[str, Any], key: str) -> None:
    """Refuse a key of a task or an encoder that the document lacks, unless that key defines a new one."""
    parts = key.split(".")
    if len(parts) < 3 or parts[0] not in _DEFINING_KEYS:
        return
    group, name, *rest = parts
    known = document.get(group)
    if isinstance(known, dict) and known and name not in known and rest != [_DEFINING_KEYS[group]]:
        raise InputError(f"--set {key}: the file has no {name!r}. {suggest(name, known)}")


def _set(document: dict[str, Any], key: str, value: Any) -> None:
    """Set a dotted key. Setting a key of a table that is absent or off turns that table on."""
    *sections, name = key.split(".")
    table = document
    for section in sections:
        if table.get(section) in (None, "none"):
            table[section] = {}
        table = table[section]
        if not isinstance(table, dict):
            raise InputError(f"--set {key}: {section} is a value, so it has no keys. Set {section} itself.")
    table[name] = value


def _describe_first_error(error: ValidationError, document: dict[str, Any]) -> str:
    errors = error.errors()
    first = errors[0]
    location = ".".join(map(str, first["loc"]))
    if first["type"] == "missing":
        return f"{location} is missing. Add it."
    if first["type"] == "too_short":
        return f"{location} is empty. Give at least one."
    if first["loc"][-1:] == ("[key]",):
        return f"the name {first['input']!r} must be at most 60 letters, digits, _ and -. Rename it."

    # pydantic reports each branch of a union as an error of its own.
    causes = [branch["msg"] for branch in errors if branch["input"] is first["input"]][:2]
    cause = " or ".join(dict.fromkeys(causes))
    cause = cause.replace("Value error, ", "").replace("Input should be", "expected", 1)
    cause = cause.replace("Input should be ", "")
    if not cause.endswith((".", "?")):
        cause += "."

    key, value = _look_up(document, first["loc"])
    if not isinstance(value, dict):
        return f"{key} is {value!r}: {cause}"
    if key:
        return f"in [{key}], {cause}"
    return cause


def _look_up(document: dict[str, Any], location: Sequence[int | str]) -> tuple[str, object]:
    """Return the dotted key and the value at an error's location, which may end with a union's branch."""
    parts = []
    value: object = document
    for part in location:
        if not isinstance(value, dict) or part not in value:
            break
        parts.append(str(part))
        value = value[part]
    return ".".join(parts), value
