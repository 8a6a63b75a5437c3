"""How a column's cells hold their labels: alone, between separators, or in lists, vectors or objects."""

import re
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from typing import Literal, Self

from embedpipe.tables.conventions import Stored
from embedpipe.tables.gaps import MISSING_VALUES, SPREADSHEET_ERRORS, is_gap
from embedpipe.tables.label_cells import Bracketed, Cell, Flags, Items, UnknownStructureError, as_flag
from embedpipe.tables.labels import label_key

SEPARATORS = "|;\n#,"  # doccano writes #. A comma comes last, as a label may hold one
_NO_CODE = "-1"  # Hugging Face's mark for a row that has no label


class LabelLayout(Stored):
    form: Literal["plain", "lists", "answers", "vectors", "objects"] = "plain"
    separator: str = ""
    has_bare_lists: bool = False  # [a, b] is a list, and [a] no label with brackets
    width: int = 0  # of the vectors

    @classmethod
    def settle(cls, cells: Mapping[str, Cell], splits: bool) -> Self:
        """From a column's distinct cells. `splits` says whether a plain cell may hold several labels."""
        filled = {text: cell for text, cell in cells.items() if not is_gap(text)}
        texts = [cell for cell in filled.values() if isinstance(cell, str)]
        bracketed = [cell.inside for cell in filled.values() if isinstance(cell, Bracketed)]
        has_lists = any(isinstance(cell, Items) for cell in filled.values())
        has_bare_lists = (
            bool(bracketed)
            and not any("[" in text for text in texts)
            and ((has_lists and not texts) or any(mark in inside for inside in bracketed for mark in "|;,"))
        )
        separator = _separator(bracketed) if has_bare_lists else _separator(texts) if splits else ""
        layout = cls(separator=separator, has_bare_lists=has_bare_lists)
        if any(isinstance(cell, Flags) and cell.applies for cell in filled.values()):
            return layout.model_copy(update={"form": "objects"})
        if any(isinstance(cell, Items) and cell.is_answer for cell in filled.values()):
            return layout.model_copy(update={"form": "answers"})
        if width := _vector_width([layout.items(text, cell) for text, cell in filled.items()]):
            return layout.model_copy(update={"form": "vectors", "width": width})
        return layout.model_copy(update={"form": "lists" if has_lists or has_bare_lists else "plain"})

    def for_file(self, cells: Mapping[str, Cell], splits: bool, known: Collection[str]) -> Self:
        """The layout of a later file: this one, unless another finds more of the `known` labels in it."""
        own = self.settle(cells, splits)
        if self.width and own.form != "objects":
            rows = [own.items(text, cell) for text, cell in cells.items() if not is_gap(text)]
            if width := _common_width(rows):
                return own.model_copy(update={"form": "vectors", "width": width})
        if own.form == "vectors":
            if own.width > 2 or len(known) <= 2:
                return own
            own = own.model_copy(update={"form": "lists", "width": 0})
        marks = dict.fromkeys([self.separator, own.separator, *SEPARATORS]) if splits else [own.separator]
        layouts = (
            own.model_copy(update={"separator": mark, "has_bare_lists": has_bare_lists})
            for has_bare_lists in dict.fromkeys([self.has_bare_lists, own.has_bare_lists, True, False])
            for mark in marks
        )

        def recognised(layout: Self) -> int:
            found = (layout.items(text, cell) for text, cell in cells.items())
            return sum(label_key(item) in known for items in found for item in set(items))

        return max(layouts, key=recognised)

    def items(self, text: str, cell: Cell) -> list[str]:
        match cell:
            case Items(items):
                return items
            case Flags(applies):
                return [label for label in applies if applies[label]]
            case Bracketed() if self.has_bare_lists:
                return cell.items(self.separator or ",")
        if self.form == "lists" and (ends := re.fullmatch(r"(\d\d?):(\d\d?)", text)):  # R's c(1, 2, 3)
            return list(map(str, range(int(ends[1]), int(ends[2]) + 1))) or [text]
        if self.separator == "," and "(" in text:  # not at the comma of "App (iOS, web)"
            return re.split(r",(?![^()]*\))", text)
        return text.split(self.separator) if self.separator else [text]

    def labels(self, text: str, cell: Cell) -> list[str] | None:
        """None for a row that nobody has labelled. A vector's labels are its positions, from 0."""
        if text.casefold() in SPREADSHEET_ERRORS or text == "\\N":
            return None
        if not text or (self.form != "plain" and is_gap(text) and self._is_missing(text)):
            return [] if self.form in ("plain", "lists") else None
        if cell == Flags({}):
            return None if self.form == "objects" else []
        items = [item.strip() for item in self.items(text, cell)]
        if self.form != "vectors":
            is_a_vector = isinstance(cell, Items) and len(items) > 2 and set(items) <= {"0", "1"}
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
        """Label Studio writes a single choice bare beside its lists, and that choice may be N/A."""
        return self.form in ("vectors", "objects") or word in (*MISSING_VALUES, "null", "None")

    def __str__(self) -> str:
        if self.form == "plain":
            return f"separated by {self.separator!r}" if self.separator else "one a cell"
        forms = {"lists": "in lists", "answers": "in answers", "objects": "each with a 0 or 1"}
        return forms.get(self.form, f"in vectors of {self.width} flags")


def _separator(texts: Sequence[str]) -> str:
    for mark in SEPARATORS:
        if any(mark in text for text in texts) and (mark != "#" or _has_hash_separators(texts)):
            return mark
    are_codes_or_tags = all(re.fullmatch(r"[\d ]+|#\S+( +#\S+)*", text) for text in texts)
    return " " if are_codes_or_tags and any(" " in text for text in texts) else ""


def _has_hash_separators(texts: Sequence[str]) -> bool:
    """It is also part of C# and of #news. As a separator, it parts labels that other cells have too."""
    joined = [text.split("#") for text in texts if re.search(r"[^#\s,]#[^#\s,]", text)]
    counts = Counter(part for text in texts for part in set(text.split("#")))
    parts = {part for each in joined for part in each}
    return bool(parts) and sum(counts[part] > 1 for part in parts) > len(parts) / 2


def _is_unlabelled(items: Sequence[str]) -> bool:
    return set(map(label_key, items)) <= {_NO_CODE, ""}


def _common_width(rows: Sequence[Sequence[str]]) -> int:
    """The commonest length of the rows, if they have nothing but 0 and 1."""
    rows = [row for row in rows if not _is_unlabelled(row)]
    keys = {label_key(item) for row in rows for item in row}
    if not rows or not keys <= {"0", "1", "true", "false", _NO_CODE, ""}:
        return 0
    width = Counter(map(len, rows)).most_common(1)[0][0]
    return width if width > 1 else 0


def _vector_width(rows: Sequence[Sequence[str]]) -> int:
    """[0, 1] may also be a list of two codes. But lists of codes differ in length, and repeat none."""
    if all(len(row) < 2 for row in rows):
        return 0
    rows = [row for row in rows if not _is_unlabelled(row)]
    has_repeats = any(len(set(row)) < len(row) for row in rows)
    are_alike = len(rows) > 1 and len(set(map(len, rows))) == 1
    return _common_width(rows) if has_repeats or are_alike else 0
