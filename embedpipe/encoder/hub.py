"""Finding an encoder's folder from a path or a Hugging Face Hub name."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

from embedpipe.errors import InputError
from embedpipe.files import files_under, read_json, write_json
from embedpipe.privacy import artifact_folder
from embedpipe.reporting import Reporter

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def locate(model: str, revision: str, pins: Path, reporter: Reporter) -> Path:
    """The folder of `model`. A Hub name is downloaded and pinned to its commit on first use."""
    if folder := locate_offline(model, revision, pins):
        return folder
    pin = _pin_file(pins, model, revision)
    reporter.note(f"Fetching {model}")
    with nullcontext() if reporter.draws_bars else _no_bars():
        folder = _download(model, read_json(pin)["commit"] if pin.exists() else revision)
    artifact_folder(pins.parent, pins.name)
    write_json(pin, {"commit": folder.name, "folder": str(folder), "files": files_under(folder)})
    return folder


def locate_offline(model: str, revision: str, pins: Path) -> Path | None:
    """The folder of `model` if it is a path, or a pinned name whose download is still there."""
    if _is_folder(model):
        return Path(model)
    if not (pin_file := _pin_file(pins, model, revision)).exists():
        return None
    pin = read_json(pin_file)
    folder = Path(pin["folder"])
    return folder if all((folder / name).exists() for name in pin["files"]) else None


def locate_config(model: str) -> Path:
    """A folder with at least the model's config. No weights are fetched, and nothing is pinned."""
    return Path(model) if _is_folder(model) else _fetch(model, "main", ["*config.json", "modules.json"])


def locate_tokenizer(model: str) -> Path:
    return Path(model) if _is_folder(model) else _fetch(model, "main", _SMALL_FILES)


def _is_folder(model: str) -> bool:
    path = Path(model)
    if not path.is_dir() and (
        path.is_absolute() or path.exists() or model.startswith(".") or len(path.parts) > 2
    ):
        raise InputError(f"The model {model} is not a folder. Give a model's folder or a Hub name.")
    return path.is_dir()


def _pin_file(pins: Path, model: str, revision: str) -> Path:
    return pins / f"{quote(f'{model}@{revision}', safe='@')}.json"


@contextmanager
def _no_bars() -> Iterator[None]:
    utils = import_module("huggingface_hub.utils")
    had_bars = not utils.are_progress_bars_disabled()
    if had_bars:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if had_bars:
            utils.enable_progress_bars()


def _download(model: str, revision: str) -> Path:
    folder = _fetch(model, revision, [*_SMALL_FILES, "*model*.safetensors"])
    return folder if any(folder.glob("*.safetensors")) else _fetch(model, revision, ["*pytorch_model*.bin"])


def _fetch(model: str, revision: str, wanted: list[str]) -> Path:
    from huggingface_hub import constants, snapshot_download
    from huggingface_hub.errors import HFValidationError

    constants.HF_HUB_DISABLE_TELEMETRY = True  # its variable is read at an import that may be long past
    # People know sentence-transformers' models by their short names, as that library takes them.
    names = [model] if "/" in model else [model, f"sentence-transformers/{model}"]
    for name in names:
        try:
            return Path(
                snapshot_download(
                    name, revision=revision, allow_patterns=wanted, ignore_patterns=_OTHER_RUNTIMES
                )
            )
        except (OSError, HFValidationError) as error:
            if getattr(error, "errno", None):  # the disk, not the Hub
                raise
    raise InputError(
        f"The model {model!r} is not a folder, and could not be fetched from the Hugging Face Hub. "
        "Check the name, the network and, for a private model, HF_TOKEN."
    )
