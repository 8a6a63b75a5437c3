"""Whether new texts are like the training texts.

Each row is judged alone. A test of a whole file's mean would raise an alarm on a small file that happens to
hold one ordinary class.
"""

from dataclasses import dataclass
from pathlib import Path
from typing import Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.trust.proportions import wilson_lower_bound

FALSE_ALARM_RATE = 0.01  # the share of ordinary texts that count as novel
_DRIFT_SHARE = 0.15  # a file has drifted if clearly more of its texts than this are novel
_DRIFT_Z = 3
_MIN_TEXTS = 20
_MAX_TEXTS = 8000
_SHRINKAGE = 0.3  # gives a width to the directions in which the training texts do not vary


@dataclass(frozen=True)
class NoveltyDetector:
    """A Mahalanobis distance from the mean of the training vectors. It stores no single row's vector."""

    centre: NDArray[np.float32]
    whitening: NDArray[np.float32]
    limit: NDArray[np.float32]  # one squared distance

    @classmethod
    def fit(cls, vectors: NDArray[np.float32], rows: NDArray[np.int64]) -> Self | None:
        """Fit on these `rows` of `vectors`, which is (sides, rows, width). Return None for too few texts.

        The limit comes from each text's leave-one-out distance.
        """
        texts = vectors.reshape(-1, vectors.shape[-1])
        indices = np.concatenate([rows + side * vectors.shape[1] for side in range(len(vectors))])
        distinct = indices[np.unique(texts[indices, 0], return_index=True)[1]]
        if len(distinct) < _MIN_TEXTS:
            return None
        texts = texts[np.random.default_rng(0).permutation(distinct)[:_MAX_TEXTS]].astype(np.float64)
        centre = texts.mean(axis=0)
        centred = texts - centre
        variances, axes = np.linalg.eigh(centred.T @ centred)
        whitening = axes / np.sqrt(variances + _SHRINKAGE * variances.mean())
        # The Sherman-Morrison formula takes a text out of the fit, including its share of the centre.
        growth = len(texts) / (len(texts) - 1)
        leverages = growth * np.square(centred @ whitening).sum(axis=1)
        limit = np.quantile(growth * leverages / (1 - leverages), 1 - FALSE_ALARM_RATE, method="higher")
        return cls(*(np.ascontiguousarray(array, np.float32) for array in (centre, whitening, [limit])))

    def is_novel(self, vectors: NDArray[np.float32]) -> NDArray[np.bool_]:
        """For each row. A pair is novel if either of its texts is."""
        distances = np.square((vectors - self.centre) @ self.whitening).sum(axis=-1)
        return (distances > self.limit).any(axis=0)

    def save(self, path: Path) -> None:
        path.write_bytes(save(vars(self)))

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))


def has_drifted(novel_rows: int, rows: int) -> bool:
    return rows > 0 and wilson_lower_bound(novel_rows, rows, _DRIFT_Z) > _DRIFT_SHARE
