"""Finding texts that are one text with another greeting, signature, punctuation or typo.

Texts are compared by their words and word pairs. Those that many texts share count for almost nothing, so a
common signature neither links two unlike texts nor hides a copy.
"""

import re
from array import array
from collections.abc import Iterator, Sequence

import numpy as np
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from embedpipe.tables.table import name_key

_UNSPACED = "\u0e00-\u0e7f\u3040-\u30ff\u3400-\u9fff"  # Thai, Japanese and Chinese put no space between words
_WORD = re.compile(rf"[{_UNSPACED}]|[^\W_{_UNSPACED}]+")
_NUMBER = re.compile(r"\d+")
_CHARACTERS_READ = 4_000

_HALF_WEIGHT_TEXTS = 10  # a term in this many texts counts half, and one in three times as many hardly at all
_SEARCH_TERMS, _MOST_TEXTS_A_SEARCH_TERM = 6, 50
# What two texts must have in common: if one holds the other, and if each has words of its own.
_WEIGHT_SHARE_OF_LONGER = 0.3
_LEAST_TERMS, _TERM_SHARE_OF_SHORTER = 9, 0.75
_LEAST_WEIGHT, _WEIGHT_SHARE_OF_SHORTER = 2.0, 0.5
_CHARACTERS_A_TYPO, _MOST_TYPOS, _TERMS_A_TYPO = 20, 3, 3
_TEMPLATE_SHARE, _LEAST_TEMPLATE_TEXTS = 0.1, 7
_TEXTS_AT_ONCE = 2_000

Indices = NDArray[np.int64]


def originals(texts: Sequence[str], links_edits: bool = True) -> dict[str, str]:
    """Map each text to the shortest of its near copies, which may be itself, in one case and spacing.

    The order of `texts` makes no difference. Without `links_edits`, a copy may only add to a text or mistype
    it, and texts in which a word or a number was replaced stay apart.
    """
    keys = {text: name_key(text) for text in set(texts)}
    words = {key: " ".join(_WORD.findall(key)) or key for key in keys.values()}
    shortest: dict[str, str] = {}
    for key in sorted(words, key=lambda key: (len(key), key)):
        shortest.setdefault(words[key], key)
    distinct = list(shortest)
    first_of_cluster = dict(zip(distinct, _clusters(distinct, links_edits).tolist(), strict=True))
    return {text: shortest[distinct[first_of_cluster[words[key]]]] for text, key in keys.items()}


def _clusters(texts: Sequence[str], links_edits: bool) -> Indices:
    """The index of the first text of each text's cluster."""
    firsts = np.arange(len(texts))
    if len(texts) < 2:
        return firsts
    pairs, is_edit = (np.hstack(parts) for parts in zip(*_links(texts), strict=True))
    strict = pairs[:, ~is_edit]
    for lefts, rights in (strict, pairs) if links_edits else (strict,):
        graph = csr_array((np.ones(len(lefts)), (lefts, rights)), shape=(len(texts), len(texts)))
        _, clusters = connected_components(graph, directed=False)
        _, first_of_cluster, sizes = np.unique(clusters, return_index=True, return_counts=True)
        # A cluster that fills much of a file is a template, which fresh rows will follow too.
        is_template = sizes >= max(_LEAST_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(texts))
        firsts = np.where(is_template[clusters], firsts, first_of_cluster[clusters])
    return firsts


def _links(texts: Sequence[str]) -> Iterator[tuple[Indices, NDArray[np.bool_]]]:
    """Pairs of near copies, as two rows of indices, and which of them differ by an edit.

    Only texts that share a rare term are compared.
    """
    terms = _terms(texts)
    frequencies = np.bincount(terms.indices, minlength=terms.shape[1])
    weights = 1 / (1 + (frequencies / _HALF_WEIGHT_TEXTS) ** 4)
    counts, totals = np.diff(terms.indptr), terms @ weights
    search_terms, texts_by_term = _rarest(terms, frequencies), terms.T.tocsr()
    for start in range(0, len(texts), _TEXTS_AT_ONCE):
        lefts, rights = (search_terms[start : start + _TEXTS_AT_ONCE] @ texts_by_term).nonzero()
        pairs = np.array([lefts + start, rights], np.int64)
        pairs = pairs[:, pairs[0] != pairs[1]]
        common = terms[pairs[0]].multiply(terms[pairs[1]]).tocsr()
        common_count, common_weight = np.diff(common.indptr), common @ weights
        fewer_terms, more_terms = np.sort(counts[pairs], axis=0)
        less_weight, more_weight = np.sort(totals[pairs], axis=0)

        is_copy = (common_count == fewer_terms) & (common_weight >= _WEIGHT_SHARE_OF_LONGER * more_weight)
        for pair in np.flatnonzero(~is_copy & (more_terms - common_count <= _TERMS_A_TYPO * _MOST_TYPOS)):
            is_copy[pair] = _differ_by_typos(texts[pairs[0, pair]], texts[pairs[1, pair]])
        is_edit = ~is_copy & (common_count >= np.maximum(_LEAST_TERMS, _TERM_SHARE_OF_SHORTER * fewer_terms))
        is_edit &= common_weight >= np.maximum(_LEAST_WEIGHT, _WEIGHT_SHARE_OF_SHORTER * less_weight)
        yield pairs[:, is_copy | is_edit], is_edit[is_copy | is_edit]


def _terms(texts: Sequence[str]) -> csr_array:
    """A row for each text, which flags its words and word pairs."""
    vocabulary: dict[str, int] = {}
    word_ids, lengths = array("q"), []
    for text in texts:
        words = text[:_CHARACTERS_READ].split(" ")
        word_ids.extend(vocabulary.setdefault(word, len(vocabulary)) for word in words)
        lengths.append(len(words))
    ids, rows = np.asarray(word_ids), np.repeat(np.arange(len(texts)), lengths)
    is_pair = rows[:-1] == rows[1:]
    pair_ids = np.unique((ids[:-1] * len(vocabulary) + ids[1:])[is_pair], return_inverse=True)[1]
    columns = np.concatenate([ids, len(vocabulary) + pair_ids])
    rows = np.concatenate([rows, rows[1:][is_pair]])
    return csr_array((np.ones(len(rows), np.bool_), (rows, columns)))


def _rarest(terms: csr_array, frequencies: Indices) -> csr_array:
    """Only each text's few rarest terms, of those that another text has too."""
    rows, columns = terms.nonzero()
    is_usable = (frequencies[columns] > 1) & (frequencies[columns] <= _MOST_TEXTS_A_SEARCH_TERM)
    rows, columns = rows[is_usable], columns[is_usable]
    columns = columns[np.lexsort((frequencies[columns], rows))]
    is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < _SEARCH_TERMS
    flags = np.ones(is_kept.sum(), np.bool_)
    return csr_array((flags, (rows[is_kept], columns[is_kept])), shape=terms.shape)


def _differ_by_typos(first: str, second: str) -> bool:
    """Another number is no typo: it makes another order, date or product."""
    allowed = min(len(first) // _CHARACTERS_A_TYPO, _MOST_TYPOS)
    is_close = Levenshtein.distance(first, second, score_cutoff=allowed) <= allowed
    return is_close and _NUMBER.findall(first) == _NUMBER.findall(second)
