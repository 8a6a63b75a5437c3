"""Timing and profiling for the two speed checks."""

import time
from collections.abc import Callable

import torch
from torch.profiler import ProfilerActivity, profile

KERNELS_SHOWN = 12


def seconds(work: Callable[[], object], device: torch.device) -> float:
    """Time `work`, including whatever it leaves queued on the device."""
    module = torch.get_device_module(device)
    module.synchronize()
    started = time.perf_counter()
    work()
    module.synchronize()
    return time.perf_counter() - started


def matmul_rate(dtype: torch.dtype, device: torch.device) -> float:
    """Measure the FLOPs per second of a large product of random matrices."""
    size = 8192 if device.type == "cuda" else 512
    repeats = 10
    first, second = torch.randn(2, size, size, dtype=dtype, device=device)

    def multiply() -> None:
        for _ in range(repeats):
            first @ second

    return 2 * size**3 * repeats / min(seconds(multiply, device) for _ in range(3))


def profiled(work: Callable[[], object], device: torch.device) -> dict:
    """Return the seconds for which the device was busy, and the share of the most expensive kernels."""
    is_gpu = device.type == "cuda"
    with profile(activities=[ProfilerActivity.CUDA if is_gpu else ProfilerActivity.CPU]) as profiler:
        seconds(work, device)
    times = {
        event.key: event.self_device_time_total if is_gpu else event.self_cpu_time_total
        for event in profiler.key_averages()
    }
    total = sum(times.values())  # 0 if the machine hides GPU timings from profilers
    measured = [name for name in times if times[name]]
    leading = sorted(measured, key=times.get, reverse=True)[:KERNELS_SHOWN]
    return {
        "busy seconds": total / 1e6,
        "kernels": [{"name": name[:160], "share": round(times[name] / total, 3)} for name in leading],
    }
