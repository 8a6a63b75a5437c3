"""Rows that say the same: within a file, in two files, or in a file and a model's training rows."""

from collections import defaultdict
from collections.abc import Sequence
from hashlib import blake2b
from pathlib import Path

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save

from embedpipe.errors import counted
from embedpipe.reporting import Code, Reporter
from embedpipe.tables.labelled import LabelledRows, data_rows
from embedpipe.tables.labels import label_key
from embedpipe.tables.splits import original_rows, unit_of
from embedpipe.tables.table import name_key

_MOST_NATURAL_COPIES = 0.3  # fresh rows have some too, which rightly count


def row_hashes(sides: Sequence[Sequence[str]]) -> NDArray[np.uint64]:
    """Case, spacing and the order of a pair make no difference. Stored models depend on this hash."""
    digests = (blake2b(unit_of(texts).encode(), digest_size=8).digest() for texts in zip(*sides, strict=True))
    return np.frombuffer(b"".join(digests), "<u8")


def save_hashes(hashes: NDArray[np.uint64], path: Path) -> None:
    path.write_bytes(save({"hashes": np.unique(hashes)}))


def load_hashes(path: Path) -> NDArray[np.uint64]:
    return load_file(path)["hashes"]


def without_repeats(valid: LabelledRows, train: LabelledRows, reporter: Reporter) -> LabelledRows:
    """The validation rows that repeat no training row."""
    is_repeat = np.isin(row_hashes(valid.sides), row_hashes(train.sides))
    if repeats := valid.where(is_repeat).numbers:
        reporter.warn(
            Code.SHARED_TEXTS,
            f"{valid.file}: {len(repeats):,} of {counted(len(valid), 'valid row')} "
            f"({len(repeats) / len(valid):.1%}) repeat a training row ({data_rows(repeats)}). "
            "They are left out of the scores.",
        )
    return valid.where(~is_repeat)


def warn_of_near_copies(valid: LabelledRows, train: LabelledRows, reporter: Reporter) -> None:
    """As when a file was split after copies had been added to it."""
    originals = original_rows(train.then(valid).sides, links_edits=False)
    trained = set(originals[: len(train)])
    copies = valid.where(original in trained for original in originals[len(train) :]).numbers
    if len(copies) > _MOST_NATURAL_COPIES * len(valid):
        reporter.warn(
            Code.SHARED_TEXTS,
            f"{valid.file}: {len(copies):,} of {counted(len(valid), 'valid row')} are near copies of "
            f"training rows ({data_rows(copies)}). Unless fresh rows will be too, the scores are too high: "
            "join the two files, and leave out --valid.",
        )


def warn_of_conflicts(rows: LabelledRows, reporter: Reporter) -> None:
    """Rows that differ in an extra column, or in a pair's order, may rightly differ in their labels."""
    repeats: dict[tuple[str, ...], list[int]] = defaultdict(list)
    for row, cells in enumerate(zip(*rows.sides, *rows.extras, strict=True)):
        repeats[tuple(map(name_key, cells))].append(row)

    def labels_of(row: int) -> frozenset[str]:
        return frozenset(map(label_key, rows.labels[row].split("\n")))

    if conflicts := [same for same in repeats.values() if same[1:] and len(set(map(labels_of, same))) > 1]:
        reporter.warn(
            Code.CONFLICTING_LABELS,
            f"{rows.place}: {counted(len(conflicts), 'repeated text')} with labels that differ, such as that "
            f"of {data_rows(rows.take(conflicts[0]).numbers)}. No model can get them all right. "
            "Give each text one label.",
        )
