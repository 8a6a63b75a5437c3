"""Keeping absolute paths out of a fitted estimator's pickle, where they would reveal the machine's layout.

Predicting needs none of these paths. One that is near the working directory is stored relative to it, and any
other as a placeholder.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path

from embedpipe.config.local_paths import PLACEHOLDER, is_path_key, relative_if_near

_MARK = "_relative_path"  # the key of the dict that stands for a path in a pickle


def without_paths(state: dict[str, object]) -> dict[str, object]:
    """Return an estimator's state with a marked dict in place of each absolute path."""

    def hide(value: object) -> object:
        if not (isinstance(value, str | os.PathLike) and Path(value).is_absolute()):
            return value
        relative = relative_if_near(Path(value), Path.cwd()) or f"{PLACEHOLDER}/{Path(value).name}"
        return {_MARK: relative, "is_text": isinstance(value, str)}

    return _convert_paths(state, hide)


def with_paths(state: dict[str, object]) -> dict[str, object]:
    """Undo `without_paths`. A path that does not exist here becomes a placeholder."""

    def restore(value: object) -> object:
        if not (isinstance(value, dict) and _MARK in value):
            return value
        path = Path(value[_MARK]).resolve()
        if not path.exists():
            return f"{PLACEHOLDER}/{path.name}"  # fitting again then asks for the real path
        return str(path) if value["is_text"] else path

    state = _convert_paths(state, restore)
    if str(state.get("artifacts")).startswith(PLACEHOLDER):
        state["artifacts"] = None
    return state


def _convert_paths(state: dict[str, object], convert: Callable[[object], object]) -> dict[str, object]:
    """Apply `convert` to each parameter and setting that may hold a path."""

    def convert_setting(key: str, value: object) -> object:
        if not isinstance(value, Mapping):
            return convert(value) if is_path_key(key) else value
        if _MARK in value:  # earlier pickles also marked the values of keys that are not paths
            return convert(value)
        prefix = f"{key}." if key else ""
        return {name: convert_setting(f"{prefix}{name}", item) for name, item in value.items()}

    parameters = {name: convert(state[name]) for name in ("encoder", "artifacts") if name in state}
    return state | parameters | {"settings": convert_setting("", state.get("settings"))}
