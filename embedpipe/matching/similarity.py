"""How alike two texts are: a blend of their vectors' cosine and that of their rarest character n-grams.

An encoder takes KX-TG1033S and KX-TG1034S for one product. N-grams know nothing of a paraphrase.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.compiled import kernel
from embedpipe.features.ngrams import Sparse, Vocabulary, stacked

NGRAM_SHARE = 0.4  # of the score; chosen on the training files of Quora and Abt-Buy
_NGRAMS_KEPT = 64  # of a text, which bounds the work for a long one
_TEXTS_COUNTED, _TEXTS_AT_ONCE = 200_000, 4096
_JOINERS = str.maketrans("", "", "-/")  # each shop writes a code with its own


@dataclass(frozen=True)
class Points:
    """Scaled so that a score is the sum of two dot products."""

    vectors: NDArray[np.float32]
    ngrams: Sparse

    def __len__(self) -> int:
        return len(self.vectors)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """As a kernel takes them."""
        return self.vectors, self.ngrams.indptr, self.ngrams.indices, self.ngrams.data


def as_points(texts: Sequence[Sequence[str]], vectors: Sequence[NDArray[np.float32]]) -> list[Points]:
    """Those of each catalogue, with n-grams weighed over them all. The vectors are scaled in place."""
    every = list(chain(*texts))
    counted = [text.translate(_JOINERS) for text in every[:: len(every) // _TEXTS_COUNTED + 1]]
    vocabulary = Vocabulary.fit("characters", counted, most=None)
    for some in vectors:
        lengths = np.sqrt(np.einsum("ij,ij->i", some, some))
        some *= ((1 - NGRAM_SHARE) ** 0.5 / np.maximum(lengths, 1e-12))[:, None]
    return [Points(some, _rarest_ngrams(own, vocabulary)) for own, some in zip(texts, vectors, strict=True)]


def _rarest_ngrams(texts: Sequence[str], vocabulary: Vocabulary) -> Sparse:
    parts = []
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        part = vocabulary.weigh(
            [text.translate(_JOINERS) or text for text in texts[start : start + _TEXTS_AT_ONCE]]
        )
        _keep_heaviest(part.indptr, part.data, _NGRAMS_KEPT, NGRAM_SHARE**0.5)
        part.eliminate_zeros()
        parts.append(part.copy())  # or it would keep the whole buffer
    return stacked(parts)


@kernel
def _keep_heaviest(starts: Any, weights: Any, most: int, length: float) -> None:
    """Among equals the hash decides, so two long texts keep the same ones."""
    for text in range(len(starts) - 1):
        own = weights[starts[text] : starts[text + 1]]
        if len(own) > most:
            own[np.argsort(-own, kind="mergesort")[most:]] = 0
        if len(own):
            own *= length / np.sqrt((own * own).sum())


def scores_of(
    left: Points, right: Points, lefts: NDArray[np.int64], rights: NDArray[np.int64]
) -> NDArray[np.float32]:
    scores = np.empty(len(lefts), np.float32)
    _score_each(left.arrays, right.arrays, lefts, rights, scores)
    return scores


@kernel
def _score_each(left: Any, right: Any, lefts: Any, rights: Any, scores: Any) -> None:
    for pair in range(len(scores)):
        scores[pair] = score(left, right, lefts[pair], rights[pair])


@kernel
def score(left: Any, right: Any, first: int, second: int) -> Any:
    (vectors, starts, ngrams, weights), (other_vectors, other_starts, other_ngrams, other_weights) = (
        left,
        right,
    )
    total = np.dot(vectors[first], other_vectors[second])
    ours, theirs = starts[first], other_starts[second]
    while ours < starts[first + 1] and theirs < other_starts[second + 1]:  # both are sorted
        ngram, other = ngrams[ours], other_ngrams[theirs]
        if ngram == other:
            total += weights[ours] * other_weights[theirs]
        ours, theirs = ours + (ngram <= other), theirs + (ngram >= other)
    return total
