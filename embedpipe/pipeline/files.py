"""The typed files through which steps hand on their results."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any, Generic, Protocol, Self, TypeVar

import numpy as np
from numpy.typing import NDArray
from pydantic import TypeAdapter

from embedpipe.files import read_json, write_json

Value = TypeVar("Value")


@dataclass(frozen=True)
class File(Generic[Value]):
    """The name of a file or folder in a step's result, with the way to save and load what it holds."""

    name: str
    save: Callable[[Value, Path], None]
    load: Callable[[Path], Value]

    def within(self, scope: str) -> Self:
        """The same file, for one of several tasks, encoders or heads."""
        return replace(self, name=f"{scope}/{self.name}")


class Storable(Protocol):
    def save(self, path: Path) -> None: ...

    @classmethod
    def load(cls, path: Path) -> Self: ...


StorableValue = TypeVar("StorableValue", bound=Storable)


def stored_file(name: str, kind: type[StorableValue]) -> File[StorableValue]:
    """A file of a class that saves and loads itself."""
    return File(name, kind.save, kind.load)


def json_file(name: str, kind: type[Value]) -> File[Value]:
    @cache
    def adapter() -> TypeAdapter[Value]:
        return TypeAdapter(kind)  # takes milliseconds, so it is not built at import

    def save(value: Value, path: Path) -> None:
        write_json(path, adapter().dump_python(value))

    return File(name, save, lambda path: adapter().validate_python(read_json(path)))


def array_file(name: str, memory_mapped: bool = False) -> File[NDArray[Any]]:
    def save(array: NDArray[Any], path: Path) -> None:
        np.save(path, array)

    return File(name, save, lambda path: np.load(path, mmap_mode="r" if memory_mapped else None))


@dataclass(frozen=True)
class Inputs:
    """Where a step finds the files that its node was given."""

    paths: Mapping[str, Path]
    seconds: Mapping[str, float] = field(default_factory=dict)  # that each took to build; in no fingerprint

    def __contains__(self, file: File[Any]) -> bool:
        return file.name in self.paths and self.paths[file.name].exists()

    def path(self, file: File[Any] | str) -> Path:
        return self.paths[file if isinstance(file, str) else file.name]

    def load(self, file: File[Value]) -> Value:
        return file.load(self.path(file))

    def load_each(self, file: File[Value]) -> dict[str, Value]:
        """Load the file within each scope that has it, by the name of the scope."""
        scopes = dict.fromkeys(name.partition("/")[0] for name in self.paths)
        return {scope: self.load(file.within(scope)) for scope in scopes if file.within(scope) in self}

    def within(self, scope: str) -> "Inputs":
        prefix = f"{scope}/"

        def narrowed(values: Mapping[str, Value]) -> dict[str, Value]:
            return {name[len(prefix) :]: value for name, value in values.items() if name.startswith(prefix)}

        return Inputs(narrowed(self.paths), narrowed(self.seconds))
