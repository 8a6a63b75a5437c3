"""Grouping records that match, without letting a chain of near matches join unrelated ones."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array
from scipy.sparse.csgraph import connected_components

from embedpipe.matching.candidates import Candidates, split_keys
from embedpipe.matching.corpus import MISSING, Corpus, Floats, Indices
from embedpipe.matching.decisions import Decisions

DoMatch = Callable[[Indices, Indices], NDArray[np.bool_]]


def group_centres(
    count: int,
    lefts: Indices,
    rights: Indices,
    do_match: DoMatch,
    apart: Mapping[int, Sequence[int]] | None = None,
    best_partners: Indices | None = None,
) -> Indices:
    """Return the centre of each record's group. `lefts` and `rights` are the links: pairs known to match.

    The record with the most links becomes a centre first. Its group grows along the links, but only by
    records that match the centre itself, so any two records of a group are at most two matches apart.

    `apart` gives, for some records, those that they may not share a group with. With `best_partners`, a
    record does not leave its best partner behind to join a group.
    """
    links = _graph(count, lefts, rights)
    degrees = np.diff(links.indptr)
    centre_of = np.full(count, MISSING)
    last_compared_with = np.full(count, MISSING)  # so that no record is scored twice against one centre

    def ungrouped_neighbours(members: Indices) -> Indices:
        linked = [links.indices[links.indptr[member] : links.indptr[member + 1]] for member in members]
        neighbours = np.unique(np.concatenate(linked))
        return neighbours[centre_of[neighbours] == MISSING].astype(np.int64)

    def admit(records: Indices, centre: int) -> Indices:
        if best_partners is not None:
            partners = best_partners[records]
            may_join = centre_of[partners] != MISSING
            if not may_join.all():
                may_join[~may_join] = do_match(np.full(len(records), centre)[~may_join], partners[~may_join])
            records = records[may_join]
        for record in records.tolist():
            if not (apart and any(centre_of[other] == centre for other in apart.get(record, ()))):
                centre_of[record] = centre
        return records[centre_of[records] == centre]

    for centre in np.argsort(-degrees, kind="stable")[: np.count_nonzero(degrees)]:
        if centre_of[centre] != MISSING:
            continue
        centre_of[centre] = centre
        new_members = admit(ungrouped_neighbours(np.array([centre])), centre)
        while len(new_members):
            candidates = ungrouped_neighbours(new_members)
            candidates = candidates[last_compared_with[candidates] != centre]
            if not len(candidates):
                break
            last_compared_with[candidates] = centre
            new_members = admit(candidates[do_match(np.full(len(candidates), centre), candidates)], centre)
    return np.where(centre_of == MISSING, np.arange(count), centre_of)


def groups_of_links(
    left: Corpus, right: Corpus, links: Candidates, do_match: DoMatch, decisions: Decisions
) -> Indices:
    """Return a key for the group of each row, of the left table and then of the right.

    `links` and `do_match` are about a left and a right record.
    """
    offset = 0 if left is right else left.record_count  # numbers the right records after the left ones
    count = offset + right.record_count

    def decided(label: int) -> tuple[Indices, Indices]:
        lefts, rights = split_keys(decisions.record_keys(left, right, label))
        return lefts, rights + offset

    # Records that people have matched act as one, for which the first of them stands.
    components = connected_components(_graph(count, *decided(1)))[1]
    first_of = np.unique(components, return_index=True)[1][components]
    apart = defaultdict(list)
    for first, second in zip(*(first_of[records].tolist() for records in decided(0)), strict=True):
        apart[first].append(second)
        apart[second].append(first)

    def match_centre(centres: Indices, records: Indices) -> NDArray[np.bool_]:
        if left is right:
            return do_match(centres, records)
        # A record of the centre's own table is reached through a partner that the two share.
        matches = (centres < offset) == (records < offset)
        lefts, rights = np.minimum(centres, records)[~matches], np.maximum(centres, records)[~matches]
        if len(lefts):
            matches[~matches] = do_match(lefts, rights - offset)
        return matches

    ends = first_of[links.lefts], first_of[links.rights + offset]
    is_between = ends[0] != ends[1]
    lefts, rights = ends[0][is_between], ends[1][is_between]
    best_partners = None
    if left is right and links.log_odds is not None:
        best_partners = _best_partners(count, lefts, rights, links.log_odds[is_between])
    centre_of = group_centres(count, lefts, rights, match_centre, apart, best_partners)[first_of]

    records = left.record_of_row
    if left is not right:
        right_records = np.where(right.record_of_row == MISSING, MISSING, right.record_of_row + offset)
        records = np.concatenate([records, right_records])
        # Copies within one table are matched only through a partner in the other.
        records = np.where(np.bincount(centre_of)[centre_of[records]] > 1, records, MISSING)
    keys = np.where(records == MISSING, count + np.arange(len(records)), centre_of[records])
    return _split_copies(keys, decisions, row_offset=0 if left is right else len(left.ids))


def _best_partners(count: int, lefts: Indices, rights: Indices, log_odds: Floats) -> Indices:
    """A record with no link is its own best partner."""
    order = np.argsort(-log_odds, kind="stable")
    linked, best = np.unique(lefts[order], return_index=True)
    partners = np.arange(count)
    partners[linked] = rights[order][best]
    return partners


def _split_copies(keys: Indices, decisions: Decisions, row_offset: int) -> Indices:
    """Part rows that people have told apart, and that share a group as copies of rows that do match."""
    lefts, rights = decisions.rows(1)
    matched_set = connected_components(_graph(len(keys), lefts, rights + row_offset))[1]
    sizes = np.bincount(matched_set)
    lefts, rights = decisions.rows(0)
    for left, right in zip(lefts, rights + row_offset, strict=True):
        if keys[left] == keys[right] and matched_set[left] != matched_set[right]:
            smaller = min(matched_set[right], matched_set[left], key=sizes.__getitem__)
            keys[matched_set == smaller] = keys.max() + 1
    return keys


def groups_of_partners(left: Corpus, right: Corpus, partners: Candidates) -> Indices:
    """Return the same keys for pairs of rows in which no row has two partners."""
    offset = 0 if left is right else len(left.ids)
    keys = np.arange(offset + len(right.ids))
    lefts, rights = partners.lefts, partners.rights + offset
    keys[np.maximum(lefts, rights)] = np.minimum(lefts, rights)
    return keys


def numbered(keys: Indices, counts_single_rows: bool) -> NDArray[np.int64]:
    """Number the groups from 1, in the order of their first rows. A row alone may get 0 instead."""
    _, first_rows, groups, sizes = np.unique(keys, return_index=True, return_inverse=True, return_counts=True)
    order = np.argsort(first_rows)
    if not counts_single_rows:
        order = order[sizes[order] > 1]
    numbers = np.zeros(len(sizes), np.int64)
    numbers[order] = np.arange(1, len(order) + 1)
    return numbers[groups]


def _graph(count: int, lefts: Indices, rights: Indices) -> "csr_array[Any]":
    links = csr_array((np.ones(len(lefts), np.bool_), (lefts, rights)), shape=(count, count))
    return links + links.T
