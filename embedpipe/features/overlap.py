"""How alike a pair's texts are on their surface: shared words, lengths, numbers, codes and edits."""

import math
import re
from collections.abc import Iterator, Sequence, Set

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Indel, LCSseq, Levenshtein, Postfix, Prefix

from embedpipe.features.ngrams import Sparse, folded

_EDITED = 1000  # characters or words; an edit distance takes quadratic time
_WORD, _NUMBER = re.compile(r"\w+"), re.compile(r"\d+(?:[.,]\d+)*")
_CODE = re.compile(r"\b(?=[\w/-]{0,40}\d)\w[\w/-]{3,40}")  # such as kx-tg1033s
_NEGATION = re.compile(r"\b(?:no|not|never|none|nothing|nobody|neither|nor|cannot|without)\b|n['\u2019]t\b")
_JOINERS = str.maketrans("", "", " -/_")


class _Surface:
    def __init__(self, text: str) -> None:
        self.text = folded(text)
        self.words = _WORD.findall(self.text)
        self.phrases = [set(zip(*(self.words[skip:] for skip in range(n)), strict=False)) for n in (1, 2, 3)]
        self.stems = {word[:4] for word in self.words}
        self.names = {word.casefold() for word in _WORD.findall(text[:_EDITED])[1:] if word[0].isupper()}
        self.numbers = set(_NUMBER.findall(self.text))
        self.codes = {code.translate(_JOINERS) for code in _CODE.findall(self.text[:_EDITED])}
        self.squeezed = self.text.translate(_JOINERS)
        self.negations = len(_NEGATION.findall(self.text))


def overlap(
    sides: Sequence[Sequence[str]], weighed: Sequence[Sequence[Sparse]]
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The features that ignore the order of the two texts, and those that change sign with it.

    `weighed` holds both sides' TF-IDF rows, for each vocabulary.
    """
    mutual, forward, backward = [], [], []
    for first, second in zip(*(map(_Surface, side) for side in sides), strict=True):
        mutual.append(list(_mutual(first, second)))
        forward.append(list(_one_way(first, second)))
        backward.append(list(_one_way(second, first)))
    both = np.column_stack([mutual, *((u * v).sum(axis=1) for u, v in weighed)])
    ahead = np.column_stack([forward, *(column for u, v in weighed for column in _unmatched(u, v))])
    behind = np.column_stack([backward, *(column for u, v in weighed for column in _unmatched(v, u))])
    symmetric = np.hstack([both, np.minimum(ahead, behind), np.maximum(ahead, behind)])
    return symmetric.astype(np.float32), (ahead - behind).astype(np.float32)


def _mutual(a: _Surface, b: _Surface) -> Iterator[float]:
    words = a.words[:_EDITED], b.words[:_EDITED]
    yield Indel.normalized_similarity(a.text[:_EDITED], b.text[:_EDITED])
    yield Indel.normalized_similarity(*(" ".join(sorted(side))[:_EDITED] for side in words))
    for measure in Levenshtein, LCSseq, Prefix, Postfix:
        yield measure.normalized_similarity(*words)
    yield a.words[:1] == b.words[:1]
    yield a.words[-1:] == b.words[-1:]
    yield a.negations % 2 != b.negations % 2
    yield _size(abs(len(a.text) - len(b.text)))
    yield min(len(a.text), len(b.text)) / max(len(a.text), len(b.text), 1)
    for ours, theirs in (a.phrases[0], b.phrases[0]), (a.numbers, b.numbers), (a.names, b.names):
        yield _size(len(ours & theirs))
        yield _share(ours | theirs, ours & theirs)


def _one_way(a: _Surface, b: _Surface) -> Iterator[float]:
    """How much of `a` is in `b`."""
    yield _size(len(a.words))
    yield from map(_share, [*a.phrases, a.stems], [*b.phrases, b.stems])
    yield _size(len(a.phrases[0] - b.phrases[0]))
    yield _size(len(a.numbers - b.numbers))
    yield _size(len(a.names - b.names))
    yield _size(a.negations)
    found = [code for code in a.codes if code in b.squeezed]
    yield _size(max(map(len, found), default=0))
    yield _size(len(a.codes) - len(found))
    longest = max(sorted(a.codes), key=len, default="")
    yield max((Indel.normalized_similarity(longest, code) for code in b.codes), default=0)


def _unmatched(u: Sparse, v: Sparse) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """The weight of the n-grams that only `u` has: in all, and the largest."""
    alone = u - u * v.sign()
    return alone.power(2).sum(axis=1), alone.max(axis=1).toarray().ravel()


def _share(some: Set[object], others: Set[object]) -> float:
    return len(some & others) / len(some) if some else 1.0


def _size(count: int) -> float:
    """A count on about the scale of a share."""
    return math.log1p(count) / 2
