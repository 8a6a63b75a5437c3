"""Model folders of earlier formats. No other module knows how they differ from the current one."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file

from embedpipe.digests import digest_file
from embedpipe.files import read_json
from embedpipe.model import MANIFEST, PIPELINE, REPORT
from embedpipe.reporting import Code, Reporter
from embedpipe.review import SUSPECTS
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import category_hash
from embedpipe.tables.labelled import read_labelled
from embedpipe.tables.numbers import unit_key
from embedpipe.tables.reading import open_table
from embedpipe.tables.repeats import row_hashes
from embedpipe.tables.splits import hold_out_by_hash, text_key
from embedpipe.tables.table import ReadOptions
from embedpipe.trust.drift import DriftTest, NoveltyCounts
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import Scores
from embedpipe.vectors import Vectors


def upgrade(manifest: dict[str, Any], folder: Path) -> None:
    """Bring the content of `model.json` to the current format, in place."""
    for encoder in manifest["encoders"].values():
        encoder.setdefault("engine", 1)
    for task in manifest["tasks"].values():
        if manifest["format"] < 2:
            _upgrade_to_2(task)
        if manifest["format"] < 3:
            _upgrade_to_3(task, manifest["files"], folder)
        if manifest["format"] < 4:
            _upgrade_to_4(task)
        if manifest["format"] < 5:
            task["evidence"]["version"] = 1


def _upgrade_to_2(task: dict[str, Any]) -> None:
    """Format 1 had no evidence, and no choice of metric."""
    task.setdefault("evidence", {})
    task.setdefault("metric", "auto")


def _upgrade_to_3(task: dict[str, Any], files: dict[str, str], folder: Path) -> None:
    """Format 2 held its training rows and its categories as text. Only its report said if it was any good."""
    task["training_rows"] = files.get(task["evidence"].pop("examples", ""), "")
    for column in task.get("extras", ()):
        column["categories"] = list(map(category_hash, column["categories"]))
    report = folder / REPORT
    has_warning = report.is_file() and Code.NO_BETTER_THAN_BASELINE.encode() in report.read_bytes()
    task["beats_baseline"] = not has_warning if task["metrics"] else None


def _upgrade_to_4(task: dict[str, Any]) -> None:
    """Format 3 had no reader for labels, and dropped any currency or percent sign without recording it."""
    task["labels"] = {"kind": task["kind"], "relabel": task["columns"].pop("relabel", {})}
    if task["kind"] == "regress":
        task["labels"]["numbers"] = {"decimal": {"value": "point"}, "ignores_symbols": True}
    for column in task.get("extras", ()):
        decimal = {".": "point", ",": "comma"}[column.pop("decimal_mark")]
        date_order = {True: "dmy", False: "mdy", None: ""}[column.pop("day_first")]
        column["numbers"] = {
            "unit": unit_key(column.pop("unit")),
            "decimal": {"value": decimal},
            "ignores_symbols": True,
        }
        column["dates"] = {"order": {"value": date_order}}
        column["codes_by_spelling"] = True


def load_scores_1(path: Path) -> HeldOutScores:
    """Evidence of version 1 had no novelty. Its arrays are sorted apart, which no threshold depends on."""
    arrays = load_file(path)
    rows = len(arrays["misses"])
    confidences = np.resize(arrays["confidences"], rows)  # these two were empty for a regression
    is_correct = np.resize(arrays["is_right"], rows)
    return HeldOutScores(arrays["misses"], confidences, is_correct, np.zeros(rows), np.zeros(rows, np.int64))


@dataclass(frozen=True)
class Detector1:
    """Evidence of version 1 had one Mahalanobis distance, and a limit that 1% of ordinary texts exceed."""

    centre: Vectors
    whitening: Vectors
    limit: Vectors

    @classmethod
    def load(cls, path: Path) -> Self:
        return cls(**load_file(path))

    def novelty(self, vectors: Vectors, outputs: Scores) -> Scores:
        distances = np.square((vectors - self.centre) @ self.whitening).sum(axis=-1)
        return np.any(distances > self.limit, axis=0).astype(np.float64)


def drift_test_1(outputs: int) -> DriftTest:
    """With that detector, a file has drifted if clearly more than 15% of its rows exceed the limit."""
    rows = np.full(outputs, 10**9)  # the usual share is given, and not estimated
    return DriftTest(NoveltyCounts(rows, rows // 100, rows * 0), min_novel_share=0.01, novel_tolerance=0.14)


def recover_row_hashes(folder: Path, name: str) -> NDArray[np.uint64]:
    """Format 1 stored no hashes of its training rows. Read its training file, and split it as it did."""
    from embedpipe.config import pipeline_file  # slow to import, and scoring never needs it

    pipeline = pipeline_file.load(folder / PIPELINE)
    task = pipeline.tasks[name]
    texts = TextColumns(task.pair or task.text, is_pair=bool(task.pair))
    path = Path(pipeline.data_dir, task.train_files[0])
    table = open_table(path, path.name, ReadOptions.of(task), texts.names, Reporter())
    sides = read_labelled(table, texts, task.label_columns, "", task.where).sides
    share = 0 if task.valid or task.group or task.time else task.valid_share
    units = [text_key(row) for row in zip(*sides, strict=True)]
    is_kept = np.zeros(len(units), np.bool_)
    is_valid = hold_out_by_hash(units, None, share, f"valid {pipeline.split_seed}", is_kept)
    return row_hashes(sides)[~is_valid]


def is_edited_label_list(path: Path) -> bool:
    """Format 2 kept its suspect labels in the model folder, with the list's digest in its manifest."""
    return path.name != SUSPECTS or digest_file(path) != read_json(path.with_name(MANIFEST)).get("suspects")
