"""Fetching an encoder that a budget can do without."""

from contextlib import suppress
from multiprocessing import get_context
from pathlib import Path

from embedpipe.encoder import hub
from embedpipe.reporting import Reporter
from embedpipe.runtime import Runtime


def fetch(model: str, runtime: Runtime, seconds: float) -> Path | None:
    """Its folder, unless it cannot be had in time. Only a process of its own lets a download be stopped."""
    if folder := hub.locate_offline(model, "main", runtime.pins):
        return folder
    runtime.reporter.note(f"Fetching {model}")
    download = get_context("spawn").Process(target=_download, args=(model, runtime.pins), daemon=True)
    download.start()
    try:
        download.join(seconds)
    finally:
        download.kill()
    if not (folder := hub.locate_offline(model, "main", runtime.pins)):
        runtime.reporter.note(f"{model} could not be fetched in time, and is left out")
    return folder


def _download(model: str, pins: Path) -> None:
    with suppress(Exception, KeyboardInterrupt):  # the caller sees that there is no folder
        hub.locate(model, "main", pins, Reporter())
