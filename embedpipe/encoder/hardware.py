"""Choosing the device and the precision."""

import platform
import warnings
from contextlib import AbstractContextManager, nullcontext
from functools import cache

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.attention import SDPBackend, sdpa_kernel

from embedpipe.encoder.memory import is_out_of_memory, needing_memory
from embedpipe.errors import InputError, first_line
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}
CPU = torch.device("cpu")


def choose_device(runtime: Runtime) -> torch.device:
    """`auto` takes a CUDA card that works, or else the CPU. Other devices are untested, so need naming."""
    torch.set_num_threads(runtime.threads)
    if runtime.device != "auto":
        if fault := _fault(runtime.device):
            raise InputError(
                f"The device {runtime.device!r} is not available here ({fault}). "
                "Use --device cpu, or leave it out."
            )
        return torch.device(runtime.device)
    if not torch.cuda.is_available():
        return CPU
    if fault := _fault("cuda"):
        runtime.reporter.warn(
            Code.UNUSABLE_GPU,
            f"torch {torch.__version__} cannot run on this GPU ({fault}), so the CPU is used. "
            "Install a build of torch that supports the card, or pass --device cpu.",
        )
        return CPU
    return torch.device("cuda")


@cache
@needing_memory("start")
def _fault(device: str) -> str:
    """Why the device cannot compute, if so. torch calls a card available even if it has no code for it."""
    try:
        with warnings.catch_warnings(action="ignore"):
            torch.ones(1, device=device).add(1).item()
    except (RuntimeError, AssertionError, ImportError) as error:
        if is_out_of_memory(error):
            raise
        return first_line(error).partition(". ")[0]
    return ""


def to_device(values: NDArray[np.generic], device: torch.device) -> Tensor:
    """A copy from pinned memory does not wait for the work that the card has queued."""
    tensor = torch.from_numpy(values)
    if device.type == "cuda":
        return tensor.pin_memory().to(device, non_blocking=True)
    return tensor.to(device)


def attention_without_cudnn(device: torch.device) -> AbstractContextManager[object]:
    """On an H100 torch prefers cuDNN, which builds a plan for each new shape (pytorch#155958)."""
    if device.type != "cuda":
        return nullcontext()
    return sdpa_kernel([SDPBackend.FLASH_ATTENTION, SDPBackend.EFFICIENT_ATTENTION, SDPBackend.MATH])


def fastest_float(device: torch.device) -> str:
    """The float type that the hardware multiplies fastest. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        abilities = torch.cpu.get_capabilities()
        return "bf16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "fp32"
    return "fp32"


def is_emulated(precision: str, device: torch.device) -> bool:
    """Whether it is a half precision that this device runs slower than fp32."""
    if precision == "fp16":
        return device.type == "cpu"
    return precision == "bf16" and fastest_float(device) != "bf16"


def has_matrix_unit(device: torch.device) -> bool:
    """Intel's AMX multiplies bf16 several times faster than vector instructions multiply int8."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def can_run(precision: str, device: torch.device) -> bool:
    if precision == "int8":
        if device.type != "cpu" or platform.machine().lower() not in ("x86_64", "amd64"):
            return False
        from embedpipe.encoder.int8.tile import IS_SUPPORTED

        return IS_SUPPORTED
    return not (device.type == "cuda" and is_emulated(precision, device))
