"""Finding near copies: texts that differ only by a greeting, a signature, punctuation or a typo.

Texts are compared by their terms, which are words and word pairs. A term that many texts share has almost no
weight, so a common signature neither links two different texts nor hides a copy.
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
_MAX_CHARACTERS = 4_000  # only this much of a text is compared

_HALF_WEIGHT_TEXTS = 10  # a term in this many texts has half weight, and one in three times as many nearly 0

# The search for candidate pairs.
_SEARCH_TERMS = 6  # the rarest terms of each text
_MAX_TEXTS_PER_SEARCH_TERM = 50
_TEXTS_PER_BATCH = 5_000
_TERMS_PER_BATCH = 4_000_000

# A text is a copy if it contains the other, and the two share a sentence or enough of the larger weight.
_SENTENCE_TERMS = 11  # a text of n words has about 2n terms. They are not weighted: copies lower the weights
_WEIGHT_SHARE_OF_LONGER = 0.3

# It is also a copy if it differs only by typos.
_CHARACTERS_PER_TYPO = 20
_MAX_TYPOS = 3
_TERMS_PER_TYPO = 3

# If each text has words of its own, one is an edit of the other when they share enough rare terms...
_MIN_COMMON_TERMS = 9
_MIN_MEAN_WEIGHT = 0.1
# ...which make up most of the shorter text...
_TERM_SHARE_OF_SHORTER = 0.75
_WEIGHT_SHARE_OF_SHORTER = 0.5
# ...or one passage of a short text.
_MIN_PASSAGE_WORDS = 6
_MIN_PASSAGE_SHARE = 0.35
_MAX_SHORT_TEXT_TERMS = 200
# It is also an edit if they share a sentence, and differ by about two words.
_TWO_WORD_TERMS = 4

# A cluster with this many texts, and this share of them all, is a template rather than a set of copies.
_MIN_TEMPLATE_TEXTS = 7
_TEMPLATE_SHARE = 0.1

Indices = NDArray[np.int64]


def originals(texts: Sequence[str], link_edits: bool = True) -> dict[str, str]:
    """Map each text to the shortest of its near copies, which may be itself, as `name_key` spells it.

    The order of `texts` makes no difference. Without `links_edits`, a copy may only add to a text or mistype
    it, so texts in which a word or a number was replaced stay apart.
    """
    keys = {text: name_key(text) for text in set(texts)}
    words = {key: " ".join(_WORD.findall(key)) or key for key in keys.values()}
    shortest: dict[str, str] = {}
    for key in sorted(words, key=lambda key: (len(key), key)):
        shortest.setdefault(words[key], key)
    distinct = list(shortest)
    first_of_cluster = dict(zip(distinct, _clusters(distinct, link_edits).tolist(), strict=True))
    return {text: shortest[distinct[first_of_cluster[words[key]]]] for text, key in keys.items()}


def _clusters(texts: Sequence[str], link_edits: bool) -> Indices:
    """Return, for each text, the index of the first text in its cluster."""
    firsts = np.arange(len(texts))
    if len(texts) < 2:
        return firsts
    pair_batches, edit_batches = zip(*_links(texts), strict=True)
    pairs = np.hstack(pair_batches)
    is_edit = np.hstack(edit_batches)
    # Strict copies are clustered first, so that they stay linked where edits would connect a template.
    rounds = [pairs[:, ~is_edit]]
    if link_edits:
        rounds.append(pairs)
    for lefts, rights in rounds:
        graph = csr_array((np.ones(len(lefts)), (lefts, rights)), shape=(len(texts), len(texts)))
        _, clusters = connected_components(graph, directed=False)
        _, first_of_cluster, sizes = np.unique(clusters, return_index=True, return_counts=True)
        # A cluster that fills much of a file is a template, which new rows will follow too.
        is_template = sizes >= max(_MIN_TEMPLATE_TEXTS, _TEMPLATE_SHARE * len(texts))
        firsts = np.where(is_template[clusters], firsts, first_of_cluster[clusters])
    return firsts


def _links(texts: Sequence[str]) -> Iterator[tuple[Indices, NDArray[np.bool_]]]:
    """Yield batches of near copies: their indices, of shape (2, pairs), and which pairs differ by an edit."""
    terms = _term_matrix(texts)
    frequencies = np.bincount(terms.indices, minlength=terms.shape[1])
    weights = 1 / (1 + (frequencies / _HALF_WEIGHT_TEXTS) ** 4)
    term_counts = np.diff(terms.indptr)
    total_weights = terms @ weights
    number_hashes = np.array([hash(tuple(_NUMBER.findall(text))) for text in texts])
    for pairs in _candidate_pairs(terms, frequencies):
        common = terms[pairs[0]].multiply(terms[pairs[1]]).tocsr()
        common_count = np.diff(common.indptr)
        common_weight = common @ weights
        min_terms, max_terms = np.sort(term_counts[pairs], axis=0)
        min_weight, max_weight = np.sort(total_weights[pairs], axis=0)
        other_terms = max_terms - common_count
        shares_sentence = common_count >= _SENTENCE_TERMS
        # A different number means a different order, date or product.
        has_same_numbers = np.equal(*number_hashes[pairs])

        is_copy = shares_sentence | (common_weight >= _WEIGHT_SHARE_OF_LONGER * max_weight)
        is_copy &= common_count == min_terms
        may_be_typos = ~is_copy & has_same_numbers & (other_terms <= _TERMS_PER_TYPO * _MAX_TYPOS)
        is_copy |= _test_pairs(_differ_by_typos, texts, pairs, may_be_typos)

        shares_enough = ~is_copy & (common_count >= _MIN_COMMON_TERMS)
        shares_enough &= common_weight >= _MIN_MEAN_WEIGHT * common_count
        is_edit = shares_enough & (common_count >= _TERM_SHARE_OF_SHORTER * min_terms)
        is_edit &= common_weight >= _WEIGHT_SHARE_OF_SHORTER * min_weight
        may_share_passage = shares_enough & ~is_edit & (common_weight >= _MIN_PASSAGE_SHARE * min_weight)
        may_share_passage &= max_terms <= _MAX_SHORT_TEXT_TERMS
        is_edit |= _test_pairs(_share_a_passage, texts, pairs, may_share_passage)
        is_edit |= ~is_copy & has_same_numbers & shares_sentence & (other_terms <= _TWO_WORD_TERMS)

        is_linked = is_copy | is_edit
        yield pairs[:, is_linked], is_edit[is_linked]


def _test_pairs(
    test: Callable[[str, str], bool], texts: Sequence[str], pairs: Indices, mask: NDArray[np.bool_]
) -> NDArray[np.bool_]:
    """Run a slow test on the pairs that `mask` selects. The result is False for the others."""
    passes = mask.copy()
    passes[mask] = [test(texts[left], texts[right]) for left, right in pairs[:, mask].T.tolist()]
    return passes


def _candidate_pairs(terms: csr_array, frequencies: Indices) -> Iterator[Indices]:
    """Yield batches of the pairs in which one text has one of the other's rarest terms.

    Of the many texts that have a common term, only the first is tried, which bounds the work for each text.
    """
    search_terms = _rarest_terms(terms, frequencies)
    texts_by_term = terms.T.tocsr()
    texts_by_term.data[np.repeat(frequencies > _MAX_TEXTS_PER_SEARCH_TERM, frequencies)] = False
    texts_by_term.data[texts_by_term.indptr[:-1]] = True
    texts_by_term.eliminate_zeros()
    size = terms.shape[0]
    term_counts = np.diff(terms.indptr)
    for start in range(0, size, _TEXTS_PER_BATCH):
        lefts, rights = (search_terms[start : start + _TEXTS_PER_BATCH] @ texts_by_term).nonzero()
        firsts, seconds = np.sort(np.array([lefts + start, rights], np.int64), axis=0)
        pair_ids = np.unique((firsts * size + seconds)[firsts != seconds])
        pairs = np.array(np.divmod(pair_ids, size))
        batch_count = term_counts[pairs].sum() // _TERMS_PER_BATCH + 1
        yield from np.array_split(pairs, batch_count, axis=1)


def _term_matrix(texts: Sequence[str]) -> csr_array:
    """Return a boolean matrix with a row for each text, and a column for each word and word pair."""
    vocabulary: dict[str, int] = {}
    word_ids = array("q")
    lengths = []
    for text in texts:
        words = text[:_MAX_CHARACTERS].split(" ")
        word_ids.extend(vocabulary.setdefault(word, len(vocabulary)) for word in words)
        lengths.append(len(words))
    ids = np.asarray(word_ids)
    rows = np.repeat(np.arange(len(texts)), lengths)
    is_pair = rows[:-1] == rows[1:]  # neighbouring words of the same text
    _, pair_ids = np.unique((ids[:-1] * len(vocabulary) + ids[1:])[is_pair], return_inverse=True)
    columns = np.concatenate([ids, len(vocabulary) + pair_ids])
    rows = np.concatenate([rows, rows[1:][is_pair]])
    return csr_array((np.ones(len(rows), np.bool_), (rows, columns)))


def _rarest_terms(terms: csr_array, frequencies: Indices) -> csr_array:
    """Return the term matrix with only each text's rarest terms, of those that another text has too."""
    rows, columns = terms.nonzero()
    max_texts = max(_MAX_TEXTS_PER_SEARCH_TERM, _TEMPLATE_SHARE * terms.shape[0])
    is_usable = (frequencies[columns] > 1) & (frequencies[columns] <= max_texts)
    rows, columns = rows[is_usable], columns[is_usable]
    columns = columns[np.lexsort((frequencies[columns], rows))]
    rank_in_row = np.arange(len(rows)) - np.searchsorted(rows, rows)
    is_kept = rank_in_row < _SEARCH_TERMS
    flags = np.ones(is_kept.sum(), np.bool_)
    return csr_array((flags, (rows[is_kept], columns[is_kept])), shape=terms.shape)


def _differ_by_typos(first: str, second: str) -> bool:
    allowed = min(len(first) // _CHARACTERS_PER_TYPO, _MAX_TYPOS)
    return Levenshtein.distance(first, second, score_cutoff=allowed) <= allowed


def _share_a_passage(first: str, second: str) -> bool:
    first_words = first[:_MAX_CHARACTERS].split()
    second_words = second[:_MAX_CHARACTERS].split()
    passage = SequenceMatcher(None, first_words, second_words, autojunk=False).find_longest_match()
    shorter = min(len(first_words), len(second_words))
    return passage.size >= max(_MIN_PASSAGE_WORDS, _MIN_PASSAGE_SHARE * shorter)
