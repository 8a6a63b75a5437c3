"""Under `torchrun`, the first process runs the command, and the others help it to train each encoder."""

import os
from collections.abc import Callable
from dataclasses import replace
from datetime import timedelta
from functools import wraps
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from torch import distributed

from embedpipe.pipeline.jobs import Job
from embedpipe.reporting import Reporter

_TIMEOUT = timedelta(days=7)  # the other processes wait through every other stage


def join() -> bool:
    """Join the process group, and return whether this is the first process."""
    # The first optimiser would import this, and it would keep the group as a default argument. A group that
    # is kept never stops its threads, and one of them can abort the process while Python shuts down.
    import torch.distributed.nn.functional

    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    has_own_gpu = gpus >= _local_processes()  # NCCL cannot share one
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_TIMEOUT)
    return distributed.get_rank() == 0


def distributed_step(step: Callable[..., None]) -> Callable[..., None]:
    """Make the other processes run this step too. They read its inputs, so all must see the same paths."""

    @wraps(step)
    def together(job: Job, **settings: object) -> None:
        if not distributed.is_initialized() or distributed.get_rank():
            return step(job, **settings)
        job.runtime = replace(job.runtime, threads=max(1, job.runtime.threads // _local_processes()))
        silent = replace(job.runtime, reporter=Reporter(), tracking={})
        _broadcast((together, replace(job, runtime=silent, findings=Reporter()), settings))
        try:
            return step(job, **settings)
        except BaseException:
            distributed.destroy_process_group()  # the others may be waiting for gradients
            raise

    return together


def assist() -> None:
    """In every process but the first: run the steps that it sends, until it sends None."""
    while call := _next_call():
        step, job, settings = call
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            step(replace(job, out=Path(folder)), **settings)


def leave() -> None:
    if distributed.is_initialized():
        if distributed.get_rank() == 0:
            _broadcast(None)
        distributed.destroy_process_group()


def _next_call() -> Any:
    try:
        return _broadcast(None)
    except RuntimeError:  # the first process has failed, and has said why
        return None


def _broadcast(message: object) -> Any:
    held = [message]
    distributed.broadcast_object_list(held, 0, device=torch.device("cpu"))
    return held[0]


def _local_processes() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"])
