"""Choosing pairs for people to label."""

import numpy as np
from numpy.typing import NDArray

from embedpipe.matching.candidates import Candidates, unordered_keys
from embedpipe.matching.corpus import Corpus, Indices

_SCORE_BINS = 10  # a sample draws equally from each


def draw_sample(
    pairs: Candidates, left: Corpus, right: Corpus, labelled_keys: Indices, size: int, seed: int
) -> Indices:
    """Return the indices of a shuffled sample of pairs of records, spread evenly over the range of scores."""
    rng = np.random.default_rng(seed)
    keys = unordered_keys(pairs.lefts, pairs.rights) if left is right else pairs.keys
    _, firsts = np.unique(keys, return_index=True)
    firsts = firsts[~np.isin(keys[firsts], labelled_keys)]
    indices = rng.permutation(firsts[~_are_copies(pairs.take(firsts), left, right)])

    scores = pairs.scores[indices]
    bins = np.digitize(scores, np.histogram_bin_edges(scores, _SCORE_BINS)[1:-1])
    # Sorting by the position within a bin takes one pair from each bin in turn.
    position_in_bin = np.empty(len(indices), np.int64)
    for score_bin in range(_SCORE_BINS):
        in_bin = bins == score_bin
        position_in_bin[in_bin] = np.arange(np.count_nonzero(in_bin))
    return rng.permutation(indices[np.argsort(position_in_bin, kind="stable")[:size]])


def _are_copies(pairs: Candidates, left: Corpus, right: Corpus) -> NDArray[np.bool_]:
    """Nobody needs to be asked whether two records match if all that is read of them is the same."""

    def contents(corpus: Corpus, record: int) -> list[str]:
        return [cells[record] for cells in corpus.cells.values()]

    texts = zip(left.texts_of(pairs.lefts), right.texts_of(pairs.rights), strict=True)
    are_copies = np.array([first == second != "" for first, second in texts], np.bool_)
    for pair in np.flatnonzero(are_copies):
        are_copies[pair] = contents(left, pairs.lefts[pair]) == contents(right, pairs.rights[pair])
    return are_copies
