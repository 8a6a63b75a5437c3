"""A fitted estimator's parameters that are absolute paths, which its pickle must not hold.

Predicting needs none of them. One that is near the current folder is stored relative to it.
"""

import os
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from embedpipe.config.local_paths import PATH_KEYS, PLACEHOLDER, relative_if_near

_MARK = "_relative_path"


def without_paths(state: dict[str, Any]) -> dict[str, Any]:
    def stored(value: Any) -> Any:
        if not (isinstance(value, str | os.PathLike) and Path(value).is_absolute()):
            return value
        relative = relative_if_near(Path(value), Path.cwd()) or f"{PLACEHOLDER}/{Path(value).name}"
        return {_MARK: relative, "is_text": isinstance(value, str)}

    return _converted(state, stored)


def with_paths(state: dict[str, Any]) -> dict[str, Any]:
    def restored(value: Any) -> Any:
        if not (isinstance(value, dict) and _MARK in value):
            return value
        if not (path := Path(value[_MARK]).resolve()).exists():
            return f"{PLACEHOLDER}/{path.name}"  # fitting again then asks for it
        return str(path) if value["is_text"] else path

    state = _converted(state, restored)
    if str(state.get("artifacts")).startswith(PLACEHOLDER):
        state["artifacts"] = None
    return state


def _converted(state: dict[str, Any], convert: Callable[[Any], Any]) -> dict[str, Any]:
    def nested(key: str, value: Any) -> Any:
        if isinstance(value, Mapping) and _MARK not in value:
            return {name: nested(name, each) for name, each in value.items()}
        return convert(value) if str(key).rpartition(".")[2] in PATH_KEYS else value

    parameters = {name: convert(state[name]) for name in ("encoder", "artifacts") if name in state}
    return state | parameters | {"settings": nested("settings", state.get("settings"))}
