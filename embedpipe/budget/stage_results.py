"""What this package reads from the results of a run's stages."""

from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embedpipe.pipeline.rows import Labels, load_texts
from embedpipe.pipeline.runner import Run


class TaskData:
    """The rows of one task as the prepare stage read them, before any augmentation."""

    def __init__(self, run: Run, task: str) -> None:
        node = run.graph.read[task]
        summary = run.read(node, "summary.json")
        self._folder: Path = run.folder(node)
        self.kind: str = summary["kind"]
        self.classes: int = len(summary["classes"])  # 0 for regression
        self.folds: int = summary["folds"]
        self.train_rows: int = summary["rows"]["train"]
        self.valid_rows: int = summary["rows"]["valid"]
        self.train_texts = self.texts("train")

    def texts(self, split: str) -> list[list[str]]:
        """Load the texts of "train", "tuning" or "valid". A task of pairs has two lists, and others one."""
        return load_texts(self._folder / f"{split}-texts.parquet")

    def train_labels(self) -> Labels:
        return Labels.load(self._folder / "train-labels.safetensors")


def out_of_fold_losses(run: Run, task: str) -> NDArray[np.float64]:
    """Return the ensemble's loss on each training row, or NaN where the row was never held out."""
    return np.load(run.folder(run.graph.fit.combined[task]) / "losses.npy")


def scored_valid_rows(run: Run, task: str) -> int:
    """Return the number of validation rows that the run was evaluated on."""
    return run.tasks[task]["rows"]["valid"]
