"""Loops compiled by Numba, which needs no compiler on the machine."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache

Function = TypeVar("Function", bound=Callable[..., Any])


def kernel(function: Function) -> Function:
    """Compile `function` on first use, to run without the GIL. The machine code is kept on disk.

    It may use the code and the constants of any file in its own folder.
    """
    compiled = njit(nogil=True, error_model="numpy", forceinline=True)(function)
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's own cache notices a change only to the function's file, and raises if it is damaged."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._sources = _digest_of_sources(Path(inspect.getfile(function)).parent)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return *super()._index_key(signature, codegen), self._sources

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            return super().load_overload(signature, context)
        except Exception:  # a damaged pickle can raise anything
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):  # a full disk, or a damaged index that could not be replaced
            super().save_overload(signature, compiled)


@cache
def _digest_of_sources(folder: Path) -> str:
    files = Path(__file__), *sorted(folder.glob("*.py"))
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
