"""What a gate found."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from embedpipe.errors import GateError


@dataclass(frozen=True)
class GateResult:
    gate: str
    holds: bool
    message: str
    figures: Mapping[str, Any] = field(default_factory=dict)

    def as_json(self) -> dict[str, Any]:
        return {"gate": self.gate, "holds": self.holds, **self.figures}


def enforce(results: Sequence[GateResult], data: Mapping[str, Any], ending: str = "") -> dict[str, Any]:
    """`data` with the gates' figures. If one does not hold, the error carries the same."""
    data = {**data, "gates": [result.as_json() for result in results]}
    if failures := [result.message for result in results if not result.holds]:
        raise GateError(" ".join([*failures, ending]).strip(), data)
    return data
