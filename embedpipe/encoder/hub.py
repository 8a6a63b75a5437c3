"""Finding an encoder's folder from a path or a Hugging Face Hub name."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from importlib import import_module
from pathlib import Path
from typing import Any
from urllib.parse import quote

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.errors import InputError, first_line
from embedpipe.files import files_under, read_json, write_json
from embedpipe.privacy import artifact_folder
from embedpipe.reporting import Reporter

_SMALL_FILES = ["*.json", "*.txt", "*.model"]
_VOCABULARY_FILES = ["tokenizer.json", "vocab.*", "*.model"]
_READ_CHARACTERS = "ByT5Tokenizer", "CanineTokenizer"
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


def locate(model: str, revision: str, pins: Path, reporter: Reporter) -> Path:
    """The folder of `model`. A Hub name is downloaded and pinned to its commit on first use."""
    if _is_folder(model):
        return Path(model)
    pin_file = _pin_file(pins, model, revision)
    pin = _read_pin(pin_file)
    folder = locate_offline(model, revision, pins)
    if folder and (pin.get("is_whole", True) or not _hub_answers(folder)):
        return folder
    reporter.note(f"Fetching {model}")
    with nullcontext() if reporter.draws_bars else _no_bars():
        folder = _download(model, pin.get("commit", revision))
    # transformers fetches no modules.json, without which a sentence-transformers model pools wrongly.
    is_whole = (folder / "modules.json").exists() or _hub_answers(folder)
    if not is_whole:
        if _repository(folder).startswith("sentence-transformers/"):
            raise _not_whole(model, folder, "modules.json")
        reporter.note(f"The Hub does not answer, so the files of {model} that are here are taken for all")
    artifact_folder(pins.parent, pins.name)
    files = files_under(folder)
    write_json(pin_file, {"commit": folder.name, "folder": str(folder), "files": files, "is_whole": is_whole})
    return folder


def locate_offline(model: str, revision: str, pins: Path) -> Path | None:
    """The folder of `model` if it is a path, or a pinned name whose download is still there."""
    if _is_folder(model):
        return Path(model)
    if not (pin := _read_pin(_pin_file(pins, model, revision))):
        return None
    folder = Path(pin["folder"])
    return folder if all((folder / name).exists() for name in pin["files"]) and not _lacks(folder) else None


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


def _read_pin(path: Path) -> dict[str, Any]:
    """Nothing, if it is missing or damaged."""
    try:
        pin = read_json(path)
    except (FileNotFoundError, ValueError):
        return {}
    return pin if isinstance(pin, dict) and {"commit", "folder", "files"} <= set(pin) else {}


def _lacks(folder: Path) -> str:
    """Offline, the Hub's client gives whatever part of a model some earlier call has fetched."""
    if not (folder / "config.json").exists() and not (folder / "modules.json").exists():
        return "config"
    checkpoint = Checkpoint(folder)
    if checkpoint.folders_without_weights:
        return "weights"
    if any(module.kind in ("Pooling", "Dense") and not module.config for module in checkpoint.modules):
        return "config for one of its modules"
    has_vocabulary = any(any(checkpoint.transformer.glob(pattern)) for pattern in _VOCABULARY_FILES)
    needs_none = checkpoint.tokenizer_config.get("tokenizer_class") in _READ_CHARACTERS
    return "" if has_vocabulary or needs_none else "tokenizer"


@cache
def _hub_answers(snapshot: Path) -> bool:
    """Asked once in a process, as a firewall may let each try time out."""
    from huggingface_hub import model_info

    try:
        model_info(_repository(snapshot), revision=snapshot.name, timeout=10)
    except Exception:  # each way to be offline has an error of its own
        return False
    return True


def _repository(snapshot: Path) -> str:
    """The cache names it like models--OWNER--NAME/snapshots/COMMIT."""
    return "/".join(snapshot.parent.parent.name.split("--")[1:])


def _not_whole(model: str, folder: Path, lacking: str) -> InputError:
    return InputError(
        f"The model {model!r} could not be fetched whole: the copy in {folder} has no {lacking}. "
        "Check the network and HF_HUB_OFFLINE, and that it is a model for transformers."
    )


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
    if _lacks(folder) == "weights":  # a Dense module may have a pickle where the transformer has none
        places = [each.relative_to(folder) for each in Checkpoint(folder).folders_without_weights]
        _fetch(model, folder.name, [(place / "pytorch_model*.bin").as_posix() for place in places])
    if lacking := _lacks(folder):
        raise _not_whole(model, folder, lacking)
    return folder


def _fetch(model: str, revision: str, wanted: list[str]) -> Path:
    from huggingface_hub import constants, snapshot_download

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
        except Exception as error:  # the HTTP client has errors of its own, as for a proxy's refusal
            if getattr(error, "errno", None):  # the disk, not the Hub
                raise
            # The Hub's own errors only repeat the advice below.
            cause = "" if isinstance(error, OSError) else f" ({type(error).__name__}: {first_line(error)})"
    raise InputError(
        f"The model {model!r} is not a folder, and could not be fetched from the Hugging Face Hub{cause}. "
        "Check the name, the network, any proxy and, for a private model, HF_TOKEN."
    )
