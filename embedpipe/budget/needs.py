"""What a node of a pipeline needs."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Needs:
    stage: str
    name: str
    seconds: float
    tokens: int = 0
    flops: float = 0
    memory: int = 0  # at the peak, in bytes
    disk: int = 0
    encoder_seconds: float = 0  # the part of `seconds` that a GPU would take over

    @property
    def figures(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in ("tokens", "flops", "memory", "disk", "seconds")}

    @classmethod
    def total(cls, parts: Sequence["Needs"]) -> "Needs":
        sums = {
            name: sum(getattr(part, name) for part in parts)
            for name in ("seconds", "tokens", "flops", "disk", "encoder_seconds")
        }
        return cls("", "", memory=max((part.memory for part in parts), default=0), **sums)
