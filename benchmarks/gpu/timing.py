"""What the two speed parts share."""

import time
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

KERNELS_SHOWN = 12


def seconds(work: Callable[[], object], device: torch.device) -> float:
    module = torch.get_device_module(device)
    module.synchronize()
    started = time.perf_counter()
    work()
    module.synchronize()
    return time.perf_counter() - started


def matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """FLOPs a second in a large product of random matrices."""
    size, repeats = 8192 if device.type == "cuda" else 512, 10
    first, second = torch.randn(2, size, size, dtype=dtype, device=device)

    def multiply() -> None:
        for _ in range(repeats):
            first @ second

    return 2 * size**3 * repeats / min(seconds(multiply, device) for _ in range(3))


def profiled(work: Callable[[], object], device: torch.device) -> dict:
    """The device's busy seconds, and each leading kernel's share of them."""
    is_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_gpu else ProfilerActivity.CPU]) as profiler:
        seconds(work, device)
    times = {
        event.key: event.self_device_time_total if is_gpu else event.self_cpu_time_total
        for event in profiler.key_averages()
    }
    total = sum(times.values())  # 0 where the machine keeps its card's timings from profilers
    leading = sorted(filter(times.get, times), key=times.get, reverse=True)[:KERNELS_SHOWN]
    return {
        "busy seconds": total / 1e6,
        "kernels": [{"name": name[:160], "share": round(times[name] / total, 3)} for name in leading],
    }
