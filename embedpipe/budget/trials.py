"""Running trials and keeping the best. Out-of-fold losses decide, and the validation set is never used."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
import torch
from numpy.typing import NDArray

from embedpipe.budget.clock import Clock
from embedpipe.budget.probe import scoring_speed
from embedpipe.budget.task_data import TaskData
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.pipeline.results import ROW_LOSSES
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Advance, Code, Muted, Reporter
from embedpipe.runtime import Runtime

_MIN_RELATIVE_GAIN = 0.003  # a smaller drop in the loss is not worth a slower model


@dataclass(frozen=True)
class TrialPlan:
    name: str
    pipeline: Pipeline
    wins_ties: bool = False  # if so, the trial is kept unless the best one so far beats it


@dataclass(frozen=True)
class Trial:
    """A finished trial."""

    name: str
    run: Run
    losses: NDArray[np.float64]  # for each training row, or NaN where it was never held out
    valid_rows: int
    rows_per_second: float  # when scoring
    seconds: float

    def beats(self, other: "Trial") -> bool:
        """A trial on more rows wins. On the same rows, the drop in loss must exceed its standard error."""
        rows = (len(self.losses), self.valid_rows)
        other_rows = (len(other.losses), other.valid_rows)
        if rows != other_rows:
            return rows > other_rows
        gains = other.losses - self.losses
        in_both = ~np.isnan(gains)
        standard_error = float(np.linalg.norm(gains[in_both]))
        min_gain = max(standard_error, _MIN_RELATIVE_GAIN * other.losses[in_both].sum())
        return bool(gains[in_both].sum() > min_gain)

    def stage_seconds(self, stage: str) -> float:
        outcomes = self.run.outcomes.items()
        return sum(outcome.result.seconds for node, outcome in outcomes if node.stage == stage)


@dataclass
class ModelSearch:
    """The trials of one task under a time budget, and the best of them so far."""

    task: str
    data: TaskData
    clock: Clock
    runtime: Runtime
    on_best: Callable[[Path], None]  # called with the folder of each model that is the best so far
    trials: list[Trial] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # including those that failed or were stopped
    best: Trial = field(init=False)
    _shown_notes: set[str] = field(default_factory=set)

    def run_trial(self, plan: TrialPlan) -> None:
        """Run a trial, and keep it if it wins. The first has no deadline, as there must be a model."""
        if not self.trials:
            self._record(self._run(plan), is_best=True)
            return
        trial = None
        with self.optional_work(plan.name):
            trial = self._run(plan)
        if trial:
            is_best = not self.best.beats(trial) if plan.wins_ties else trial.beats(self.best)
            self._record(trial, is_best)

    @contextmanager
    def optional_work(self, trial_name: str) -> Iterator[None]:
        """Stop the block at the deadline. If it fails, warn and let the search continue."""
        try:
            with self.clock.enforced():
                yield
        except (InputError, MemoryError, torch.OutOfMemoryError) as error:
            cause = error if isinstance(error, InputError) else "It ran out of memory."
            self.runtime.reporter.warn(Code.RUN_FAILED, f"The trial {trial_name!r} was skipped. {cause}")

    def _run(self, plan: TrialPlan) -> Trial:
        started = self.clock.elapsed
        self.runtime.reporter.note(f"Trying {plan.name}, with {max(self.clock.remaining, 0):,.0f} s left")
        reporter = _TrialReporter(self.runtime.reporter, self._shown_notes)
        run = Run(plan.pipeline, replace(self.runtime, reporter=reporter))
        self.runs.append(run)
        run.complete()
        speed = scoring_speed(run.model, self.task, self.data.train_texts, self.runtime)
        losses = run.load(run.graph.fit.combined[self.task], ROW_LOSSES)
        valid_rows = run.data_summary(self.task).rows.valid
        return Trial(plan.name, run, losses, valid_rows, speed, self.clock.elapsed - started)

    def _record(self, trial: Trial, is_best: bool) -> None:
        self.trials.append(trial)
        if is_best:
            self.best = trial
            self.on_best(trial.run.model)


class _TrialReporter(Muted):
    """Holds a trial's warnings back until it has won, and hides the notes that an earlier trial showed."""

    def __init__(self, reporter: Reporter, shown_notes: set[str]) -> None:
        super().__init__(reporter)
        self._reporter = reporter
        self._shown_notes = shown_notes

    def note(self, message: str) -> None:
        if message not in self._shown_notes:
            self._shown_notes.add(message)
            self._reporter.note(f"  {message}")

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        with self._reporter.progress(f"  {label}", total) as advance:
            yield advance
