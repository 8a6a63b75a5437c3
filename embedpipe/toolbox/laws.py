"""The Chinchilla scaling law (Hoffmann et al., 2022)."""

from dataclasses import dataclass

PETAFLOP_DAY = 1e15 * 86_400
_FLOOR, _A, _ALPHA, _B, _BETA = 1.69, 406.4, 0.34, 410.7, 0.28
_TOKENS_A_PARAMETER = 20


@dataclass(frozen=True)
class Training:
    parameters: float
    tokens: float

    @property
    def flops(self) -> float:
        return 6 * self.parameters * self.tokens

    @property
    def loss(self) -> float:
        return _FLOOR + _A / self.parameters**_ALPHA + _B / self.tokens**_BETA

    @classmethod
    def by_rule(cls, flops: float) -> "Training":
        parameters = (flops / 6 / _TOKENS_A_PARAMETER) ** 0.5
        return cls(parameters, _TOKENS_A_PARAMETER * parameters)

    @classmethod
    def by_law(cls, flops: float) -> "Training":
        """Where the loss is least, along 6ND = `flops`."""
        parameters = (_ALPHA * _A / (_BETA * _B) * (flops / 6) ** _BETA) ** (1 / (_ALPHA + _BETA))
        return cls(parameters, flops / 6 / parameters)
