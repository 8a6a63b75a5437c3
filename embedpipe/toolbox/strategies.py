"""The ways to pick a language model's next token. Each has one setting, and does nothing else."""

import math
from dataclasses import dataclass

from embedpipe.errors import InputError

# Each strategy's option, and that option's default.
SETTINGS = {
    "greedy": ("", 1),
    "beam": ("--beams", 4),
    "top-k": ("--top-k", 50),
    "temperature": ("--temperature", 0.7),
    "top-p": ("--top-p", 0.9),
}
_MOST_BEAMS = 64


@dataclass(frozen=True)
class Strategy:
    name: str
    value: float

    @classmethod
    def of(cls, name: str, given: dict[str, float | None]) -> "Strategy":
        """`given` has each option's value, or None."""
        own, default = SETTINGS[name]
        for other, (option, _) in SETTINGS.items():
            if option != own and given.get(option) is not None:
                raise InputError(f"{option} is for --strategy {other}, not {name}. Leave one of them out.")
        value = default if given.get(own) is None else given[own]
        most = {"top-p": 1, "beam": _MOST_BEAMS}.get(name, math.inf)
        if value is None or not (0 < value <= most and math.isfinite(value)):
            wanted = "above 0" + f" and at most {most}" * math.isfinite(most)
            raise InputError(f"{own} {value:g} is impossible. Give a number {wanted}, such as {default}.")
        return cls(name, value)

    @property
    def draws(self) -> bool:
        return self.name not in ("greedy", "beam")
