"""Loading models and tokenizers with transformers. That import takes seconds, so import this module late."""

from collections.abc import Iterator
from contextlib import contextmanager
from importlib.util import find_spec
from pathlib import Path
from pickle import UnpicklingError
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer
from transformers.utils import logging

from embedpipe.encoder.checkpoint import Checkpoint
from embedpipe.encoder.weights import unsafe_pickle_error
from embedpipe.errors import InputError, first_line


@contextmanager
def quiet_transformers() -> Iterator[None]:
    """Hide transformers' progress bars and loading reports."""
    verbosity = logging.get_verbosity()
    had_progress_bars = logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if had_progress_bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    """Load quietly, and turn any failure into an InputError."""
    try:
        with quiet_transformers():
            yield
    except UnpicklingError:
        raise unsafe_pickle_error(folder) from None
    except Exception as error:  # each architecture and tokenizer raises different errors
        cause = first_line(error).rstrip(". ")
        if isinstance(error, ImportError):
            raise InputError(
                f"The model in {folder} needs a package that is not installed ({cause}). "
                "Install it, or choose another model."
            ) from error
        raise InputError(
            f"The model in {folder} could not be loaded ({cause}). Download or save it again."
        ) from error


def load_pretrained(model_class: Any, checkpoint: Checkpoint) -> Any:
    """Load a model in fp32, and raise if it lacks any weight other than the pooler's.

    transformers would fill a missing weight with random numbers, and only log a warning.
    """
    with _loading(checkpoint.transformer):
        model, loading_info = model_class.from_pretrained(
            checkpoint.transformer,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,  # otherwise it offers to run the checkpoint's code
            use_kernels=False,  # otherwise, on a GPU, it downloads code from the Hub
        )
    missing = sorted(loading_info["missing_keys"])
    for name in missing:
        if not name.startswith("pooler."):
            raise InputError(f"The model in {checkpoint.folder} lacks the weight {name}. Save it again.")
    if missing:
        model.pooler = None
    return model


def load_model(checkpoint: Checkpoint, needs_pooler: bool) -> Any:
    """Load a base model in fp32. Of an encoder-decoder model, only the encoder is returned."""
    model = load_pretrained(AutoModel, checkpoint)
    if needs_pooler and getattr(model, "pooler", None) is None:
        raise checkpoint.no_pooler_error()
    return model.get_encoder() if model.config.is_encoder_decoder else model


def load_tokenizer(folder: Path) -> Any:
    """Load transformers' tokenizer from a model's folder."""
    is_sentencepiece = any(folder.glob("*.model")) and not (folder / "tokenizer.json").exists()
    if is_sentencepiece and not _can_convert_sentencepiece():
        raise InputError(
            f"The model in {folder} has a SentencePiece tokenizer and no tokenizer.json. "
            "Install the packages that convert it: pip install sentencepiece protobuf"
        )
    with _loading(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # With no vocabulary file, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"The model in {folder} has no tokenizer. Save one into that folder.")
    return tokenizer


def _can_convert_sentencepiece() -> bool:
    # find_spec raises if the parent package is missing, so "google" is checked before "google.protobuf".
    return all(find_spec(package) for package in ("sentencepiece", "google", "google.protobuf"))
