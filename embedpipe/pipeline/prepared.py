"""What the prepare stage makes of a task's files."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from embedpipe.features.blocks import Sources
from embedpipe.model.extra_features import ExtraFeatures
from embedpipe.pipeline.arrays import HeldOutRows, Labels
from embedpipe.pipeline.results import DataSummary
from embedpipe.tables.corrections import Correction
from embedpipe.tables.label_reader import LabelReader
from embedpipe.tables.labelled import LabelledRows
from embedpipe.targets import Metric, Target


@dataclass(frozen=True)
class Split:
    """One set of a task's rows."""

    rows: LabelledRows
    labels: Labels
    extras: Sources


@dataclass(frozen=True)
class Prepared:
    target: Target  # with the labels that only the validation set has
    metric: Metric
    reader: LabelReader
    train: Split  # the rows of the file, and then those that hold the names of the classes
    valid: Split
    calibration: Split
    none: Split  # the rows of the training file that have the none label
    extra_features: ExtraFeatures
    folds: NDArray[np.int64]
    audit_folds: NDArray[np.int64]
    novelty_folds: NDArray[np.int64]
    none_folds: NDArray[np.int64]
    held_out: HeldOutRows
    clusters: NDArray[np.int64]
    corrections: list[Correction]
    summary: DataSummary
    unlabelled: Sequence[str] = ()  # texts to self-train on

    @property
    def file_rows(self) -> LabelledRows:
        """The training rows that came from the file."""
        return self.train.rows.take(range(self.summary.rows.train))
