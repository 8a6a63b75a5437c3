"""Running trials, and keeping the best. Only held-out training rows decide, never the valid rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embedpipe.budget.clock import Clock
from embedpipe.budget.speed import Sides, scoring_speed
from embedpipe.config.settings import Pipeline
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Advance, Reporter
from embedpipe.runtime import Runtime

_LEAST_GAIN = 0.003  # of the loss; a smaller one is not worth a slower model


@dataclass(frozen=True)
class Trial:
    name: str
    run: Run
    losses: NDArray[np.float64]  # of each training row, or NaN where it was not held out
    rows_a_second: float
    seconds: float

    def beats(self, other: "Trial") -> bool:
        if len(self.losses) != len(other.losses):
            return len(self.losses) > len(other.losses)
        both = ~np.isnan(self.losses + other.losses)
        return bool(self.losses[both].sum() < (1 - _LEAST_GAIN) * other.losses[both].sum())

    def seconds_of(self, stage: str) -> float:
        return sum(done.result.seconds for node, done in self.run.outcomes.items() if node.stage == stage)


@dataclass
class Contest:
    task: str
    sides: Sides  # the training texts
    clock: Clock
    runtime: Runtime
    keep: Callable[[Path], None]  # it is handed each model that is the best so far
    trials: list[Trial] = field(default_factory=list)
    runs: list[Run] = field(default_factory=list)  # those that were stopped too
    best: Trial = field(init=False)

    def enter(self, name: str, pipeline: Pipeline) -> None:
        """The first trial has no deadline, as there must be a model."""
        started, reporter = self.clock.spent, self.runtime.reporter
        reporter.note(f"Trying {name}, with {max(self.clock.left, 0):,.0f} s left")
        self.runs.append(run := Run(pipeline, replace(self.runtime, reporter=_OnlyProgress(reporter))))
        with self.clock.enforced() if self.trials else nullcontext():
            speed = scoring_speed(run.complete().model, self.task, self.sides, self.runtime)
        losses = np.load(run.folder(run.graph.fit.combined[self.task]) / "losses.npy")
        self.trials.append(trial := Trial(name, run, losses, speed, self.clock.spent - started))
        if len(self.trials) == 1 or trial.beats(self.best):
            self.best = trial
            self.keep(run.model)


class _OnlyProgress(Reporter):
    """A trial's warnings wait until it has won."""

    def __init__(self, shown: Reporter) -> None:
        super().__init__()
        self._shown = shown

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        with self._shown.progress(f"  {label}", total) as advance:
            yield advance
