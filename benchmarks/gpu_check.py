"""Check the GPU path and time it against other libraries, without downloads. On a CPU, sizes are small."""

import argparse
import json
import os
import signal
import subprocess
import sys
import tempfile
import time
import traceback
from importlib import import_module
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
# Each is a module of `gpu`, whose `check(device, work, figures)` fills in figures and raises on a failure.
PARTS = (
    "machine",
    "vectors",
    "learning",
    "memory",
    "resume",
    "scoring",
    "encoding_speed",
    "finetuning_speed",
)
SECONDS_PER_PART = 240


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)  # the folder of one part's process
    options = parser.parse_args()
    if options.worker:
        run_part(options.only[0], options.device, options.worker, options.out)
        return

    started = time.perf_counter()
    report = {"passed": False, "parts": {}}
    for name in options.only:
        print(f"{name}: ", end="", flush=True)
        result = run_in_subprocess(name, options.device)
        report["parts"][name] = result
        print("passed" if result["passed"] else f"FAILED\n{result['error']}", f"in {result['seconds']} s")
        print(*format_figures(result["figures"]), sep="\n", flush=True)
        write_report(options.out, report)
        if name == "machine" and not result["passed"]:
            break
    report["passed"] = all(result["passed"] for result in report["parts"].values())
    write_report(options.out, report | {"seconds": round(time.perf_counter() - started)})
    print(f"{'Passed' if report['passed'] else 'FAILED'}. The figures and profiles are in {options.out}.")
    sys.exit(not report["passed"])


def run_in_subprocess(name: str, device: str) -> dict:
    """Run one part in a new process, because a CUDA error breaks everything that its process does later."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as work:
        out = Path(work, "result.json")
        command = [sys.executable, __file__, "--device", device, "--only", name]
        command += ["--worker", work, "--out", out]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=SECONDS_PER_PART + 30
            )
            error = f"The process exited with code {done.returncode}: {done.stderr[-2000:]}"
        except subprocess.TimeoutExpired:
            error = "The process hung."
        result = json.loads(out.read_text()) if out.exists() else {"error": error, "figures": {}}
    return {"passed": not result["error"], "seconds": round(time.perf_counter() - started), **result}


def run_part(name: str, device: str, work: Path, out: Path) -> None:
    """Run one part in this process, and write its figures and any error to `out`."""

    def time_out(*_: object) -> None:
        raise TimeoutError(f"The part took more than {SECONDS_PER_PART} s.")

    figures = {}
    error = None
    signal.signal(signal.SIGALRM, time_out)  # so that the figures so far are kept
    signal.alarm(SECONDS_PER_PART)
    try:
        import torch

        if device.startswith("cuda:"):
            torch.cuda.set_device(device)
        import_module(f"gpu.{name}").check(torch.device(device), work, figures)
    except (Exception, SystemExit):
        error = traceback.format_exc()
    write_report(out, {"error": error, "figures": figures})


def format_figures(figures: dict, indent: str = "  ") -> list[str]:
    """Return the figures as indented lines, without the profiles, which are long."""
    shown = []
    for name, value in figures.items():
        if isinstance(value, float):
            shown.append(f"{indent}{name}: {value:.6g}")
        elif not isinstance(value, dict):
            shown.append(f"{indent}{name}: {value}")
        elif name != "profile":
            shown += [f"{indent}{name}", *format_figures(value, indent + "  ")]
    return shown


def write_report(path: Path, content: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    main()
