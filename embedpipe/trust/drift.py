"""Whether new texts are like the training texts.

Each row is judged alone. A test of a whole file's mean would cry out at a small file of one ordinary class.
"""

from dataclasses import dataclass
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.shares import least_share

UNUSUAL_SHARE = 0.01  # of texts like the training texts
_ALARM_SHARE, _STANDARD_ERRORS = 0.15, 3
_LEAST_TEXTS, _MOST_TEXTS, _SHRINKAGE = 20, 8000, 0.3


@dataclass(frozen=True)
class UsualTexts:
    """An ellipsoid around the training rows' vectors. It holds no one row's."""

    centre: NDArray[np.float32]
    whitening: NDArray[np.float32]
    limit: NDArray[np.float32]  # one squared distance

    @classmethod
    def fit(cls, vectors: NDArray[np.float32], rows: NDArray[np.int64]) -> "UsualTexts | None":
        """`vectors` is (sides, rows, width), of which only `rows` count.

        The limit comes from each text's distance to all the others.
        """
        texts = vectors.reshape(-1, vectors.shape[-1])
        places = np.concatenate([rows + side * vectors.shape[1] for side in range(len(vectors))])
        distinct = places[np.unique(texts[places, 0], return_index=True)[1]]
        if len(distinct) < _LEAST_TEXTS:
            return None
        texts = texts[np.random.default_rng(0).permutation(distinct)[:_MOST_TEXTS]].astype(np.float64)
        centred = texts - (centre := texts.mean(axis=0))
        spreads, axes = np.linalg.eigh(centred.T @ centred)
        whitening = axes / np.sqrt(spreads + _SHRINKAGE * spreads.mean())  # an unused axis needs a width too
        # Sherman and Morrison's formula takes a text out of the fit, with its share of the centre.
        growth = len(texts) / (len(texts) - 1)
        within = growth * np.square(centred @ whitening).sum(axis=1)
        limit = np.quantile(growth * within / (1 - within), 1 - UNUSUAL_SHARE, method="higher")
        return cls(*(np.ascontiguousarray(each, np.float32) for each in (centre, whitening, [limit])))

    def are_unusual(self, vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
        """A pair is unusual if either text is."""
        return (np.square((vectors - self.centre) @ self.whitening).sum(axis=-1) > self.limit).any(axis=0)

    def save(self, path: Path) -> None:
        path.write_bytes(save(vars(self)))

    @classmethod
    def load(cls, path: Path) -> "UsualTexts":
        return cls(**load_file(path))


def has_drifted(unusual_rows: int, rows: int) -> bool:
    return bool(rows) and least_share(unusual_rows, rows, _STANDARD_ERRORS) > _ALARM_SHARE
