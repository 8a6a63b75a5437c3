"""Data-parallel training: each process takes a part of every batch, and the gradients are summed.

torch's DistributedDataParallel needs every process to end a step with the same backward pass. Here a step has
any number of passes and objectives, and a process may get no rows, so one all-reduce follows all the passes.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor, distributed, nn


@dataclass(frozen=True)
class ProcessGroup:
    """The processes that train together, and this one's rank among them. The default is a single process."""

    rank: int = 0
    size: int = 1

    @classmethod
    def current(cls) -> "ProcessGroup":
        """Return the group that torchrun started, or a single process if there is none."""
        if not distributed.is_initialized():
            return cls()
        return cls(distributed.get_rank(), distributed.get_world_size())

    def shard(self, rows: NDArray[np.int64], batch_index: int, keep_whole: bool) -> NDArray[np.int64]:
        """Return this process's rows of a batch. Batches that must stay whole go to each process in turn."""
        if keep_whole:
            return rows if batch_index % self.size == self.rank else rows[:0]
        return rows[self.rank :: self.size]

    def all_reduce(self, parameters: Sequence[nn.Parameter], losses: Tensor) -> Tensor:
        """Replace each gradient with its sum over the processes, and return the summed losses."""
        if self.size == 1:
            return losses
        # A parameter that no process used must keep no gradient, or the optimiser would decay it.
        counts = torch.tensor([parameter.grad is not None for parameter in parameters], dtype=torch.int64)
        distributed.all_reduce(counts)
        used = [parameter for parameter, count in zip(parameters, counts.tolist(), strict=True) if count]

        local_gradients = []
        for parameter in used:
            gradient = torch.zeros_like(parameter) if parameter.grad is None else parameter.grad
            local_gradients.append(gradient.flatten())
        flat = torch.cat([*local_gradients, losses])
        distributed.all_reduce(flat)
        *gradients, total_losses = flat.split([*map(len, local_gradients), len(losses)])
        for parameter, gradient in zip(used, gradients, strict=True):
            parameter.grad = gradient.view_as(parameter)
        return total_losses

    def broadcast(self, tensors: Iterable[Tensor]) -> None:
        """Give every process the first one's values, which may otherwise differ by a GPU's rounding."""
        if self.size > 1:
            for tensor in tensors:
                distributed.broadcast(tensor, 0)
