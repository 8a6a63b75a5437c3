"""Distributed data parallel training: each process takes a part of every batch, and they add up gradients.

torch's DistributedDataParallel wrapper needs every process to end a step with the same backward pass. Here a
step has any number of passes and tasks, and a process may get no rows, so one all-reduce follows them all.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        return (
            cls(distributed.get_rank(), distributed.get_world_size())
            if distributed.is_initialized()
            else cls()
        )

    def part(self, rows: NDArray[np.int64], batch: int, is_whole: bool) -> NDArray[np.int64]:
        """This process's rows of a step's batch. Whole batches go to each process in turn."""
        if is_whole:
            return rows if batch % self.size == self.rank else rows[:0]
        return rows[self.rank :: self.size]

    def add_up(self, parameters: Sequence[nn.Parameter], losses: Tensor) -> Tensor:
        """Replace the gradients by their sums over the team, and return those of the losses."""
        if self.size == 1:
            return losses
        counts = torch.tensor([each.grad is not None for each in parameters], dtype=torch.int64)
        distributed.all_reduce(counts)
        # A weight that no process used keeps no gradient, or the optimiser would decay it.
        used = [each for each, count in zip(parameters, counts.tolist(), strict=True) if count]
        own = [(torch.zeros_like(each) if each.grad is None else each.grad).flatten() for each in used]
        flat = torch.cat([*own, losses])
        distributed.all_reduce(flat)
        *gradients, losses = flat.split([*map(len, own), len(losses)])
        for each, gradient in zip(used, gradients, strict=True):
            each.grad = gradient.view_as(each)
        return losses

    def agree(self, tensors: Iterable[Tensor]) -> None:
        """Take the first process's values, from which a GPU's rounding could part the others'."""
        for tensor in tensors if self.size > 1 else ():
            distributed.broadcast(tensor, 0)
