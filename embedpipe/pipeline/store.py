"""Finished nodes on disk, in `<stage>/<name>/<fingerprint>`."""

from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import asdict, dataclass
from pathlib import Path

from embedpipe.digests import digest_file, digest_files, digest_value
from embedpipe.files import commit_folders, files_under, read_json, write_json
from embedpipe.reporting import Code, Notice

FORMAT = 1
RECORD = "node.json"


@dataclass(frozen=True)
class Recipe:
    """All that decides a node's outputs."""

    stage: str
    name: str
    step: str
    version: int
    settings: Mapping[str, object]  # as JSON
    inputs: Mapping[str, str]  # digests

    @property
    def fingerprint(self) -> str:
        return digest_value([FORMAT, asdict(self)])[:24]


@dataclass(frozen=True)
class Result:
    folder: Path
    outputs: Mapping[str, str]  # each file's digest
    warnings: list[Notice]
    seconds: float  # the time that it took to build

    @property
    def bytes(self) -> int:
        return sum((self.folder / name).stat().st_size for name in self.outputs)

    def digests(self, folder: str) -> dict[str, str]:
        prefix = f"{folder}/"
        return {
            name.removeprefix(prefix): digest
            for name, digest in self.outputs.items()
            if name.startswith(prefix)
        }

    def digest(self, path: str) -> str:
        """The digest of a file or a folder. "" is the whole result, and a missing path is an empty folder."""
        return self.outputs.get(path) or digest_value(self.digests(path) if path else self.outputs)


class Store:
    def __init__(self, root: Path) -> None:
        self._root = root.absolute()  # workers are reused, and keep their first working folder
        self._digests: dict[tuple[int, ...], str] = {}

    def folder(self, recipe: Recipe) -> Path:
        return self._root / recipe.stage / recipe.name / recipe.fingerprint

    def find(self, recipe: Recipe) -> Result | None:
        """The node's result, or None if it is missing or damaged."""
        folder = self.folder(recipe)
        with suppress(OSError, ValueError, LookupError, TypeError, AttributeError):
            record = read_json(folder / RECORD)
            is_whole = record.pop("checksum") == digest_value(record)
            if is_whole and all(
                self._digest(folder / name) == digest for name, digest in record["outputs"].items()
            ):
                warnings = [Notice(Code(code), message) for code, message in record["warnings"]]
                return Result(folder, record["outputs"], warnings, record["seconds"])
        return None

    def commit(self, recipe: Recipe, draft: Path, warnings: list[Notice], seconds: float) -> Result:
        outputs = digest_files(draft, files_under(draft))
        record = {
            "format": FORMAT,
            "recipe": asdict(recipe),
            "outputs": outputs,
            "warnings": [[notice.code, notice.message] for notice in warnings],
            "seconds": seconds,
        }
        write_json(draft / RECORD, record | {"checksum": digest_value(record)})
        commit_folders({draft: self.folder(recipe)})
        return Result(self.folder(recipe), outputs, warnings, seconds)

    def siblings(self, recipe: Recipe) -> Iterator[Recipe]:
        """The recipes of this node's other results, newest first."""
        records = self.folder(recipe).parent.glob(f"*/{RECORD}")
        for path in sorted(records, key=lambda path: -path.stat().st_mtime):
            with suppress(OSError, ValueError, LookupError, TypeError):
                yield Recipe(**read_json(path)["recipe"])

    def _digest(self, path: Path) -> str:
        """Stages share an encoder's files through hard links, so each is read once in a run."""
        status = path.stat()
        identity = status.st_dev, status.st_ino, status.st_size, status.st_mtime_ns
        if identity not in self._digests:
            self._digests[identity] = digest_file(path)
        return self._digests[identity]
