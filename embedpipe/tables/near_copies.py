"""Finding texts that are one text with another greeting, signature, punctuation or typo.

Texts are compared by their words and word pairs. Those that many texts share count for almost nothing, so a
common signature neither links two unlike texts nor hides a copy.
"""

from array import array
from collections.abc import Callable, Iterator, Sequence
from difflib import SequenceMatcher

import numpy as np
import regex
from numpy.typing import NDArray
from rapidfuzz.distance import Levenshtein
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from embedpipe.tables.table import name_key

_UNSPACED = r"\p{Thai}\p{Hiragana}\p{Katakana}\p{Han}"  # these put no space between words
_WORD = regex.compile(rf"[{_UNSPACED}]|[[\p{{L}}\p{{M}}\p{{N}}]--[{_UNSPACED}]]+", regex.VERSION1)
_NUMBER = regex.compile(r"\d+")
_CHARACTERS_READ = 4_000

_HALF_WEIGHT_TEXTS = 10  # a term in this many texts counts half, and one in three times as many hardly at all
_SEARCH_TERMS, _MOST_TEXTS_A_SEARCH_TERM = 6, 50
# What two texts must have in common. A text of n words has about 2n terms.
_WEIGHT_SHARE_OF_LONGER = 0.3  # if one holds the other
_LEAST_TERMS, _LEAST_MEAN_WEIGHT = 9, 0.1  # if each has words of its own, and then either:
_TERM_SHARE_OF_SHORTER, _WEIGHT_SHARE_OF_SHORTER = 0.75, 0.5  # most of the shorter one, or
_PASSAGE_WORDS, _PASSAGE_SHARE, _TERMS_OF_A_SHORT_TEXT = 6, 0.35, 200  # one passage of a short text
_TERMS_OF_A_SENTENCE, _TERMS_OF_TWO_WORDS = 11, 4  # whatever their weight, which many copies wear away
_CHARACTERS_A_TYPO, _MOST_TYPOS, _TERMS_A_TYPO = 20, 3, 3
_TEMPLATE_SHARE, _LEAST_TEMPLATE_TEXTS = 0.1, 7
_TEXTS_AT_ONCE, _TERMS_AT_ONCE = 5_000, 4_000_000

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
    """Pairs of near copies, as two rows of indices, and which of them differ by an edit."""
    terms = _terms(texts)
    frequencies = np.bincount(terms.indices, minlength=terms.shape[1])
    weights = 1 / (1 + (frequencies / _HALF_WEIGHT_TEXTS) ** 4)
    counts, totals = np.diff(terms.indptr), terms @ weights
    numbers = np.array([hash(tuple(_NUMBER.findall(text))) for text in texts])
    for pairs in _candidates(terms, frequencies):
        common = terms[pairs[0]].multiply(terms[pairs[1]]).tocsr()
        common_count, common_weight = np.diff(common.indptr), common @ weights
        fewer_terms, more_terms = np.sort(counts[pairs], axis=0)
        less_weight, more_weight = np.sort(totals[pairs], axis=0)
        is_sentence, other_terms = common_count >= _TERMS_OF_A_SENTENCE, more_terms - common_count

        is_copy = is_sentence | (common_weight >= _WEIGHT_SHARE_OF_LONGER * more_weight)
        is_copy &= common_count == fewer_terms
        has_same_numbers = np.equal(*numbers[pairs])  # another number makes another order, date or product
        may_be_typos = ~is_copy & has_same_numbers & (other_terms <= _TERMS_A_TYPO * _MOST_TYPOS)
        is_copy |= _where(may_be_typos, _differ_by_typos, texts, pairs)

        has_enough = ~is_copy & (common_count >= _LEAST_TERMS)
        has_enough &= common_weight >= _LEAST_MEAN_WEIGHT * common_count
        is_edit = has_enough & (common_count >= _TERM_SHARE_OF_SHORTER * fewer_terms)
        is_edit &= common_weight >= _WEIGHT_SHARE_OF_SHORTER * less_weight
        may_share = has_enough & ~is_edit & (common_weight >= _PASSAGE_SHARE * less_weight)
        is_edit |= _where(may_share & (more_terms <= _TERMS_OF_A_SHORT_TEXT), _share_a_passage, texts, pairs)
        is_edit |= ~is_copy & has_same_numbers & is_sentence & (other_terms <= _TERMS_OF_TWO_WORDS)
        yield pairs[:, is_copy | is_edit], is_edit[is_copy | is_edit]


def _where(
    is_asked: NDArray[np.bool_], test: Callable[[str, str], bool], texts: Sequence[str], pairs: Indices
) -> NDArray[np.bool_]:
    passes = is_asked.copy()
    passes[is_asked] = [test(texts[left], texts[right]) for left, right in pairs[:, is_asked].T.tolist()]
    return passes


def _candidates(terms: csr_array, frequencies: Indices) -> Iterator[Indices]:
    """Batches of the pairs in which one text has one of the other's rarest terms.

    Of the many texts that have a common term, only the first is tried, which bounds the work for a text.
    """
    search_terms, texts_by_term = _rarest(terms, frequencies), terms.T.tocsr()
    texts_by_term.data[np.repeat(frequencies > _MOST_TEXTS_A_SEARCH_TERM, frequencies)] = False
    texts_by_term.data[texts_by_term.indptr[:-1]] = True
    texts_by_term.eliminate_zeros()
    size, counts = terms.shape[0], np.diff(terms.indptr)
    for start in range(0, size, _TEXTS_AT_ONCE):
        lefts, rights = (search_terms[start : start + _TEXTS_AT_ONCE] @ texts_by_term).nonzero()
        firsts, seconds = np.sort(np.array([lefts + start, rights], np.int64), axis=0)
        pairs = np.array(np.divmod(np.unique((firsts * size + seconds)[firsts != seconds]), size))
        yield from np.array_split(pairs, counts[pairs].sum() // _TERMS_AT_ONCE + 1, axis=1)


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
    most_texts = max(_MOST_TEXTS_A_SEARCH_TERM, _TEMPLATE_SHARE * terms.shape[0])
    is_usable = (frequencies[columns] > 1) & (frequencies[columns] <= most_texts)
    rows, columns = rows[is_usable], columns[is_usable]
    columns = columns[np.lexsort((frequencies[columns], rows))]
    is_kept = np.arange(len(rows)) - np.searchsorted(rows, rows) < _SEARCH_TERMS
    flags = np.ones(is_kept.sum(), np.bool_)
    return csr_array((flags, (rows[is_kept], columns[is_kept])), shape=terms.shape)


def _differ_by_typos(first: str, second: str) -> bool:
    allowed = min(len(first) // _CHARACTERS_A_TYPO, _MOST_TYPOS)
    return Levenshtein.distance(first, second, score_cutoff=allowed) <= allowed


def _share_a_passage(first: str, second: str) -> bool:
    ours, theirs = (text[:_CHARACTERS_READ].split() for text in (first, second))
    words = SequenceMatcher(None, ours, theirs, autojunk=False).find_longest_match().size
    return words >= max(_PASSAGE_WORDS, _PASSAGE_SHARE * min(len(ours), len(theirs)))
