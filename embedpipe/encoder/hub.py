"""Finding an encoder's folder from a path or a Hugging Face Hub name."""

from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import asdict, dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from urllib.parse import quote

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.errors import InputError, first_line
from embedpipe.files import files_under, read_json, write_json
from embedpipe.privacy import artifact_folder
from embedpipe.reporting import Reporter

_SMALL_FILES = ["*.json", "*.txt", "*.model"]  # configs and vocabularies
_VOCABULARY_FILES = ["tokenizer.json", "vocab.*", "*.model"]
_TOKENIZERS_WITHOUT_VOCABULARY = ("ByT5Tokenizer", "CanineTokenizer")  # they read bytes or characters
_OTHER_RUNTIMES = ["onnx/*", "openvino/*", "coreml/*"]


@dataclass(frozen=True)
class _Pin:
    """The commit that a Hub name resolved to on first use, and where it was downloaded. Stored as JSON."""

    commit: str
    folder: str
    files: list[str]
    is_whole: bool  # False if the Hub was unreachable, so that the download may lack optional files

    @classmethod
    def read(cls, path: Path) -> "_Pin | None":
        """Return the pin, or None if its file is missing or damaged."""
        try:
            stored = read_json(path)
            return cls(stored["commit"], stored["folder"], stored["files"], stored.get("is_whole", True))
        except (FileNotFoundError, ValueError, KeyError, TypeError):
            return None

    def is_usable(self) -> bool:
        """Return whether the downloaded files are still there, and are enough to load the model."""
        folder = Path(self.folder)
        return all((folder / name).exists() for name in self.files) and not _missing_part(folder)


def locate(model: str, revision: str, pins: Path, reporter: Reporter) -> Path:
    """Return the folder of `model`. A Hub name is downloaded, and pinned to its commit, on first use."""
    if _is_folder(model):
        return Path(model)
    pin = _find_pin(pins, model, revision)
    # A download that may be incomplete is used only for as long as the Hub stays unreachable.
    if pin and pin.is_usable() and (pin.is_whole or not _is_hub_reachable(Path(pin.folder))):
        return Path(pin.folder)

    reporter.note(f"Fetching {model}")
    with nullcontext() if reporter.draws_bars else _no_progress_bars():
        folder = _download_model(model, pin.commit if pin else revision)
    # A copy that transformers cached has no modules.json, without which a sentence-transformers model is
    # pooled wrongly. Only the Hub can tell whether the model should have that file.
    is_whole = (folder / "modules.json").exists() or _is_hub_reachable(folder)
    if not is_whole:
        if _repository(folder).startswith("sentence-transformers/"):
            raise _incomplete_error(model, folder, "modules.json")
        reporter.note(f"The Hub is unreachable, so the local copy of {model} is assumed to be complete")
    artifact_folder(pins.parent, pins.name)
    pin = _Pin(folder.name, str(folder), files_under(folder), is_whole)
    write_json(_pin_file(pins, model, revision), asdict(pin))
    return folder


def locate_offline(model: str, revision: str, pins: Path) -> Path | None:
    """Return the folder of `model` if it is a path, or a pinned name whose download is still there."""
    if _is_folder(model):
        return Path(model)
    pin = _find_pin(pins, model, revision)
    return Path(pin.folder) if pin and pin.is_usable() else None


def locate_config(model: str) -> Path:
    """Return a folder with at least the model's config. No weights are downloaded, and nothing is pinned."""
    if _is_folder(model):
        return Path(model)
    return _download_files(model, "main", ["*config.json", "modules.json"])


def locate_tokenizer(model: str) -> Path:
    """Return a folder with at least the model's tokenizer."""
    if _is_folder(model):
        return Path(model)
    return _download_files(model, "main", _SMALL_FILES)


def _is_folder(model: str) -> bool:
    """Return whether `model` is a local folder. Raise if it is not, and cannot be a Hub name either."""
    path = Path(model)
    if path.is_dir():
        return True
    if path.is_absolute() or path.exists() or model.startswith(".") or len(path.parts) > 2:
        raise InputError(f"The model {model} is not a folder. Give a model's folder or a Hub name.")
    return False


