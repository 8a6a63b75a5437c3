"""The Chinchilla scaling law (Hoffmann et al., 2022): loss = E + A / N^alpha + B / D^beta."""

from dataclasses import dataclass

PETAFLOP_DAY = 1e15 * 86_400  # FLOPs

# The paper's fitted constants, under its own names.
_E = 1.69
_A = 406.4
_B = 410.7
_ALPHA = 0.34
_BETA = 0.28

_TOKENS_PER_PARAMETER = 20


@dataclass(frozen=True)
class Pretraining:
    """A language model of N `parameters`, trained on D `tokens`."""

    parameters: float
    tokens: float

    @property
    def flops(self) -> float:
        return 6 * self.parameters * self.tokens

    @property
    def loss(self) -> float:
        return _E + _A / self.parameters**_ALPHA + _B / self.tokens**_BETA

    @classmethod
    def by_rule(cls, flops: float) -> "Pretraining":
        """Split a compute budget by the rule of 20 tokens per parameter."""
        parameters = (flops / 6 / _TOKENS_PER_PARAMETER) ** 0.5
        return cls(parameters, _TOKENS_PER_PARAMETER * parameters)

    @classmethod
    def by_law(cls, flops: float) -> "Pretraining":
        """Split a compute budget so that the predicted loss is lowest, subject to 6ND = `flops`."""
        parameters = (_ALPHA * _A / (_BETA * _B) * (flops / 6) ** _BETA) ** (1 / (_ALPHA + _BETA))
        return cls(parameters, flops / 6 / parameters)
