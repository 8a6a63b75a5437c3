"""Inputs from outside: data files and encoders. Each is identified by its content, not by its date."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from embedpipe.digests import digest_files, digest_value
from embedpipe.encoder import hub
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.errors import InputError
from embedpipe.files import atomic_file
from embedpipe.privacy import PRIVATE, artifact_folder
from embedpipe.runtime import Runtime
from embedpipe.tables.folder import digest_of, files_of


@dataclass(frozen=True)
class FileSource:
    path: Path

    def locate(self, runtime: Runtime, download: bool) -> Path | None:
        if not (self.path.is_file() or self.path.is_dir()):
            cause = "is not a plain file" if self.path.exists() else "does not exist"
            raise InputError(f"{self.path} {cause}. Check the path and, in a pipeline file, data_dir.")
        return self.path

    def digest(self, path: Path) -> str:
        return digest_of(path)

    @property
    def files(self) -> list[Path]:
        return files_of(self.path)


@dataclass(frozen=True)
class EncoderSource:
    model: str
    revision: str

    def locate(self, runtime: Runtime, download: bool) -> Path | None:
        if download:
            return hub.locate(self.model, self.revision, runtime.pins, runtime.reporter)
        return hub.locate_offline(self.model, self.revision, runtime.pins)

    def digest(self, path: Path) -> str:
        return digest_value(digest_files(path, Checkpoint(path).files))

    def commit(self, runtime: Runtime) -> str:
        """The commit that a Hub name is pinned to, once it has been downloaded."""
        folder = None if Path(self.model).is_dir() else self.locate(runtime, download=False)
        return folder.name if folder else self.revision


Source = FileSource | EncoderSource


@dataclass(frozen=True)
class TextOptions:
    """How an encoder reads a text, before each "auto" is resolved for its checkpoint."""

    pooling: str
    max_length: int | str
    prefix: str

    def spec(self, checkpoint: Checkpoint, precision: str) -> EncoderSpec:
        return checkpoint.spec(self.pooling, self.max_length, self.prefix, precision)


def keep_input(path: Path, artifacts: Path) -> Path:
    """A lasting copy of a temporary file or folder, for a pipeline to name."""
    kept = artifact_folder(artifacts, "inputs", digest_of(path)) / path.name
    for file in files_of(path):
        with atomic_file(kept / file.relative_to(path), umask=PRIVATE, replaced_umask=PRIVATE) as draft:
            shutil.copyfile(file, draft)
    return kept
