"""The similarity of two texts: a blend of the cosines of their embeddings and of their character n-grams.

Each part covers a weakness of the other. An encoder takes KX-TG1033S and KX-TG1034S for the same product, and
n-grams cannot recognise a paraphrase.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.compiled import kernel
from embedpipe.features.ngrams import Sparse, Vocabulary, stack_rows
from embedpipe.matching.corpus import Indices

NGRAM_SHARE = 0.4  # of the score; chosen on the training files of Quora and Abt-Buy
_MAX_NGRAMS = 64  # the rarest of each text are kept, which bounds the work for a long text
_MAX_VOCABULARY_TEXTS = 200_000  # n-gram frequencies are counted on a sample of at most this size
_BATCH_SIZE = 4096  # texts
_REMOVE_JOINERS = str.maketrans("", "", "-/")  # shops write one product code with different ones


@dataclass(frozen=True)
class HybridVectors:
    """A dense and a sparse vector for each text, scaled so that a score is the sum of two dot products."""

    dense: NDArray[np.float32]
    ngrams: Sparse

    def __len__(self) -> int:
        return len(self.dense)

    @property
    def arrays(self) -> tuple[NDArray[Any], ...]:
        """The vectors as plain arrays, which a Numba kernel can take."""
        return self.dense, self.ngrams.indptr, self.ngrams.indices, self.ngrams.data


def hybrid_vectors(
    texts: Sequence[Sequence[str]], embeddings: Sequence[NDArray[np.float32]]
) -> list[HybridVectors]:
    """Return the vectors of each corpus, given its texts and its embeddings, which are scaled in place.

    N-grams are weighted by their frequency in all the corpora together.
    """
    all_texts = list(chain(*texts))
    step = len(all_texts) // _MAX_VOCABULARY_TEXTS + 1
    sample = [text.translate(_REMOVE_JOINERS) for text in all_texts[::step]]
    vocabulary = Vocabulary.fit("characters", sample, None)  # no limit on its size
    vectors = []
    for corpus_texts, dense in zip(texts, embeddings, strict=True):
        norms = np.sqrt(np.einsum("ij,ij->i", dense, dense))
        dense *= ((1 - NGRAM_SHARE) ** 0.5 / np.maximum(norms, 1e-12))[:, None]
        vectors.append(HybridVectors(dense, _rarest_ngrams(corpus_texts, vocabulary)))
    return vectors


def _rarest_ngrams(texts: Sequence[str], vocabulary: Vocabulary) -> Sparse:
    parts = []
    for start in range(0, len(texts), _BATCH_SIZE):
        batch = [text.translate(_REMOVE_JOINERS) or text for text in texts[start : start + _BATCH_SIZE]]
        part = vocabulary.tfidf(batch)
        _keep_largest_weights(part.indptr, part.data, _MAX_NGRAMS, NGRAM_SHARE**0.5)
        part.eliminate_zeros()
        parts.append(part.copy())  # the copy frees the space of the dropped n-grams
    return stack_rows(parts)


@kernel
def _keep_largest_weights(starts: Any, weights: Any, max_ngrams: int, norm: float) -> None:
    """Set all but each text's largest weights to zero, and scale the rest to `norm`.

    The sort is stable, so ties go by the n-grams' hashes, and two long texts keep the same n-grams.
    """
    for text in range(len(starts) - 1):
        row = weights[starts[text] : starts[text + 1]]
        if len(row) > max_ngrams:
            row[np.argsort(-row, kind="mergesort")[max_ngrams:]] = 0
        if len(row):
            row *= norm / np.sqrt((row * row).sum())


def pair_scores(
    left: HybridVectors, right: HybridVectors, lefts: Indices, rights: Indices
) -> NDArray[np.float32]:
    """Return the score of each pair of a text in `lefts` and the corresponding text in `rights`."""
    scores = np.empty(len(lefts), np.float32)
    _fill_pair_scores(left.arrays, right.arrays, lefts, rights, scores)
    return scores


@kernel
def _fill_pair_scores(left: Any, right: Any, lefts: Any, rights: Any, scores: Any) -> None:
    for pair in range(len(scores)):
        scores[pair] = pair_score(left, right, lefts[pair], rights[pair])


@kernel
def pair_score(left: Any, right: Any, left_text: int, right_text: int) -> Any:
    """Return the score of two texts. `left` and `right` are `HybridVectors.arrays`."""
    left_dense, left_starts, left_ngrams, left_weights = left
    right_dense, right_starts, right_ngrams, right_weights = right
    score = np.dot(left_dense[left_text], right_dense[right_text])
    # Both lists of n-grams are sorted, so one merge finds those that they share.
    i = left_starts[left_text]
    j = right_starts[right_text]
    while i < left_starts[left_text + 1] and j < right_starts[right_text + 1]:
        left_ngram = left_ngrams[i]
        right_ngram = right_ngrams[j]
        if left_ngram == right_ngram:
            score += left_weights[i] * right_weights[j]
        # Adding the comparisons avoids two branches that the CPU could not predict.
        i += left_ngram <= right_ngram
        j += left_ngram >= right_ngram
    return score
