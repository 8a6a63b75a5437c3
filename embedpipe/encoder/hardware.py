"""Choosing the device and the precision."""

import torch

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


def can_run(precision: str, device: torch.device) -> bool:
    return not (precision == "bf16" and device.type == "cuda" and fastest_float(device) != "bf16")
