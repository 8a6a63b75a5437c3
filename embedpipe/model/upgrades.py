"""Model folders of earlier formats. No other module knows how they differ from the current one."""

from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from embedpipe.config import pipeline_file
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


def recover_row_hashes(folder: Path, name: str) -> NDArray[np.uint64]:
    """Format 1 stored no hashes of its training rows. Read its training file, and split it as it did."""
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
