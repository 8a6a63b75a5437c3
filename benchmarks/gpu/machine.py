"""The hardware and versions that the figures come from. If the device is missing, the check ends here."""

import platform
from importlib.metadata import version
from pathlib import Path

import torch

from embedpipe.encoder.hardware import choose_device
from embedpipe.runtime import Runtime


def check(device: torch.device, work: Path, figures: dict) -> None:
    runtime = Runtime(device=str(device))
    choose_device(runtime)
    figures["device"] = torch.cuda.get_device_name(device) if device.type == "cuda" else str(device)
    figures["cpu"] = torch.cpu.get_capabilities().get("cpu_name", platform.machine())
    figures["cores"] = runtime.threads
    figures["python"] = platform.python_version()
    figures["torch"] = str(torch.__version__)
    figures |= {name: version(name) for name in ("transformers", "sentence-transformers", "tokenizers")}