def _find_pin(pins: Path, model: str, revision: str) -> _Pin | None:
    if pin := _Pin.read(_pin_file(pins, model, revision)):
        return pin
    # A saved model's pipeline file names the commit that "main" was pinned to.
    main = _Pin.read(_pin_file(pins, model, "main"))
    return main if main and main.commit == revision else None


def _pin_file(pins: Path, model: str, revision: str) -> Path:
    name = quote(f"{model}@{revision}", safe="@")
    return pins / f"{name}.json"


def _missing_part(folder: Path) -> str | None:
    """Name the part of a model that `folder` lacks, if any.

    Offline, the Hub's client returns whatever files earlier calls have downloaded.
    """
    if not (folder / "config.json").exists() and not (folder / "modules.json").exists():
        return "config"
    checkpoint = Checkpoint(folder)
    if checkpoint.folders_without_weights:
        return "weights"
    if any(module.kind in ("Pooling", "Dense") and not module.config for module in checkpoint.modules):
        return "config for one of its modules"
    has_vocabulary = any(any(checkpoint.transformer.glob(pattern)) for pattern in _VOCABULARY_FILES)
    tokenizer_class = checkpoint.tokenizer_config.get("tokenizer_class")
    if not has_vocabulary and tokenizer_class not in _TOKENIZERS_WITHOUT_VOCABULARY:
        return "tokenizer"
    return None


@cache
def _is_hub_reachable(snapshot: Path) -> bool:
    """Ask the Hub about a snapshot. The answer is cached, because behind a firewall each try may time out."""
    from huggingface_hub import model_info

    try:
        model_info(_repository(snapshot), revision=snapshot.name, timeout=10)
    except Exception:  # each way of being offline raises a different error
        return False
    return True


def _repository(snapshot: Path) -> str:
    """Return OWNER/NAME for a folder of the Hub's cache, such as models--OWNER--NAME/snapshots/COMMIT."""
    return "/".join(snapshot.parent.parent.name.split("--")[1:])


def _incomplete_error(model: str, folder: Path, missing: str) -> InputError:
    return InputError(
        f"The model {model!r} could not be downloaded completely: the copy in {folder} has no {missing}. "
        "Check the network and HF_HUB_OFFLINE, and that it is a model for transformers."
    )


@contextmanager
def _no_progress_bars() -> Iterator[None]:
    utils = import_module("huggingface_hub.utils")
    were_enabled = not utils.are_progress_bars_disabled()
    if were_enabled:
        utils.disable_progress_bars()
    try:
        yield
    finally:
        if were_enabled:
            utils.enable_progress_bars()


def _download_model(model: str, revision: str) -> Path:
    """Download a model. Pickled weights are fetched only for the modules that have no safetensors."""
    folder = _download_files(model, revision, [*_SMALL_FILES, "*model*.safetensors"])
    if _missing_part(folder) == "weights":
        patterns = [
            (subfolder.relative_to(folder) / "pytorch_model*.bin").as_posix()
            for subfolder in Checkpoint(folder).folders_without_weights
        ]
        _download_files(model, folder.name, patterns)
    if missing := _missing_part(folder):
        raise _incomplete_error(model, folder, missing)
    return folder


def _download_files(model: str, revision: str, patterns: list[str]) -> Path:
    """Download the files that match `patterns` into the Hub's cache, and return the snapshot's folder."""
    from huggingface_hub import constants, snapshot_download

    # The environment variable is read on import, which may have happened already.
    constants.HF_HUB_DISABLE_TELEMETRY = True
    names = [model]
    if "/" not in model:  # sentence-transformers accepts its own models by their short names
        names.append(f"sentence-transformers/{model}")
    for name in names:
        try:
            folder = snapshot_download(
                name, revision=revision, allow_patterns=patterns, ignore_patterns=_OTHER_RUNTIMES
            )
            return Path(folder)
        except Exception as error:  # the HTTP client raises its own errors, as when a proxy refuses
            if getattr(error, "errno", None):  # the disk failed, not the Hub
                raise
            # The Hub's own errors are OSErrors, and only repeat the advice below.
            cause = "" if isinstance(error, OSError) else f" ({type(error).__name__}: {first_line(error)})"
    raise InputError(
        f"The model {model!r} is not a folder, and could not be fetched from the Hugging Face Hub{cause}. "
        "Check the name, the network, any proxy and, for a private model, HF_TOKEN."
    )
