"""Splitting texts into batches, and running them so that the CPU cores or the GPU stay busy."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from embedpipe.encoder.batches import batches_by_length
from embedpipe.encoder.memory import is_out_of_memory, reporting_out_of_memory
from embedpipe.encoder.tokens import Tokens

Forward = Callable[[Tokens], Tensor]
EncodedBatch = tuple[NDArray[np.int64], Tensor]  # the indices of some texts, and their vectors


class CpuDispatcher:
    """Gives each core whole batches, so no core waits for another and a batch stays in one core's cache."""

    def __init__(self, max_tokens: int) -> None:
        self._max_tokens = max_tokens
        self._threads = torch.get_num_threads()
        # One pool for each process id, because a forked process does not inherit threads.
        self._pools: dict[int, ThreadPoolExecutor] = {}

    def __call__(self, forward: Forward, tokens: Tokens) -> Generator[EncodedBatch, None, None]:
        def run(indices: NDArray[np.int64]) -> EncodedBatch:
            if torch.get_num_threads() != 1:  # torch keeps this setting for each thread
                torch.set_num_threads(1)
            return indices, forward(tokens.take(indices))

        pool = self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self._threads))
        try:
            yield from pool.map(run, batches_by_length(tokens.lengths, self._max_tokens))
        finally:
            # A new thread starts with the last value that any thread set, so restore it.
            torch.set_num_threads(self._threads)


class GpuDispatcher:
    """Packs and queues the next batch while the GPU is still working on the previous one."""

    # Only one thread queues work at a time. This keeps a single batch's activations on the GPU, and
    # protects torch's choice of attention kernels, which is a process-wide setting.
    _lock = Lock()

    def __init__(self, max_tokens: int) -> None:
        self.max_tokens = max_tokens  # in a batch; it shrinks when the GPU runs out of memory

    def __call__(self, forward: Forward, tokens: Tokens) -> Generator[EncodedBatch, None, None]:
        if not len(tokens):
            return
        copy_finished = None
        with self._lock, reporting_out_of_memory("encode even one text"):
            indices, outputs = zip(*self._queue(forward, tokens), strict=True)
            device = outputs[0].device
            vectors = torch.cat(outputs).to("cpu", non_blocking=device.type == "cuda")
            if device.type == "cuda":
                # Waiting for the whole stream would also wait for the work that other threads queue next.
                copy_finished = torch.cuda.current_stream(device).record_event()
        if copy_finished:
            copy_finished.synchronize()
        yield np.concatenate(indices), vectors

    def _queue(self, forward: Forward, tokens: Tokens) -> list[EncodedBatch]:
        """Queue every batch. When one runs out of memory, halve the batch size for the remaining texts."""
        pending = deque(batches_by_length(tokens.lengths, self.max_tokens))
        queued = []
        while pending:
            indices = pending.popleft()
            try:
                queued.append((indices, forward(tokens.take(indices))))
            except RuntimeError as error:
                if len(indices) == 1 or not is_out_of_memory(error):
                    raise
                self.max_tokens = int(tokens.lengths[indices].sum()) // 2
                remaining = np.concatenate([indices, *pending])
                smaller_batches = batches_by_length(tokens.lengths[remaining], self.max_tokens)
                pending = deque(remaining[batch] for batch in smaller_batches)
        return queued
