"""How a column's cells hold their labels: alone, between separators, or in lists, vectors or objects."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Self

from embedpipe.tables.conventions import Stored
from embedpipe.tables.gaps import MISSING_VALUES, SPREADSHEET_ERRORS, is_gap
from embedpipe.tables.label_cells import (
    Bracketed,
    LabelFlags,
    LabelList,
    ParsedCell,
    UnknownStructureError,
    as_flag,
)
from embedpipe.tables.labels import label_key

SEPARATORS = "|;\n#,"  # doccano writes #. The comma comes last, because a label may contain one
UNLABELLED_CODE = "-1"  # Hugging Face's code for a row that has no label


class LabelLayout(Stored):
    """The form of a label column's cells."""

    form: Literal["plain", "lists", "answers", "vectors", "objects"] = "plain"
    separator: str = ""
    has_bare_lists: bool = False  # [a, b] is an unquoted list, so [a] is one too, not a label in brackets
    width: int = 0  # the length of the vectors

    @classmethod
    def infer(cls, cells: Mapping[str, ParsedCell], split_plain: bool) -> Self:
        """Infer the layout from a column's distinct cells. Plain cells are split only if `split_plain`."""
        filled = {text: cell for text, cell in cells.items() if not is_gap(text)}
        texts = [cell for cell in filled.values() if isinstance(cell, str)]
        bracketed = [cell.inside for cell in filled.values() if isinstance(cell, Bracketed)]
        has_lists = any(isinstance(cell, LabelList) for cell in filled.values())

        has_bare_lists = False
        if bracketed and not any("[" in text for text in texts):
            has_separators = any(mark in inside for inside in bracketed for mark in "|;,")
            has_bare_lists = has_separators or (has_lists and not texts)
        if has_bare_lists:
            separator = _detect_separator(bracketed)
        elif split_plain:
            separator = _detect_separator(texts)
        else:
            separator = ""

        layout = cls(separator=separator, has_bare_lists=has_bare_lists)
        if any(isinstance(cell, LabelFlags) and cell.applies for cell in filled.values()):
            return layout.model_copy(update={"form": "objects"})
        if any(isinstance(cell, LabelList) and cell.is_answer for cell in filled.values()):
            return layout.model_copy(update={"form": "answers"})
        if width := _vector_width([layout.items(text, cell) for text, cell in filled.items()]):
            return layout.model_copy(update={"form": "vectors", "width": width})
        return layout.model_copy(update={"form": "lists" if has_lists or has_bare_lists else "plain"})

    def for_file(self, cells: Mapping[str, ParsedCell], split_plain: bool, known: Collection[str]) -> Self:
        """Return the layout of a later file: this one, unless another finds more `known` labels in it."""
        inferred = self.infer(cells, split_plain)
        if self.width and inferred.form != "objects":
            rows = [inferred.items(text, cell) for text, cell in cells.items() if not is_gap(text)]
            if width := _common_width(rows):
                return inferred.model_copy(update={"form": "vectors", "width": width})
        if inferred.form == "vectors":
            if inferred.width > 2 or len(known) <= 2:
                return inferred
            inferred = inferred.model_copy(update={"form": "lists", "width": 0})

        # The candidates are in order of preference, because `max` returns the first of the best.
        separators = (
            [self.separator, inferred.separator, *SEPARATORS] if split_plain else [inferred.separator]
        )
        candidates = (
            inferred.model_copy(update={"separator": separator, "has_bare_lists": has_bare_lists})
            for has_bare_lists in dict.fromkeys([self.has_bare_lists, inferred.has_bare_lists, True, False])
            for separator in dict.fromkeys(separators)
        )

        def count_known(layout: Self) -> int:
            rows = (layout.items(text, cell) for text, cell in cells.items())
            return sum(label_key(item) in known for items in rows for item in set(items))

        return max(candidates, key=count_known)

    def items(self, text: str, cell: ParsedCell) -> list[str]:
        """Split a cell into its raw items. `text` is the cell as written, and `cell` is its parsed form."""
        match cell:
            case LabelList(items):
                return items
            case LabelFlags(applies):
                return [label for label in applies if applies[label]]
            case Bracketed() if self.has_bare_lists:
                return cell.items(self.separator or ",")
        if self.form == "lists":
            ends = re.fullmatch(r"(\d\d?):(\d\d?)", text)  # R writes c(1, 2, 3) as 1:3
            if ends:
                return list(map(str, range(int(ends[1]), int(ends[2]) + 1))) or [text]
        if self.separator == "," and "(" in text:  # keep "App (iOS, web)" in one piece
            return re.split(r",(?![^()]*\))", text)
        return text.split(self.separator) if self.separator else [text]

    def labels(self, text: str, cell: ParsedCell) -> list[str] | None:
        """Return a cell's labels, or None if it is unlabelled. A vector's labels are positions, from 0."""
        if text.casefold() in SPREADSHEET_ERRORS or text == "\\N":
            return None
        if not text or (self.form != "plain" and is_gap(text) and self._is_missing(text)):
            return [] if self.form in ("plain", "lists") else None
        if cell == LabelFlags({}):
            return None if self.form == "objects" else []
        items = [item.strip() for item in self.items(text, cell)]
        if self.form != "vectors":
            is_a_vector = isinstance(cell, LabelList) and len(items) > 2 and set(items) <= {"0", "1"}
            if is_a_vector:
                raise UnknownStructureError
            return list(filter(None, items))
        if _is_unlabelled(items):
            return None
        flags = list(map(as_flag, items))
        if None in flags or len(flags) != self.width:
            raise UnknownStructureError
        return [str(position) for position, flag in enumerate(flags) if flag]

    def _is_missing(self, word: str) -> bool:
        """Return whether a word such as N/A means "no value".

        Label Studio writes a single choice as plain text among its lists, and that choice may be N/A.
        """
        return self.form in ("vectors", "objects") or word in (*MISSING_VALUES, "null", "None")

    def __str__(self) -> str:
        if self.form == "plain":
            return f"separated by {self.separator!r}" if self.separator else "one per cell"
        forms = {"lists": "in lists", "answers": "in answers", "objects": "each with a 0 or 1"}
        return forms.get(self.form, f"in vectors of {self.width} flags")


