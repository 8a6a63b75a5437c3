"""Compiling hot loops with Numba, which needs no compiler on the user's machine."""

import hashlib
import inspect
from collections.abc import Callable
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any, TypeVar

from numba import njit
from numba.core.caching import FunctionCache

FunctionT = TypeVar("FunctionT", bound=Callable[..., Any])


def kernel(function: FunctionT) -> FunctionT:
    """Compile `function` on first use, to run without the GIL. The machine code is cached on disk.

    The function may use code and constants from any file in its own folder, since a change to any of those
    files invalidates the cache.
    """
    compiled = njit(nogil=True, error_model="numpy", forceinline=True)(function)
    with suppress(RuntimeError):  # neither the package nor the user's cache folder is writable
        compiled._cache = _KernelCache(function)
    return compiled


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's cache, extended to watch the function's whole folder and to recover from damaged files."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._source_digest = _digest_of_sources(Path(inspect.getfile(function)).parent)

    def _index_key(self, signature: Any, codegen: Any) -> tuple[Any, ...]:
        return *super()._index_key(signature, codegen), self._source_digest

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
    files = [Path(__file__), *sorted(folder.glob("*.py"))]
    return hashlib.sha256(b"".join(file.read_bytes() for file in files)).hexdigest()
