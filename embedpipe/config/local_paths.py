"""The paths in a model's pipeline file, which must not show how the trainer's machine is laid out.

A path that is near the model becomes a relative one. Any other becomes a placeholder, and the review folder
keeps what it stands for.
"""

import os
import tomllib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import tomli_w

from embedpipe.errors import InputError

PLACEHOLDER = "<local>"
PATH_KEYS = "data_dir", "train", "valid", "corrections", "model", "file"


class _PathKey(NamedTuple):
    name: str  # as --set takes it
    table: Any
    key: str | int  # a place, if the table is a list of files

    @property
    def value(self) -> str:
        return self.table[self.key]

    @property
    def is_data_file(self) -> bool:
        """These are relative to `data_dir`, and the others to the pipeline file."""
        return self.key not in ("data_dir", "model")


def _path_keys(table: dict[str, Any], place: tuple[str, ...] = ()) -> Iterator[_PathKey]:
    for key, value in table.items():
        if isinstance(value, dict) and (len(place) != 2 or key in ("adapt", "augment")):
            yield from _path_keys(value, (*place, key))
        elif key in PATH_KEYS and isinstance(value, str):
            yield _PathKey(".".join([*place, key]), table, key)
        elif key == "train" and isinstance(value, list):
            places = (index for index, file in enumerate(value) if isinstance(file, str))
            yield from (_PathKey(f"{'.'.join([*place, key])}[{index}]", value, index) for index in places)


def relative_if_near(path: Path, start: Path) -> str | None:
    """None, if the way leads through the root or out of the home folder, and so would spell out the path."""
    shared = next((each for each in (start, *start.parents) if path.is_relative_to(each)), None)
    if not shared or shared == shared.parent or shared in Path.home().parents:
        return None
    return Path(os.path.relpath(path, start)).as_posix()


def hide(text: str) -> tuple[str, dict[str, str]]:
    """A pipeline file with placeholders for its absolute paths, and the path of each key that has one."""
    document = tomllib.loads(text)
    keys, data_dir = [each for each in _path_keys(document) if each.value], Path(document["data_dir"])
    files = {
        each.name: _located(data_dir / Path(each.value).expanduser()) for each in keys if each.is_data_file
    }

    def is_in_data_dir(file: Path) -> bool:
        return file.is_relative_to(data_dir) and bool(relative_if_near(file, data_dir))

    if not any(map(is_in_data_dir, files.values())):
        data_dir = next(iter(files.values())).parent
    paths, document["data_dir"] = {"data_dir": str(data_dir)}, PLACEHOLDER
    for each in keys:
        path = files.get(each.name, Path(each.value))
        if each.is_data_file and (is_in_data_dir(path) or path.parent == data_dir):
            each.table[each.key] = path.relative_to(data_dir).as_posix()
        elif path.is_absolute():
            paths[each.name], each.table[each.key] = str(path), f"{PLACEHOLDER}/{path.name}"
    return tomli_w.dumps(document), paths


def _located(file: Path) -> Path:
    """A file that is a link stays one, as its owner may point it at newer data."""
    return file.parent.resolve() / file.name


def make_relative(text: str, paths: Mapping[str, str], folder: Path, moved: Mapping[Path, Path]) -> str:
    """What `hide` gave, for a file in `folder`: a path that is near it takes the place of its placeholder."""
    if not paths:
        return text
    document = tomllib.loads(text)
    for each in _path_keys(document):
        start = Path(paths["data_dir"]) if each.is_data_file else folder
        path = Path(paths.get(each.name, start / each.value))
        if (each.name in paths or path in moved) and (
            relative := relative_if_near(moved.get(path, path), start)
        ):
            is_like_a_hub_name = each.key == "model" and not relative.startswith(".")
            each.table[each.key] = f"./{relative}" if is_like_a_hub_name else relative
    return tomli_w.dumps(document)


def restore(document: dict[str, Any], paths: Mapping[str, str]) -> None:
    for each in _path_keys(document):
        if each.value.startswith(PLACEHOLDER) and each.name in paths:
            each.table[each.key] = paths[each.name]


def has_placeholders(document: dict[str, Any]) -> bool:
    return any(each.value.startswith(PLACEHOLDER) for each in _path_keys(document))


def refuse_placeholders(document: dict[str, Any], origin: str) -> None:
    for each in _path_keys(document):
        if each.value.startswith(PLACEHOLDER):
            raise InputError(
                f"{origin}: {each.name} is {each.value!r}, which stands for a place on the machine that "
                f"trained the model. Name the place with --set {each.name.partition('[')[0]}=PATH."
            )
