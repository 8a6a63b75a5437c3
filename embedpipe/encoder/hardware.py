"""Choosing the device and the precision."""

import torch

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.weights import is_bert_family
from embedpipe.errors import InputError

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


def choose_device(asked: str, threads: int) -> torch.device:
    torch.set_num_threads(threads)
    if asked == "auto":
        return torch.accelerator.current_accelerator(check_available=True) or torch.device("cpu")
    try:
        return torch.empty(0, device=asked).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise InputError(
            f"The device {asked!r} is not available here. Use --device cpu, or leave it out."
        ) from error


def fastest_float(device: torch.device) -> str:
    """The float type that the hardware multiplies fastest. Emulated bf16 is slower than fp32."""
    if device.type == "cuda":
        return "bf16" if torch.cuda.is_bf16_supported(including_emulation=False) else "fp16"
    if device.type == "cpu":
        abilities = torch.cpu.get_capabilities()
        return "bf16" if abilities.get("avx512_bf16") or abilities.get("amx_bf16") else "fp32"
    return "fp32"


def has_matrix_unit(device: torch.device) -> bool:
    """Intel's AMX multiplies bf16 several times faster than vector instructions multiply int8."""
    return device.type == "cpu" and bool(torch.cpu.get_capabilities().get("amx_bf16"))


def can_run(precision: str, device: torch.device, checkpoint: Checkpoint) -> bool:
    if precision == "int8":
        if device.type != "cpu" or not is_bert_family(checkpoint):
            return False
        from embedpipe.encoder.int8.tile import IS_SUPPORTED

        return IS_SUPPORTED
    return not (precision == "bf16" and device.type == "cuda" and fastest_float(device) != "bf16")