def _detect_separator(texts: Sequence[str]) -> str:
    for separator in SEPARATORS:
        if any(separator in text for text in texts) and (separator != "#" or _has_hash_separators(texts)):
            return separator
    are_codes_or_tags = all(re.fullmatch(r"[\d ]+|#\S+( +#\S+)*", text) for text in texts)
    return " " if are_codes_or_tags and any(" " in text for text in texts) else ""


def _has_hash_separators(texts: Sequence[str]) -> bool:
    """Return whether # separates labels that also occur in other cells, unlike the # of C# or #news."""
    joined = [text for text in texts if re.search(r"[^#\s,]#[^#\s,]", text)]
    parts = {part for text in joined for part in text.split("#")}
    counts = Counter(part for text in texts for part in set(text.split("#")))
    return bool(parts) and sum(counts[part] > 1 for part in parts) > len(parts) / 2


def _is_unlabelled(items: Sequence[str]) -> bool:
    return set(map(label_key, items)) <= {UNLABELLED_CODE, ""}


def _common_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the most common length of the rows if they hold only 0 and 1, or else 0."""
    rows = [row for row in rows if not _is_unlabelled(row)]
    keys = {label_key(item) for row in rows for item in row}
    if not rows or not keys <= {"0", "1", "true", "false", UNLABELLED_CODE, ""}:
        return 0
    width = Counter(map(len, rows)).most_common(1)[0][0]
    return width if width > 1 else 0


def _vector_width(rows: Sequence[Sequence[str]]) -> int:
    """Return the length of the rows if they are vectors of 0 and 1, or else 0.

    [0, 1] could also be a list of two codes, but such lists vary in length and never repeat a code.
    """
    if all(len(row) < 2 for row in rows):
        return 0
    rows = [row for row in rows if not _is_unlabelled(row)]
    has_repeats = any(len(set(row)) < len(row) for row in rows)
    have_one_length = len(rows) > 1 and len(set(map(len, rows))) == 1
    return _common_width(rows) if has_repeats or have_one_length else 0
