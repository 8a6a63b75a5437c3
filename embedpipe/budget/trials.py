"""Running trials, and keeping the best. Only held-out training rows decide, never the valid rows."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray

from embedpipe.budget.clock import Clock
from embedpipe.budget.speed import Sides, scoring_speed
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Advance, Code, Muted, Reporter
from embedpipe.runtime import Runtime

_LEAST_GAIN = 0.003  # of the loss; a smaller one is not worth a slower model


class Plan(NamedTuple):
    name: str
    pipeline: Pipeline
    is_favourite: bool = False  # it is kept unless it is shown to be worse


@dataclass(frozen=True)
class Trial:
    name: str
    run: Run
    losses: NDArray[np.float64]  # of each training row, or NaN where it was not held out
    valid_rows: int
    rows_a_second: float
    seconds: float

    def beats(self, other: "Trial") -> bool:
        """A sample gives way to more rows. Otherwise the gain must be above its standard error."""
        if (sizes := (len(self.losses), self.valid_rows)) != (
            theirs := (len(other.losses), other.valid_rows)
        ):
            return sizes > theirs
        both = ~np.isnan(gains := other.losses - self.losses)
        least = max(float(np.linalg.norm(gains[both])), _LEAST_GAIN * other.losses[both].sum())
        return bool(gains[both].sum() > least)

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
    _said: set[str] = field(default_factory=set)

    def enter(self, plan: Plan) -> None:
        """The first trial has no deadline, as there must be a model."""
        name, pipeline, is_favourite = plan
        started, reporter, trial = self.clock.spent, self.runtime.reporter, None
        reporter.note(f"Trying {name}, with {max(self.clock.left, 0):,.0f} s left")
        self.runs.append(run := Run(pipeline, replace(self.runtime, reporter=_Aside(reporter, self._said))))
        with self.attempt(name) if self.trials else nullcontext():
            speed = scoring_speed(run.complete().model, self.task, self.sides, self.runtime)
            losses = np.load(run.folder(run.graph.fit.combined[self.task]) / "losses.npy")
            trial = Trial(
                name, run, losses, run.tasks[self.task]["rows"]["valid"], speed, self.clock.spent - started
            )
        if trial:
            self.trials.append(trial)
            if len(self.trials) == 1 or (
                not self.best.beats(trial) if is_favourite else trial.beats(self.best)
            ):
                self.best = trial
                self.keep(run.model)

    @contextmanager
    def attempt(self, name: str) -> Iterator[None]:
        """Work that the deadline stops, and that the contest can do without."""
        try:
            with self.clock.enforced():
                yield
        except (InputError, MemoryError, torch.OutOfMemoryError) as error:
            cause = error if isinstance(error, InputError) else "It ran out of memory."
            self.runtime.reporter.warn(Code.RUN_FAILED, f"The trial {name!r} is left out. {cause}")


class _Aside(Muted):
    """A trial's warnings wait until it has won. What the stages repeat from an earlier trial is not shown."""

    def __init__(self, shown: Reporter, said: set[str]) -> None:
        super().__init__(shown)
        self._said = said

    def note(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            self._shown.note(f"  {message}")

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        with self._shown.progress(f"  {label}", total) as advance:
            yield advance
