"""Downloading an optional encoder within a time limit.

The download runs in its own process, as nothing else can stop it. That process imports this module, so the
module must not import torch.
"""

from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from embedpipe.encoder import hub
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime


def fetch(model: str, runtime: Runtime, timeout: float) -> Path | None:
    """Return the encoder's folder, or None if it cannot be downloaded in `timeout` seconds."""
    if folder := hub.locate_offline(model, "main", runtime.pins):
        return folder
    runtime.reporter.note(f"Fetching {model}")
    download = get_context("spawn").Process(target=_download, args=(model, runtime.pins), daemon=True)
    download.start()
    try:
        download.join(timeout)
    finally:
        download.kill()
    folder = hub.locate_offline(model, "main", runtime.pins)
    if folder is None:
        runtime.reporter.note(f"{model} could not be fetched in time, so it is skipped")
    return folder


def _download(model: str, pins: Path) -> None:
    with suppress(Exception, KeyboardInterrupt):  # the caller sees that there is no folder
        hub.locate(model, "main", pins, Reporter())
