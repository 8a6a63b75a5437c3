"""What to try in the time that is left. A trial adds to the best so far, and reuses its stages."""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from embedpipe.budget.clock import Clock, OutOfTime
from embedpipe.budget.fetching import fetch
from embedpipe.budget.speed import training_speed
from embedpipe.budget.trials import Contest
from embedpipe.config.defaults import merged
from embedpipe.config.settings import DEFAULT_ENCODER, Encoder, Pipeline
from embedpipe.errors import InputError, counted
from embedpipe.pipeline.rows import load_texts
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.sources import EncoderSource
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime

LARGER = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_LARGER_COST = 7  # times the default encoder's, for each text
_QUICK_ROWS = 2000
_ENSEMBLE_COST, _MORE_HEADS_COST = 2, 4  # of fitting: times a linear head's, and times the ensemble's
_LEAST_TRAINING_COST = 3  # times that of encoding the same rows
_LOADING_COST = 2000  # loading, saving and checking a trained encoder take as long as encoding this many rows
_SHARE_PLANNED = 0.9  # of the time left, as a trial that overruns is lost
_USUAL_EPOCHS, _MOST_EPOCHS, _STEPS_WANTED = 3, 10, 500
_MORE_HEADS = {
    "forest": {"trees": 300, "max_rows": "all", "max_classes": "all"},
    "mlp": {"hidden": 768, "epochs": 20, "batch_size": 64, "learning_rate": 1e-3},
}

Plan = tuple[str, Pipeline]


def spend(pipeline: Pipeline, clock: Clock, runtime: Runtime, keep: Callable[[Path], None]) -> Contest:
    """`pipeline` has one task. The best trial's warnings go to the reporter."""
    if len(pipeline.tasks) > 1 or not pipeline.stacking:
        raise InputError(
            "--budget compares models of one task, and needs stacking. Check what --set changes."
        )
    (task,), reporter = pipeline.tasks, runtime.reporter
    runtime = replace(runtime, use_cache=True)  # even a temporary cache serves the later trials
    read = Run(pipeline, runtime).complete("prepare")
    sides = load_texts(read.folder(read.graph.prepared[task]) / "train-texts.parquet")
    contest = Contest(task, sides, clock, runtime, keep, runs=[read])
    kind, rows = read.tasks[task]["kind"], read.tasks[task]["rows"]
    planner = _Planner(pipeline, contest, kind, rows["train"], rows["valid"])
    contest.enter(*planner.quick())
    if clock.spent > clock.seconds:
        reporter.warn(
            Code.OVER_BUDGET,
            f"The quickest model took {clock.spent:,.0f} s, over the budget of {clock.seconds:,g} s. "
            "A longer --budget gives a better one.",
        )
    try:
        for plan in planner.plans():
            contest.enter(*plan)
    except OutOfTime:
        reporter.note("The time is up, so that trial was stopped")
    except InputError as error:
        reporter.warn(Code.RUN_FAILED, f"A trial failed, so the best before it is kept. {error}")
    for notice in contest.best.run.runtime.reporter.warnings:
        reporter.warn(notice.code, notice.message)
    return contest


@dataclass(frozen=True)
class _Candidate:
    name: str
    encoder: Encoder
    seconds_a_row: float  # to encode

    @property
    def title(self) -> str:
        return Path(self.encoder.model).name


