"""Recognising and reporting a GPU's out-of-memory errors."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from embedpipe.errors import InputError

# The CUDA driver and cuBLAS allocate outside torch's allocator, and fail with a plain RuntimeError.
_OUT_OF_MEMORY = re.compile(r"out of memory|_ALLOC_FAILED")


def is_out_of_memory(error: Exception) -> bool:
    return isinstance(error, torch.OutOfMemoryError) or bool(_OUT_OF_MEMORY.search(str(error)))


@contextmanager
def reporting_out_of_memory(purpose: str) -> Iterator[None]:
    """Turn an out-of-memory error into an InputError that names `purpose`. Also works as a decorator."""
    try:
        yield
    except RuntimeError as error:
        if not is_out_of_memory(error):
            raise
        raise InputError(
            f"The GPU has too little free memory to {purpose}. Stop other programs that use it, choose a "
            "smaller model, or pass --device cpu."
        ) from None
