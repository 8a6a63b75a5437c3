"""The evidence of a saved task, loaded: what its promises and its drift check rest on."""

from dataclasses import dataclass
from typing import Self

from embedpipe.model import upgrades
from embedpipe.model.manifest import SavedTask, load_stored
from embedpipe.trust.drift import DriftTest
from embedpipe.trust.held_out import HeldOutScores
from embedpipe.trust.novelty import Detector, NoveltyDetector


@dataclass(frozen=True)
class NoveltyCheck:
    encoder: str  # whose vectors the detector reads
    detector: Detector
    drift_test: DriftTest
    ordinary_rows: int  # that the novelty is a share of; 0 if the detector only says yes or no


@dataclass(frozen=True)
class LoadedEvidence:
    """Each part is None if the model lacks it."""

    held_out: HeldOutScores | None  # of the rows that set the thresholds
    validation: HeldOutScores | None  # of the rows that check them
    novelty: NoveltyCheck | None

    @classmethod
    def load(cls, saved: SavedTask) -> Self:
        stored = saved.task.evidence
        if not stored.held_out_scores:
            return cls(None, None, None)
        outputs = saved.task.target.output_shape.size
        load_scores = upgrades.load_scores_1 if stored.version == 1 else HeldOutScores.load
        held_out = load_stored(load_scores, saved.folder / stored.held_out_scores)
        validation = None
        if stored.validation_scores:
            validation = load_stored(load_scores, saved.folder / stored.validation_scores)

        novelty = None
        for encoder, path in stored.novelty.items():  # there is at most one
            if stored.version == 1:
                old_detector = load_stored(upgrades.Detector1.load, saved.folder / path)
                novelty = NoveltyCheck(encoder, old_detector, upgrades.drift_test_1(outputs), 0)
            else:
                detector = load_stored(NoveltyDetector.load, saved.folder / path)
                novelty = NoveltyCheck(
                    encoder, detector, DriftTest.of(held_out, outputs), len(detector.reference)
                )
        return cls(held_out, validation, novelty)
