"""The names of classes: as examples of their texts, and as what a mistyped label may have meant."""

import re
from collections.abc import Iterable, Sequence

from embedpipe.tables.labels import digits_of

_WORD_BOUNDARY = re.compile(r"_+|(?<=\w)[-./](?=[^\W\d])|(?<=[a-z]{2})(?=[A-Z])")
_MIN_TYPO_SIMILARITY = 92  # out of 100; the names of two real classes can be nearly as alike
_MIN_LETTERS_FOR_A_SLIP = 4  # in a shorter name, one edit gives another word


def as_words(name: str) -> str:
    """Return `card_arrival`, `CardArrival` or `CARD-ARRIVAL` as a person would say it."""
    return " ".join(_WORD_BOUNDARY.sub(" ", name).lower().split())


def name_examples(name: str, description: str = "") -> list[str]:
    """Return texts that stand for a class. A name such as `3` or `B` says nothing, and gives none."""
    words = as_words(name)
    examples = []
    is_code = not any(map(str.isalpha, words)) or (len(words) == 1 and words.isascii())
    if not is_code:
        # A bare name suits short requests, and a sentence suits topics and moods.
        examples += [words, f"This is about {words}."]
    if description:
        examples.append(description)
    return examples


def find_typos(labels: Iterable[str], classes: Sequence[str], allows_slips: bool = False) -> dict[str, str]:
    """Map each of `labels` that is spelled almost like one of `classes` to that class.

    With `allows_slips`, one wrong, missing or swapped letter counts even in a short name.
    """
    from rapidfuzz.distance import OSA
    from rapidfuzz.fuzz import ratio
    from rapidfuzz.process import extractOne
    from rapidfuzz.utils import default_process

    typos = {}
    for label in labels:
        match = extractOne(
            label, classes, scorer=ratio, processor=default_process, score_cutoff=_MIN_TYPO_SIMILARITY
        )
        if allows_slips and not match:
            long_names = [name for name in classes if max(len(name), len(label)) >= _MIN_LETTERS_FOR_A_SLIP]
            match = extractOne(
                label, long_names, scorer=OSA.distance, processor=default_process, score_cutoff=1
            )
        if match and digits_of(label) == digits_of(match[0]):
            typos[label] = match[0]
    return typos
