"""`model.json`: what a model folder holds. Its keys are stored, so a change to them needs a migration."""

import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import Self, TypeVar

from pydantic import ConfigDict, Field, ValidationError
from safetensors import SafetensorError

from embedpipe.config import Kind
from embedpipe.digests import digest_file, digest_value
from embedpipe.errors import InputError, listing, suggest
from embedpipe.features.blocks import predictions_of
from embedpipe.files import read_json, write_json
from embedpipe.model import MANIFEST
from embedpipe.model.upgrades import upgrade
from embedpipe.review import review_folder, training_rows_file
from embedpipe.tables.conventions import Stored
from embedpipe.tables.extras import ExtraColumn
from embedpipe.tables.label_reader import LabelReader
from embedpipe.targets import TARGETS, Decision, Metrics, Target
from embedpipe.trust.calibration import Calibrator

FORMAT = 8
Loaded = TypeVar("Loaded")


class StoredEncoder(Stored):
    path: str
    source: str
    pooling: str
    max_length: int
    prefix: str
    precision: str
    engine: int  # the version of the arithmetic that made the vectors on which the heads were fitted


class Member(Stored):
    """One head of an ensemble."""

    name: str
    path: str
    weight: float
    blocks: list[str]


def base_heads_of(readers: Sequence[Member], members: Sequence[Member]) -> list[Member]:
    """The members whose predictions `readers` take as features."""
    blocks = {block for reader in readers for block in reader.blocks}
    return [member for member in members if predictions_of(member.name) in blocks]


class StoredColumns(Stored):
    names: list[str]  # of the texts
    is_pair: bool
    label: str | list[str]
    no_header: bool


class Evidence(Stored):
    """The paths of the files that show how far to trust a task. An empty one is missing."""

    model_config = ConfigDict(populate_by_name=True)

    version: int = 2  # of the layout of the held-out scores and of the detector
    held_out_scores: str = Field("", validation_alias="record", serialization_alias="record")
    calibration_hashes: str = ""  # of those scores' rows, if they came from `calibrate_on`
    validation_scores: str = ""
    row_hashes: str = Field("", validation_alias="seen", serialization_alias="seen")
    novelty: dict[str, str] = Field({}, validation_alias="usual", serialization_alias="usual")  # by encoder


class StoredStudent(Stored):
    """Its held-out and validation scores are of the same rows as the full model's, in the same order."""

    token_vectors: str  # the path of a folder
    weights: str
    escalate: float  # the share of rows that it sends on by default
    doubts: str  # of the held-out training rows, which turn a share into a threshold
    held_out_scores: str
    validation_scores: str = ""
    novelty: str = ""


class StoredTask(Stored):
    model_config = ConfigDict(populate_by_name=True)

    kind: Kind
    classes: list[str]
    declared_classes: list[str] = []
    none_label: str = ""
    columns: StoredColumns
    labels: LabelReader
    members: list[Member]
    base_heads: list[Member] = Field(
        [], validation_alias="feeders", serialization_alias="feeders"
    )  # they have no weight, and a member reads them
    lexicon: str = ""  # a path
    extras: list[ExtraColumn] = []
    extra_features: str = ""  # a path
    windows: dict[str, int] = {}  # by encoder
    calibrator: Calibrator = Calibrator()
    decision: Decision = Decision()
    evidence: Evidence
    student: StoredStudent | None = None
    metric: str  # the primary one, or "auto"
    positive: int = 1  # the class that F1 is computed for
    metrics: Metrics
    beats_baseline: bool | None  # None if it was not measured
    training_rows: str = ""  # the digest of the file that holds them

    @property
    def blocks(self) -> list[str]:
        """The features that its heads read."""
        return list(
            dict.fromkeys(block for head in (*self.base_heads, *self.members) for block in head.blocks)
        )

    @cached_property
    def target(self) -> Target:
        return TARGETS[self.kind](
            self.classes, declared=self.declared_classes, positive=self.positive, scale=self.calibrator.scale
        )


