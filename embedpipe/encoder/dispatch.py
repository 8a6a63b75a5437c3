"""Keeping a device busy with batches."""

import os
from collections import deque
from collections.abc import Callable, Generator
from concurrent.futures import ThreadPoolExecutor
from threading import Lock

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from embedpipe.encoder.batches import by_length
from embedpipe.encoder.memory import is_out_of_memory, needing_memory
from embedpipe.encoder.tokens import Tokens

Forward = Callable[[Tokens], Tensor]
Finished = Generator[tuple[NDArray[np.int64], Tensor], None, None]  # a batch's texts, and their vectors


class CpuDispatcher:
    """Each core takes whole batches, so no core waits for another and a batch stays in one core's cache."""

    def __init__(self, budget: int) -> None:
        self._budget, self._threads = budget, torch.get_num_threads()
        self._pools: dict[int, ThreadPoolExecutor] = {}  # by process, as a fork has none of the threads

    def __call__(self, forward: Forward, tokens: Tokens) -> Finished:
        def run(texts: NDArray[np.int64]) -> tuple[NDArray[np.int64], Tensor]:
            if torch.get_num_threads() != 1:  # the setting is each thread's own
                torch.set_num_threads(1)
            return texts, forward(tokens.take(texts))

        pool = self._pools.setdefault(os.getpid(), ThreadPoolExecutor(self._threads))
        try:
            yield from pool.map(run, by_length(tokens.lengths, self._budget))
        finally:
            torch.set_num_threads(self._threads)  # a new thread starts from the last value that any has set


class GpuDispatcher:
    """The next batch is packed and queued while the card still works on the last."""

    # One thread queues at a time, so that the card holds one batch's states, and as torch's choice of
    # attention kernels is a setting of the whole process.
    _lock = Lock()

    def __init__(self, budget: int) -> None:
        self.budget = budget

    def __call__(self, forward: Forward, tokens: Tokens) -> Finished:
        if not len(tokens):
            return
        with self._lock, needing_memory("encode even one text"):
            texts, parts = zip(*self._queue(forward, tokens), strict=True)
            device = parts[0].device
            vectors = torch.cat(parts).to("cpu", non_blocking=device.type == "cuda")
            # Waiting for the whole stream would also wait for the chunks that other threads queue next.
            copied = torch.cuda.current_stream(device).record_event() if device.type == "cuda" else None
        if copied:
            copied.synchronize()
        yield np.concatenate(texts), vectors

    def _queue(self, forward: Forward, tokens: Tokens) -> list[tuple[NDArray[np.int64], Tensor]]:
        waiting, queued = deque(by_length(tokens.lengths, self.budget)), []
        while waiting:
            texts = waiting.popleft()
            try:
                queued.append((texts, forward(tokens.take(texts))))
            except RuntimeError as error:
                if len(texts) == 1 or not is_out_of_memory(error):
                    raise
                self.budget = int(tokens.lengths[texts].sum()) // 2
                rest = np.concatenate([texts, *waiting])
                waiting = deque(rest[batch] for batch in by_length(tokens.lengths[rest], self.budget))
        return queued
