"""Loading with transformers. Importing it takes seconds, so callers import this module late."""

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
from embedpipe.encoder.weights import not_plain_tensors
from embedpipe.errors import InputError, first_line


@contextmanager
def hushed() -> Iterator[None]:
    """Keep transformers' own bars and load reports off the user's screen."""
    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@contextmanager
def _loading(folder: Path) -> Iterator[None]:
    try:
        with hushed():
            yield
    except UnpicklingError:
        raise not_plain_tensors(folder) from None
    except Exception as error:  # each architecture and tokenizer has errors of its own
        cause = first_line(error).rstrip(". ")
        if isinstance(error, ImportError):
            raise InputError(
                f"The model in {folder} needs a package that is not installed ({cause}). "
                "Install it, or choose another model."
            ) from error
        raise InputError(
            f"The model in {folder} does not load ({cause}). Download or save it again."
        ) from error


def load_whole(kind: Any, checkpoint: Checkpoint) -> Any:
    """transformers fills a missing weight with random numbers, and says so only in a log."""
    with _loading(checkpoint.transformer):
        model, found = kind.from_pretrained(
            checkpoint.transformer,
            dtype=torch.float32,
            output_loading_info=True,
            trust_remote_code=False,  # or it would offer to run the checkpoint's code
            use_kernels=False,  # or it would fetch code from the Hub, on a GPU
        )
    missing = sorted(found["missing_keys"])
    if lost := [name for name in missing if not name.startswith("pooler.")]:
        raise InputError(f"The model in {checkpoint.folder} lacks the weight {lost[0]}. Save it again.")
    if missing:
        model.pooler = None
    return model


def load_model(checkpoint: Checkpoint, needs_pooler: bool) -> Any:
    """The model in fp32, with fused attention wherever its architecture has it."""
    model = load_whole(AutoModel, checkpoint)
    if needs_pooler and getattr(model, "pooler", None) is None:
        raise checkpoint.no_pooler()
    return model.get_encoder() if model.config.is_encoder_decoder else model


def load_tokenizer(folder: Path) -> Any:
    is_sentencepiece = any(folder.glob("*.model")) and not (folder / "tokenizer.json").exists()
    if is_sentencepiece and not (
        find_spec("sentencepiece") and find_spec("google") and find_spec("google.protobuf")
    ):
        raise InputError(
            f"The model in {folder} has a SentencePiece tokenizer and no tokenizer.json. "
            "Install what converts it: pip install sentencepiece protobuf"
        )
    with _loading(folder):
        tokenizer = AutoTokenizer.from_pretrained(folder, trust_remote_code=False)
    # With no vocabulary file, transformers builds a tokenizer that knows only its special tokens.
    if len(tokenizer) <= len(tokenizer.all_special_ids):
        raise InputError(f"The model in {folder} has no tokenizer. Save one into that folder.")
    return tokenizer
