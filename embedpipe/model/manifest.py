"""`model.json`: what a model folder holds."""

import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, Self

from pydantic import ValidationError

from embedpipe.digests import digest_file, digest_value
from embedpipe.errors import InputError, listing, suggest
from embedpipe.files import read_json, write_json
from embedpipe.model.decision import Decision
from embedpipe.review import review_folder, training_rows_file
from embedpipe.tables.conventions import Stored
from embedpipe.tables.extras import ExtraColumn, category_hash
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.numbers import unit_key
from embedpipe.trust.calibration import Calibrator

FORMAT = 4
MANIFEST, PIPELINE, REPORT, STEPS = "model.json", "pipeline.toml", "report.html", "training.jsonl"


class StoredEncoder(Stored):
    path: str
    source: str
    pooling: str
    max_length: int
    prefix: str
    precision: str
    engine: int = 1  # the version that made the vectors


class Member(Stored):
    name: str
    path: str
    weight: float
    blocks: list[str]


class Columns(Stored):
    names: list[str]
    is_pair: bool
    label: str | list[str]
    no_header: bool


class Evidence(Stored):
    """The paths of what tells how far to trust a task. A model of format 1 has none."""

    record: str = ""
    seen: str = ""
    examples: str = ""  # the training rows, in a model of format 2
    usual: dict[str, str] = {}  # by encoder


class StoredTask(Stored):
    kind: Literal["classify", "regress", "multilabel"]
    classes: list[str]
    columns: Columns
    labels: LabelReader
    members: list[Member]
    feeders: list[Member] = []  # heads with no weight, whose predictions a member reads
    lexicon: str = ""  # a path
    extras: list[ExtraColumn] = []
    windows: dict[str, int] = {}  # by encoder
    calibrator: Calibrator = Calibrator()
    decision: Decision = Decision()
    evidence: Evidence = Evidence()
    metric: str = ""  # the aim
    positive: int = 1  # the class that f1 is about
    metrics: dict[str, float | None]
    beats_baseline: bool | None = None  # None, if it was not measured
    training_rows: str = ""  # the digest of that file in the review folder


class Manifest(Stored):
    format: int = FORMAT
    embedpipe: str
    encoders: dict[str, StoredEncoder]
    tasks: dict[str, StoredTask]
    files: dict[str, str]  # the digest of each file that scoring reads
    suspects: str = ""  # the digest of that list as written, in a model of format 2

    def choose_task(self, name: str | None, folder: Path) -> str:
        if name is None and len(self.tasks) > 1:
            raise InputError(
                f"{folder} has several tasks. Choose from {listing(self.tasks, most=20)} with --task."
            )
        if name is not None and name not in self.tasks:
            raise InputError(f"{folder} has no task {name!r}. {suggest(name, self.tasks)}")
        return name or next(iter(self.tasks))

    def save(self, folder: Path) -> None:
        content = self.model_dump()
        write_json(folder / MANIFEST, content | {"checksum": digest_value(content)})

    def verify(self, folder: Path) -> None:
        for name, digest in self.files.items():
            if not (folder / name).is_file():
                raise damaged(folder / name, "it is missing")
            if digest_file(folder / name) != digest:
                raise damaged(folder / name, "it has changed since the model was saved")


@dataclass(frozen=True)
class SavedTask:
    """One task of a model folder, before anything is loaded."""

    folder: Path
    manifest: Manifest
    name: str

    @classmethod
    def open(cls, folder: Path, name: str | None) -> Self:
        manifest = read_manifest(folder)
        return cls(folder, manifest, manifest.choose_task(name, folder))

    def moved_to(self, folder: Path) -> Self:
        return replace(self, folder=folder)

    @property
    def task(self) -> StoredTask:
        return self.manifest.tasks[self.name]

    @property
    def place(self) -> str:
        return f"The task {self.name!r} of {self.folder}"

    def training_rows(self) -> Path | None:
        """None, if the model came without its review folder, or stands beside another model's."""
        if examples := self.task.evidence.examples:
            path, digest = self.folder / examples, self.manifest.files[examples]
        else:
            path, digest = review_folder(self.folder) / training_rows_file(self.name), self.task.training_rows
        return path if os.access(path, os.R_OK) and digest_file(path) == digest else None

    @property
    def extra_columns(self) -> list[str]:
        return [column.name for column in self.task.extras]


def read_manifest(folder: Path) -> Manifest:
    path = folder / MANIFEST
    if not path.is_file():
        cause = (
            f"it has no {MANIFEST}"
            if folder.is_dir()
            else "it is a file"
            if folder.exists()
            else "it does not exist"
        )
        raise InputError(
            f"{folder} is not a model folder: {cause}. Give a folder that `embedpipe train` wrote."
        )
    try:
        content: Any = read_json(path)
    except ValueError:
        raise damaged(path, "it is not JSON") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise damaged(path, "it names no format")
    if content["format"] > FORMAT:
        raise InputError(
            f"{folder} is a model of format {content['format']}, which is newer than the {FORMAT} that this "
            "embedpipe reads. Upgrade embedpipe."
        )
    if content.pop("checksum", None) != digest_value(content):
        raise damaged(path, "it has changed since the model was saved")
    try:
        return Manifest.model_validate(_upgraded(content))
    except ValidationError as error:
        raise damaged(path, error.errors()[0]["msg"]) from None


def _upgraded(content: dict[str, Any]) -> dict[str, Any]:
    for task in content["tasks"].values():
        if content["format"] < 3:
            _upgrade_to_3(task)
        if content["format"] < 4:
            _upgrade_to_4(task)
    return content


def _upgrade_to_3(task: dict[str, Any]) -> None:
    """Categories were stored as they are, and nothing said how a task fared."""
    task["beats_baseline"] = True if task["metrics"] else None
    for column in task.get("extras", ()):
        column["categories"] = list(map(category_hash, column["categories"]))


def _upgrade_to_4(task: dict[str, Any]) -> None:
    """Labels had no reader, and an extra column dropped any currency or percent sign unrecorded."""
    relabel = task["columns"].pop("relabel", {})
    task["labels"] = {"kind": task["kind"], "relabel": relabel}
    if task["kind"] == "regress":
        task["labels"]["numbers"] = {"decimal": {"value": "point"}, "ignores_symbols": True}
    for column in task.get("extras", ()):
        decimal = {".": "point", ",": "comma"}[column.pop("decimal_mark")]
        order = {True: "dmy", False: "mdy", None: ""}[column.pop("day_first")]
        column["numbers"] = {
            "unit": unit_key(column.pop("unit")),
            "decimal": {"value": decimal},
            "ignores_symbols": True,
        }
        column["dates"], column["codes_by_spelling"] = {"order": {"value": order}}, True


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The model file {path} is damaged: {cause}. Copy the model again, or train it again.")
