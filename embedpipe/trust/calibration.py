"""Temperature scaling: one number that makes probabilities honest, and keeps the order of the classes."""

from typing import Any, Literal

import numpy as np
from numpy.typing import NDArray
from pydantic import BaseModel, ConfigDict

_LEAST_CHANCE = 1e-8
_PULL_TO_ONE = 0.5  # or a few rows that are all right would make every prediction certain
_MOST_CELLS = 1_000_000


class Calibrator(BaseModel):
    model_config = ConfigDict(frozen=True, defer_build=True)

    kind: Literal["identity", "softmax", "sigmoid"] = "identity"
    temperature: float = 1.0

    def __call__(self, outputs: NDArray[Any]) -> NDArray[np.float64]:
        if self.kind == "identity":
            return outputs

        def tempered(chances: NDArray[Any]) -> NDArray[np.float64]:
            return np.maximum(chances, _LEAST_CHANCE, dtype=np.float64) ** (1 / self.temperature)

        odds = tempered(outputs)
        total = odds.sum(axis=1, keepdims=True) if self.kind == "softmax" else odds + tempered(1 - outputs)
        return (odds / total).round(8)

    @classmethod
    def fit(cls, truths: NDArray[Any], outputs: NDArray[Any]) -> "Calibrator":
        """By squared error on held-out rows. Log loss would let a few wrong labels set the temperature."""
        if outputs.shape[1] == 1 or not len(truths):
            return cls()
        rows = np.random.default_rng(0).permutation(len(truths))[: _MOST_CELLS // outputs.shape[1]]
        truths, outputs, is_multilabel = truths[rows], outputs[rows], truths.ndim == 2
        flags = truths if is_multilabel else truths[:, None] == np.arange(outputs.shape[1])

        def at(power: float) -> Calibrator:
            return cls(kind="sigmoid" if is_multilabel else "softmax", temperature=round(2**power, 4))

        def loss(power: float) -> float:
            return float(np.square(at(power)(outputs) - flags).sum() + _PULL_TO_ONE * power**2)

        best = 0.0
        for step in 2.0 ** np.arange(0, -7, -1):  # a search by halves, as SciPy's takes longer to import
            best = min(best, best - step, best + step, key=loss)
        return at(best)
