"""Check the GPU path and time it beside its peers, with no download. On a CPU it runs at a small size."""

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
# Each is a module of `gpu`, whose `check(device, work, figures)` fills in figures and raises on a fault.
PARTS = "machine", "vectors", "learning", "memory", "resume", "scoring", "encoding_speed", "finetuning_speed"
SECONDS_A_PART = 240


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda")
    parser.add_argument("--out", type=Path, required=True, help="the JSON file to write")
    parser.add_argument("--only", nargs="+", choices=PARTS, default=PARTS)
    parser.add_argument("--worker", type=Path, help=argparse.SUPPRESS)  # the folder of one part's process
    options = parser.parse_args()
    if options.worker:
        run_here(options.only[0], options.device, options.worker, options.out)
        return

    started, report = time.perf_counter(), {"passed": False, "parts": {}}
    for name in options.only:
        print(f"{name}: ", end="", flush=True)
        report["parts"][name] = result = run_apart(name, options.device)
        print("passed" if result["passed"] else f"FAILED\n{result['error']}", f"in {result['seconds']} s")
        print(*lines(result["figures"]), sep="\n", flush=True)
        write(options.out, report)
        if name == "machine" and not result["passed"]:
            break
    report["passed"] = all(result["passed"] for result in report["parts"].values())
    write(options.out, report | {"seconds": round(time.perf_counter() - started)})
    print(f"{'Passed' if report['passed'] else 'FAILED'}. The figures and profiles are in {options.out}.")
    sys.exit(not report["passed"])


def run_apart(name: str, device: str) -> dict:
    """In a process of its own, as a fault on a card spoils all that its process does later."""
    paths = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
    environment = os.environ | {"PYTHONPATH": paths, "HF_HUB_OFFLINE": "1", "TRANSFORMERS_VERBOSITY": "error"}
    started = time.perf_counter()
    with tempfile.TemporaryDirectory() as work:
        out = Path(work, "result.json")
        command = [
            sys.executable,
            __file__,
            "--device",
            device,
            "--only",
            name,
            "--worker",
            work,
            "--out",
            out,
        ]
        try:
            done = subprocess.run(
                command, env=environment, capture_output=True, text=True, timeout=SECONDS_A_PART + 30
            )
            error = f"It ended with code {done.returncode}: {done.stderr[-2000:]}"
        except subprocess.TimeoutExpired:
            error = "It hung."
        result = json.loads(out.read_text()) if out.exists() else {"error": error, "figures": {}}
    return {"passed": not result["error"], "seconds": round(time.perf_counter() - started), **result}


def run_here(name: str, device: str, work: Path, out: Path) -> None:
    def time_out(*_: object) -> None:
        raise TimeoutError(f"It took over {SECONDS_A_PART} s.")

    figures, error = {}, None
    signal.signal(signal.SIGALRM, time_out)  # so that the figures so far are kept
    signal.alarm(SECONDS_A_PART)
    try:
        import torch

        if device.startswith("cuda:"):
            torch.cuda.set_device(device)
        import_module(f"gpu.{name}").check(torch.device(device), work, figures)
    except (Exception, SystemExit):
        error = traceback.format_exc()
    write(out, {"error": error, "figures": figures})


def lines(figures: dict, indent: str = "  ") -> list[str]:
    """All but the profiles, which are long."""
    shown = []
    for name, value in figures.items():
        if not isinstance(value, dict):
            shown.append(f"{indent}{name}: {f'{value:.6g}' if isinstance(value, float) else value}")
        elif name != "profile":
            shown += [f"{indent}{name}", *lines(value, indent + "  ")]
    return shown


def write(path: Path, content: dict) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(json.dumps(content, indent=2) + "\n")


if __name__ == "__main__":
    main()
