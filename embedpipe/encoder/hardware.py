"""Choosing a device, and finding out which precisions it supports."""

import platform
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from embedpipe.encoder.memory import is_out_of_memory, reporting_out_of_memory
from embedpipe.errors import InputError, first_line
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU = torch.device("cpu")


def choose_device(runtime: Runtime) -> torch.device:
    """Return the device to run on, and set torch's number of threads.

    "auto" chooses a working CUDA GPU, or else the CPU. Other devices are untested, so they must be named.
    """
    torch.set_num_threads(runtime.threads)
    if runtime.device != "auto":
        if reason := _why_unusable(runtime.device):
            raise InputError(
                f"The device {runtime.device!r} is not available here ({reason}). "
                "Use --device cpu, or leave it out."
            )
        return torch.device(runtime.device)
    if not torch.cuda.is_available():
        return CPU
    if reason := _why_unusable("cuda"):
        runtime.reporter.warn(
            Code.UNUSABLE_GPU,
            f"torch {torch.__version__} cannot run on this GPU ({reason}), so the CPU is used. "
            "Install a build of torch that supports the GPU, or pass --device cpu.",
        )
        return CPU
    return torch.device("cuda")


@cache
@reporting_out_of_memory("start")
def _why_unusable(device: str) -> str | None:
    """Try a small computation on the device, and return the error message if it fails.

    torch reports a GPU as available even when it has no kernels for it.
    """
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        return first_line(error).partition(". ")[0]
    return None


def to_device(values: NDArray[np.generic], device: torch.device) -> Tensor:
    """Return `values` as a tensor on `device`. Pinned memory lets the copy skip waiting for the GPU."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def attention_without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """Return a context in which attention does not use cuDNN.

    torch prefers cuDNN on an H100, but cuDNN builds a plan for each new shape (pytorch#155958).
    """
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def fastest_float(device: torch.device) -> str:
    """Return the float type that the device multiplies fastest. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        capabilities = torch.cpu.get_capabilities()
        if capabilities.get("avx512_bf16") or capabilities.get("amx_bf16"):
            return "bf16"
    return "fp32"


def is_emulated(precision: str, device: torch.device) -> bool:
    """Return whether `precision` is a half precision that this device runs slower than fp32."""
    if precision == "fp16":
        return device.type == "cpu"
    return precision == "bf16" and fastest_float(device) != "bf16"


def has_amx(device: torch.device) -> bool:
    """Return whether the device is a CPU with Intel's AMX, on which bf16 is much faster than int8."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def can_run(precision: str, device: torch.device) -> bool:
    """Return whether the device supports `precision`. int8 needs an x86 CPU with AVX2."""
    if precision == "int8":
        if device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
            return False
        from embedpipe.encoder.int8.tile import IS_SUPPORTED

        return IS_SUPPORTED
    return not (device.type == "cuda" and is_emulated(precision, device))
