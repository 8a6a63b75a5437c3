"""Loops compiled by Numba, which needs no compiler on the machine."""

from collections.abc import Callable
from typing import Any, TypeVar

from numba import njit

Function = TypeVar("Function", bound=Callable[..., Any])
_OPTIONS = {"nogil": True, "error_model": "numpy", "forceinline": True}


def kernel(function: Function) -> Function:
    """Compile `function` on first use, to run without the GIL. The machine code is kept on disk."""
    try:
        return njit(cache=True, **_OPTIONS)(function)
    except RuntimeError:  # neither the package nor the user's cache folder is writable
        return njit(**_OPTIONS)(function)
