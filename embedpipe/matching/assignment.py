"""Giving each row at most one partner, so that as many pairs as possible are expected to be right."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array, eye_array, hstack
from scipy.sparse.csgraph import connected_components, min_weight_full_bipartite_matching
from scipy.special import expit

from embedpipe.compiled import kernel
from embedpipe.matching.candidates import Candidates
from embedpipe.matching.corpus import Corpus, Floats, Indices

_MAX_COPIES = 10  # of a right record, that each left row is offered
_MIN_PROBABILITY = 0.01  # weaker pairs would join all rows into one part, so they only fill in at the end
_MAX_PART_ROWS = 20_000  # the solver's time grows with the square of this
_PAIRS_PER_CALL = 2000  # small parts are solved together


def row_options(pairs: Candidates, left: Corpus, right: Corpus) -> Candidates:
    """Return the pairs of rows for these pairs of records.

    Left rows take turns over the copies of a right record, so that many copies can pair with as many.
    """
    assert pairs.log_odds is not None
    pairs = pairs.take(np.lexsort([-pairs.log_odds, pairs.rights]))
    sources, copies = _repeated(left.rows.sizes[pairs.lefts])
    left_rows = left.rows.members[left.rows.starts[pairs.lefts[sources]] + copies]
    rights = pairs.rights[sources]
    turns: Indices = np.arange(len(rights)) - np.searchsorted(rights, rights)

    offers, steps = _repeated(np.minimum(right.rows.sizes[rights], _MAX_COPIES))
    rights = rights[offers]
    right_rows = right.rows.members[
        right.rows.starts[rights] + (turns[offers] + steps) % right.rows.sizes[rights]
    ]
    options = pairs.take(sources[offers]).between(left_rows[offers], right_rows)
    return options.take(options.lefts != options.rights) if left is right else options


def assign(options: Candidates, decided: Candidates, left_rows: int, right_rows: int) -> Candidates:
    """Choose among pairs of rows. The `decided` pairs come first, and rows may stay without a partner.

    Within one table, `right_rows` is 0.
    """
    is_one_table = not right_rows
    offset = 0 if is_one_table else left_rows  # numbers the right rows after the left ones
    is_taken = np.zeros(left_rows + right_rows, np.bool_)

    def take_in_order(pairs: Candidates) -> Candidates:
        return pairs.take(_first_come(pairs.lefts, pairs.rights + offset, is_taken))

    chosen = take_in_order(decided)
    options = options.take(~is_taken[options.lefts] & ~is_taken[options.rights + offset])
    assert options.log_odds is not None
    options = options.take(np.argsort(-options.log_odds, kind="stable"))
    assert options.log_odds is not None
    if not is_one_table:  # the solver needs two sides
        gains = expit(options.log_odds) + 1e-6 * options.log_odds.clip(0, 1000)  # orders the near certain
        for pairs in _connected_parts(options.lefts, options.rights + offset, gains):
            best = _solve(options.lefts[pairs], options.rights[pairs], gains[pairs])
            chosen = chosen.joined(take_in_order(options.take(pairs[best])))
    chosen = chosen.joined(take_in_order(options))
    if is_one_table:
        chosen = chosen.joined(chosen.between(chosen.rights, chosen.lefts))
    return chosen.take(np.argsort(chosen.lefts))


def _repeated(counts: NDArray[np.int64]) -> tuple[Indices, Indices]:
    """Return each index as often as its count says, and the number of each repeat, from 0."""
    indices = np.repeat(np.arange(len(counts)), counts)
    return indices, np.arange(len(indices)) - (np.cumsum(counts) - counts)[indices]


def _connected_parts(lefts: Indices, rights: Indices, gains: Floats) -> Iterator[Indices]:
    """Yield sets of pairs that share no row with the rest. A part that is too large loses its weakest."""
    pairs = np.flatnonzero(gains >= _MIN_PROBABILITY)
    while len(pairs):
        row_count = rights.max() + 1
        graph = csr_array((gains[pairs], (lefts[pairs], rights[pairs])), shape=(row_count, row_count))
        part_of_row = connected_components(graph, directed=False)[1]
        parts = part_of_row[lefts[pairs]]
        is_small = np.bincount(part_of_row)[parts] <= _MAX_PART_ROWS

        order = np.flatnonzero(is_small)[np.argsort(parts[is_small], kind="stable")]
        starts = np.unique(np.searchsorted(parts[order], parts[order][::_PAIRS_PER_CALL]))
        yield from np.split(pairs[order], starts)[1:]

        large = pairs[~is_small]
        pairs = large[np.argsort(-gains[large], kind="stable")[: len(large) * 3 // 4]]


def _solve(lefts: Indices, rights: Indices, gains: Floats) -> NDArray[np.bool_]:
    """Return which pairs make up the assignment with the highest total gain."""
    _, rows = np.unique(lefts, return_inverse=True)
    _, columns = np.unique(rights, return_inverse=True)
    # Each row has a column of its own that stands for no partner. Whole costs keep rounding errors from
    # making the solver cycle among ties.
    unpaired_cost = 2e8
    costs = csr_array((unpaired_cost - np.rint(gains * 1e8), (rows, columns)))
    matrix = hstack([costs, unpaired_cost * eye_array(costs.shape[0])], format="csr")
    column_of_row = min_weight_full_bipartite_matching(matrix)[1]
    return column_of_row[rows] == columns


@kernel
def _first_come(firsts: Any, seconds: Any, is_taken: Any) -> Any:
    """Choose, in order, each pair whose rows are both free, and mark them as taken."""
    is_chosen = np.zeros(len(firsts), np.bool_)
    for pair in range(len(firsts)):
        if not (is_taken[firsts[pair]] or is_taken[seconds[pair]]):
            is_chosen[pair] = is_taken[firsts[pair]] = is_taken[seconds[pair]] = True
    return is_chosen