@dataclass
class _Planner:
    """It plans each trial after the last has run, from what that one measured."""

    asked: Pipeline
    contest: Contest
    kind: str
    train: int  # rows
    valid: int

    def quick(self) -> Plan:
        untrained = {name: {"adapt": "none", "finetune": "none"} for name in self.asked.encoders}
        changes = {"encoders": untrained, "heads": {"linear": {}}, "tasks": self._task(heads=["linear"])}
        return self._on_rows("a linear head", _changed(self.asked, changes), _QUICK_ROWS)

    def plans(self) -> Iterator[Plan]:
        quick, (name, encoder) = self.contest.best, next(iter(self.asked.encoders.items()))
        main = _Candidate(name, encoder, 1 / quick.rows_a_second)
        a_row = main.seconds_a_row + _ENSEMBLE_COST * quick.seconds_of("fit") / len(quick.losses)
        rows = int((self._seconds - quick.seconds_of("evaluate")) / a_row)
        if rows < min(self.train, 2 * len(quick.losses)):
            return
        yield self._on_rows("the default ensemble", self.asked, rows)
        if rows < self.train:
            return
        fitting = self.contest.trials[-1].seconds_of("fit") + self.contest.trials[-1].seconds_of("evaluate")
        candidates = [main]
        if larger := self._larger(main, fitting):
            candidates.insert(0, larger)
            changes = {"encoders": {larger.name: larger.encoder.model_dump(exclude_none=True)}}
            yield f"+ {larger.title}", _changed(self.asked, changes)
        for candidate in candidates:
            yield from self._finetuning(candidate)
        if _MORE_HEADS_COST * self.contest.best.seconds_of("fit") < self._seconds:
            yield (
                "+ larger heads",
                _changed(self._best, {"heads": _MORE_HEADS, "tasks": self._task(heads=[])}),
            )

    @property
    def _seconds(self) -> float:
        return _SHARE_PLANNED * self.contest.clock.left

    @property
    def _best(self) -> Pipeline:
        return self.contest.best.run.pipeline

    def _task(self, **keys: Any) -> dict[str, Any]:
        return {self.contest.task: keys}

    def _on_rows(self, name: str, pipeline: Pipeline, rows: int) -> Plan:
        if rows >= self.train:
            return name, pipeline
        return f"{name}, on {rows:,} rows", _changed(pipeline, {"tasks": self._task(max_rows=rows)})

    def _larger(self, main: _Candidate, fitting: float) -> _Candidate | None:
        """Only beside the default encoder: one that the user chose may know a language or a field."""
        seconds_a_row = _LARGER_COST * main.seconds_a_row
        needed = seconds_a_row * (self.train + self.valid + _LOADING_COST) + 3 * fitting
        if main.encoder.model != DEFAULT_ENCODER or needed > self._seconds:
            return None
        warnings, runtime = self.contest.best.run.runtime.reporter.warnings, self.contest.runtime
        model = MULTILINGUAL if any(notice.code == Code.NOT_ENGLISH for notice in warnings) else LARGER
        if not fetch(model, runtime, min(self._seconds - needed + 5, self._seconds / 2)):
            runtime.reporter.note(f"{model} could not be fetched in time, and is left out")
            return None
        return _Candidate("large", Encoder(model=model, windows=main.encoder.windows), seconds_a_row)

    def _finetuning(self, candidate: _Candidate) -> Iterator[Plan]:
        """Scores of similarity suit a cosine, and classes of pairs suit a cross-encoder."""
        ways: list[tuple[str, dict[str, Any]]] = [("tuned", {})]
        if len(self.contest.sides) == 2:
            cross, cosine = ("cross", {"cross": True}), ("tuned", {"finetune": {"pair": ["cosine"]}})
            ways = [cosine, cross] if self.kind == "regress" else [cross, *ways]
        for way, keys in ways:
            batches = {"finetune": {"batch_size": 32 if self.train > 32 * _STEPS_WANTED else 16}}
            encoder = merged(candidate.encoder.model_dump(exclude_none=True), merged(batches, keys))
            if epochs := self._epochs(candidate, Encoder.model_validate(encoder)):
                changes = {
                    "encoders": {
                        f"{candidate.name}_{way}": merged(encoder, {"finetune": {"epochs": epochs}})
                    },
                    "features": {"encoders": self._best.read_by_heads(self.contest.task)},
                    "heads": {"finetuned": {}},
                    "tasks": self._task(heads=[]),
                }
                how = "as a cross-encoder" if way == "cross" else "fine-tuned"
                yield f"+ {candidate.title} {how}, {counted(epochs, 'epoch')}", _changed(self._best, changes)

    def _epochs(self, candidate: _Candidate, encoder: Encoder) -> int:
        """As many as pay and fit in the time, which may be none."""
        assert encoder.finetune
        contest = self.contest
        tuning = self.train * self.asked.tasks[contest.task].tuning_share
        afterwards = candidate.seconds_a_row * (tuning + self.valid + _LOADING_COST)
        afterwards += contest.best.seconds_of("evaluate")
        if (
            not tuning
            or _LEAST_TRAINING_COST * candidate.seconds_a_row * self.train + afterwards > self._seconds
        ):
            return 0
        folder = EncoderSource(encoder.model, encoder.revision).locate(contest.runtime, download=True)
        assert folder
        with contest.clock.enforced():
            speed = training_speed(folder, encoder, contest.sides, contest.runtime, self._seconds / 50)
        epoch = (self.train - tuning + tuning / _LEAST_TRAINING_COST) / speed
        wanted = max(_USUAL_EPOCHS, math.ceil(_STEPS_WANTED * encoder.finetune.batch_size / self.train))
        return max(0, min(wanted, _MOST_EPOCHS, int((self._seconds - afterwards) / epoch)))


def _changed(pipeline: Pipeline, changes: dict[str, Any]) -> Pipeline:
    return Pipeline.model_validate(merged(pipeline.model_dump(exclude_none=True), changes))