class Manifest(Stored):
    format: int = FORMAT
    embedpipe: str
    encoders: dict[str, StoredEncoder]
    tasks: dict[str, StoredTask]
    files: dict[str, str]  # the digest of each file that scoring reads
    digest: str = Field(default="", exclude=True)  # the file's checksum, which no later release changes

    def choose_task(self, name: str | None, folder: Path) -> str:
        if name is None and len(self.tasks) > 1:
            raise InputError(
                f"{folder} has several tasks. Choose from {listing(self.tasks, limit=20)} with --task."
            )
        if name is not None and name not in self.tasks:
            raise InputError(f"{folder} has no task {name!r}. {suggest(name, self.tasks)}")
        return name or next(iter(self.tasks))

    def save(self, folder: Path) -> None:
        content = self.model_dump(by_alias=True)
        write_json(folder / MANIFEST, content | {"checksum": digest_value(content)})

    def verify(self, folder: Path, with_encoders: bool = True) -> None:
        skipped = () if with_encoders else tuple(f"{encoder.path}/" for encoder in self.encoders.values())
        for name, digest in self.files.items():
            if name.startswith(skipped):
                continue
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

    def check_not_replaced(self) -> None:
        """Call this after loading, or the files of one model could meet those of another."""
        if read_manifest(self.folder) != self.manifest:
            raise InputError(f"{self.folder} was replaced while it was loading. Run the command again.")

    @property
    def task(self) -> StoredTask:
        return self.manifest.tasks[self.name]

    @property
    def place(self) -> str:
        """The start of a message about it."""
        return f"The task {self.name!r} of {self.folder}"

    @property
    def extra_columns(self) -> list[str]:
        return [column.name for column in self.task.extras]

    @property
    def columns(self) -> list[str]:
        """All that it reads: the texts, and then the extra columns."""
        return list(dict.fromkeys([*self.task.columns.names, *self.extra_columns]))

    @property
    def max_tokens(self) -> int:
        """The length past which one of its encoders truncates a text."""
        limits = (
            self.manifest.encoders[name].max_length * count for name, count in self.task.windows.items()
        )
        return min(limits, default=0)

    def training_rows(self) -> Path | None:
        """The file with the recorded digest, in the review folder or in the model folder, if there is one."""
        digest = self.task.training_rows
        paths = [self.folder / name for name, stored in self.manifest.files.items() if stored == digest]
        paths.append(review_folder(self.folder) / training_rows_file(self.name))
        return next(
            (path for path in paths if os.access(path, os.R_OK) and digest_file(path) == digest), None
        )


def read_manifest(folder: Path) -> Manifest:
    """Read the manifest of any released format. The result is always in the current one."""
    path = folder / MANIFEST
    if not path.is_file():
        raise InputError(
            f"{folder} is not a model folder: {_why_no_manifest(folder)}. "
            "Give a folder that `embedpipe train` wrote."
        )
    try:
        content = read_json(path)
    except ValueError:
        raise damaged(path, "it is not JSON") from None
    if not isinstance(content, dict) or not isinstance(content.get("format"), int):
        raise damaged(path, "it names no format")
    if content["format"] > FORMAT:
        raise InputError(
            f"{folder} is a model of format {content['format']}, which is newer than the {FORMAT} that this "
            "embedpipe reads. Upgrade embedpipe."
        )
    checksum = content.pop("checksum", None)
    if checksum != digest_value(content):
        raise damaged(path, "it has changed since the model was saved")
    upgrade(content, folder)
    try:
        return Manifest.model_validate(content | {"format": FORMAT, "digest": checksum})
    except ValidationError as error:
        raise damaged(path, error.errors()[0]["msg"]) from None


def _why_no_manifest(folder: Path) -> str:
    if folder.is_dir():
        return f"it has no {MANIFEST}"
    return "it is a file" if folder.exists() else "it does not exist"


def load_stored(load: Callable[[Path], Loaded], path: Path) -> Loaded:
    try:
        return load(path)
    except (SafetensorError, ValueError, TypeError, LookupError) as error:
        raise damaged(path, str(error)) from None


def damaged(path: Path, cause: str) -> InputError:
    return InputError(f"The model file {path} is damaged: {cause}. Copy the model again, or train it again.")
