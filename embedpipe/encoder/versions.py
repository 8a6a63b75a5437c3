"""The versions of the arithmetic from a checkpoint's files to vectors.

A model's heads were fitted on the vectors of one version, so a stored model keeps that version.
"""

from functools import cached_property
from pathlib import Path
from typing import Any

from embedpipe.encoder.checkpoint import STARTS_AFTER_PADDING, Checkpoint
from embedpipe.errors import InputError

ENGINE_VERSION = 2  # raise it when a change moves vectors by more than rounding


class _EngineOneCheckpoint(Checkpoint):
    """Version 1 passed over some rare settings, refused none, and read every file named like weights."""

    @property
    def truncate_dim(self) -> None:
        return None

    @property
    def truncation_side(self) -> str:
        return "right"

    @cached_property
    def sentence_config(self) -> dict[str, Any]:
        return self._settings("sentence_bert_config.json")

    @property
    def first_position(self) -> int:
        return 2 if self.config["model_type"] in (*STARTS_AFTER_PADDING, "mpnet") else 0

    def weight_files(self, folder: Path) -> list[Path]:
        return sorted(folder.glob("model*.safetensors")) or sorted(folder.glob("pytorch_model*.bin"))

    def check_architecture(self) -> None:
        pass


def stored_checkpoint(folder: Path, engine: int) -> Checkpoint:
    if engine > ENGINE_VERSION:
        raise InputError(f"The encoder in {folder} was stored by a later embedpipe. Upgrade embedpipe.")
    return _EngineOneCheckpoint(folder) if engine == 1 else Checkpoint(folder)


def earliest_engine(checkpoint: Checkpoint, cuts_left: bool) -> int:
    """The first version that gave these same vectors. It names their cache, which so stays in use."""
    old = _EngineOneCheckpoint(checkpoint.folder)
    settings = "truncate_dim", "first_position", "lowercases"
    is_same = not cuts_left and all(getattr(checkpoint, name) == getattr(old, name) for name in settings)
    return 1 if is_same else ENGINE_VERSION
