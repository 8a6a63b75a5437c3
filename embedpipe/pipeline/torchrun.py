"""Under `torchrun`, the first process runs the command, and calls the others in to train each encoder."""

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

_LONGEST_WAIT = timedelta(days=7)  # the others sit through every other stage


def join() -> bool:
    """Whether this is the first process."""
    if gpus := torch.cuda.device_count():
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]) % gpus)
    has_own_gpu = gpus >= _neighbours()  # NCCL cannot share one
    distributed.init_process_group("cpu:gloo,cuda:nccl" if has_own_gpu else "gloo", timeout=_LONGEST_WAIT)
    return distributed.get_rank() == 0


def shared(build: Callable[[Job], None]) -> Callable[[Job], None]:
    """A step that the others build too. They read its inputs, so all must see the same paths."""

    @wraps(build)
    def together(job: Job) -> None:
        if not distributed.is_initialized() or distributed.get_rank():
            return build(job)
        job.runtime = replace(job.runtime, threads=max(1, job.runtime.threads // _neighbours()))
        silent = replace(job.runtime, reporter=Reporter(), tracking={})
        _broadcast((together, replace(job, runtime=silent, findings=Reporter())))
        try:
            return build(job)
        except BaseException:
            distributed.destroy_process_group()  # the others may be waiting for gradients
            raise

    return together


def assist() -> None:
    """What the others do, until they are dismissed."""
    while call := _next_call():
        build, job = call
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            build(replace(job, out=Path(folder)))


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


def _neighbours() -> int:
    return int(os.environ["LOCAL_WORLD_SIZE"])
