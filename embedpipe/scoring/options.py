"""The options of `score`, `test` and `predict` that add to a model's predictions."""

from dataclasses import dataclass

from embedpipe.errors import InputError
from embedpipe.model.manifest import StoredTask
from embedpipe.targets import Categorical

_TRAIN_AGAIN = "Train it again, with `embedpipe run` on its pipeline.toml."


@dataclass(frozen=True)
class ScoreOptions:
    """What to write besides the prediction."""

    top_k: int | None = None
    coverage: float | None = None
    target_accuracy: float | None = None
    explain: bool = False
    scope: float | None = None
    fast: bool = False
    escalate: float | None = None
    quotes_rows: bool = True  # whether an explanation may show training rows

    @property
    def wants_student(self) -> bool:
        return self.fast or self.escalate is not None

    def escalated_share(self, task: StoredTask) -> float | None:
        """The share of rows that the student sends on, or None if the full model answers every row."""
        if self.escalate is None and self.fast and task.student:
            return task.student.escalate
        return self.escalate

    def check(self, task: StoredTask, place: str) -> None:
        levels = {
            "--coverage": self.coverage,
            "--target-accuracy": self.target_accuracy,
            "--scope": self.scope,
        }
        for option, level in levels.items():
            if level is not None and not 0 < level < 1:
                raise InputError(f"{option} {level:g} is not a share between 0 and 1. Write it like 0.9.")
        if self.top_k is not None and self.top_k < 1:
            raise InputError(f"--top-k {self.top_k} asks for no class. Give 1 or more.")
        for option, value in ("--top-k", self.top_k), ("--target-accuracy", self.target_accuracy):
            if value and not isinstance(task.target, Categorical):
                raise InputError(f"{place} predicts a number, so {option} does not apply. Leave it out.")

        if self.wants_student:
            self._check_student(task, place)

        promised = [option for option, level in levels.items() if level]
        if promised and not task.columns.label:
            raise InputError(
                f"{place} was made from class names alone and has never been measured, so it cannot promise "
                f"{' or '.join(promised)}. Label some rows with `embedpipe label`, and train on those."
            )

        evidence = task.evidence
        if (self.coverage or self.target_accuracy or self.explain) and not evidence.held_out_scores:
            raise InputError(
                f"{place} is from an earlier embedpipe, and lacks what --coverage, --target-accuracy and "
                f"--explain need. {_TRAIN_AGAIN}"
            )
        if self.scope and evidence.version == 1:
            raise InputError(
                f"{place} is from an earlier embedpipe, and lacks what --scope needs. {_TRAIN_AGAIN}"
            )
        student = None if self.escalated_share(task) is None else task.student
        if self.scope and (not evidence.novelty or (student and not student.novelty)):
            raise InputError(
                f"{place} had too few distinct texts, or too few held-out rows, to learn what --scope needs. "
                "Train it again on more rows."
            )

    def _check_student(self, task: StoredTask, place: str) -> None:
        option = "--fast" if self.escalate is None else "--escalate"
        if self.escalate is not None and not 0 <= self.escalate <= 1:
            raise InputError(f"--escalate {self.escalate:g} is not a share from 0 to 1. Write it like 0.2.")
        if not task.student:
            raise InputError(
                f"{place} has no student, which {option} needs. Train it again with "
                "`embedpipe train --fast`, or with `fast = true` in its task."
            )
        if self.explain:
            raise InputError(
                f"--explain needs the encoder for every row, so {option} cannot apply. Leave one out."
            )
