"""Decoding strategies: the ways to pick a language model's next token. Each has at most one setting."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from embedpipe.errors import InputError


@dataclass(frozen=True)
class _Setting:
    option: str
    default: float
    maximum: float = math.inf


_SETTINGS = {
    "beam": _Setting("--beams", 4, maximum=64),
    "top-k": _Setting("--top-k", 50),
    "temperature": _Setting("--temperature", 0.7),
    "top-p": _Setting("--top-p", 0.9, maximum=1),
}


@dataclass(frozen=True)
class Strategy:
    name: str
    value: float  # of its setting; greedy decoding has 1, as it keeps one token

    @classmethod
    def of(cls, name: str, options: Mapping[str, float | None]) -> "Strategy":
        """Check the options against the named strategy. An option that was not given is None."""
        for other, setting in _SETTINGS.items():
            if other != name and options.get(setting.option) is not None:
                raise InputError(
                    f"{setting.option} is for --strategy {other}, not {name}. Remove one of them."
                )
        if name == "greedy":
            return cls(name, 1)
        setting = _SETTINGS[name]
        value = options.get(setting.option)
        if value is None:
            return cls(name, setting.default)
        if not (0 < value <= setting.maximum and math.isfinite(value)):
            expected = "above 0"
            if math.isfinite(setting.maximum):
                expected += f" and at most {setting.maximum}"
            raise InputError(
                f"{setting.option} {value:g} is out of range. "
                f"Give a number {expected}, such as {setting.default}."
            )
        return cls(name, value)

    @property
    def is_sampling(self) -> bool:
        return self.name not in ("greedy", "beam")
