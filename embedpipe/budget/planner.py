"""What to try in the time that is left. A trial adds to the best so far, and reuses its stages."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from embedpipe.budget.fetching import fetch
from embedpipe.budget.speed import training_speed
from embedpipe.budget.trials import Contest, Plan
from embedpipe.config.defaults import merged
from embedpipe.config.settings import DEFAULT_ENCODER, EncoderSettings, Pipeline
from embedpipe.errors import counted
from embedpipe.pipeline.sources import EncoderSource
from embedpipe.reporting import Code
from embedpipe.training.contrastive import has_few_labels, texts_an_epoch

LARGER = "sentence-transformers/all-mpnet-base-v2"
MULTILINGUAL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
RERANKER = "cross-encoder/ms-marco-MiniLM-L6-v2"
_QUICK_ROWS, _QUICK_VALID_ROWS = 2000, 5000
_SHARE_PLANNED = 0.9  # of the time left, as a trial that overruns is lost
_USUAL_EPOCHS, _MOST_EPOCHS, _STEPS_WANTED = 3, 10, 500
_MORE_HEADS = {
    "forest": {"trees": 300, "max_rows": "all", "max_classes": "all"},
    "mlp": {"hidden": 768, "epochs": 20, "batch_size": 64, "learning_rate": 1e-3},
}

# What has not been measured is estimated as a multiple of what has.
_LARGER_COST = 6  # of the default encoder's time for a text
_ENSEMBLE_COST = 2  # of a linear head's time to fit
_WIDER_COST, _MORE_HEADS_COST = 3, 4  # of the ensemble's
_LEAST_TRAINING_COST = 3  # of the time to encode the same rows
_LOADING_COST = 1000  # of the time to encode a row: loading, checking and saving an encoder


@dataclass(frozen=True)
class _Candidate:
    name: str
    encoder: EncoderSettings
    seconds_a_row: float  # to encode

    @property
    def title(self) -> str:
        return Path(self.encoder.model).name

    @property
    def keys(self) -> dict[str, Any]:
        return self.encoder.model_dump(exclude_none=True)

    def changed(self, **changes: Any) -> "_Candidate":
        return replace(self, encoder=EncoderSettings.model_validate(merged(self.keys, changes)))


@dataclass
class Planner:
    """It plans each trial after the last has run, from what that one measured."""

    asked: Pipeline
    contest: Contest
    kind: str
    classes: int
    train: int  # rows
    valid: int

    def quick(self) -> Plan:
        untrained = {name: {"adapt": "none", "finetune": "none"} for name in self.asked.encoders}
        tasks = {self.contest.task: {"heads": ["linear"]}}
        linear = _changed(self.asked, encoders=untrained, heads={"linear": {}}, tasks=tasks)
        return self._on_rows("a linear head", linear, _QUICK_ROWS, _QUICK_VALID_ROWS)

    def plans(self) -> Iterator[Plan]:
        name, encoder = next(iter(self.asked.encoders.items()))
        main = _Candidate(name, encoder, 1 / self.contest.best.rows_a_second)
        train, valid = self._affordable_rows(main)
        yield self._on_rows("the default ensemble", self.asked, train, valid)._replace(is_favourite=True)
        if train < self.train or valid < self.valid:
            return
        candidates = [main]
        if larger := self._larger(main):
            candidates.insert(0, larger)
            yield Plan(f"+ {larger.title}", _changed(self.asked, encoders={larger.name: larger.keys}))
        if self.kind == "classify" and len(self.contest.sides) == 1 and has_few_labels(train, self.classes):
            yield from self._contrastive(candidates)
            return
        for candidate in self._to_finetune(candidates):
            yield from self._finetuning(candidate)
        if _MORE_HEADS_COST * self.contest.best.seconds_of("fit") < self._seconds:
            yield Plan("+ larger heads", _changed(self.contest.best.run.pipeline, heads=_MORE_HEADS))

    @property
    def _seconds(self) -> float:
        return _SHARE_PLANNED * self.contest.clock.left

    @property
    def _is_foreign(self) -> bool:
        warnings = self.contest.trials[0].run.runtime.reporter.warnings
        return any(notice.code == Code.NOT_ENGLISH for notice in warnings)

    def _on_rows(self, name: str, pipeline: Pipeline, train: int, valid: int) -> Plan:
        limits = {}
        if train < self.train:
            name, limits["max_rows"] = f"{name}, on {train:,} rows", train
        if valid < self.valid:
            name, limits["max_valid_rows"] = f"{name}, {valid:,} valid", valid
        return Plan(name, _changed(pipeline, tasks={self.contest.task: limits}))

    def _affordable_rows(self, main: _Candidate) -> tuple[int, int]:
        """Training and valid rows. Those of the quick trial are encoded already; the others shrink alike."""
        quick = self.contest.best
        train, valid = len(quick.losses), quick.valid_rows
        fitting = _ENSEMBLE_COST * quick.seconds_of("fit") / train
        rest = (self.train - train) * fitting + (self.train - train + self.valid - valid) * main.seconds_a_row
        spare = self._seconds - train * fitting - quick.seconds_of("prepare")
        share = min(max(spare / rest, 0), 1) if rest else 1
        return train + int(share * (self.train - train)), valid + int(share * (self.valid - valid))

    def _larger(self, main: _Candidate) -> _Candidate | None:
        """Only beside the default encoder: one that the user chose may know a language or a field."""
        best, seconds_a_row = self.contest.best, _LARGER_COST * main.seconds_a_row
        needed = seconds_a_row * (self.train + self.valid + _LOADING_COST)
        needed += _WIDER_COST * best.seconds_of("fit")
        if main.encoder.model != DEFAULT_ENCODER or needed > self._seconds:
            return None
        model = MULTILINGUAL if self._is_foreign else LARGER
        if not fetch(model, self.contest.runtime, min(self._seconds - needed + 5, self._seconds / 2)):
            return None
        return _Candidate("large", EncoderSettings(model=model, windows=main.encoder.windows), seconds_a_row)

    def _contrastive(self, candidates: list[_Candidate]) -> Iterator[Plan]:
        """So few tuning rows could not show its gain, so it is the favourite."""
        for candidate in (each.changed(finetune={"contrastive": True}) for each in candidates):
            if self._epochs(candidate, texts_an_epoch(self.train), self.train) >= _USUAL_EPOCHS:
                pipeline = _changed(
                    self.asked, encoders={candidate.name: candidate.keys}, heads={"finetuned": {}}
                )
                yield Plan(f"{candidate.title} fine-tuned, contrastive", pipeline, is_favourite=True)
                return

    def _to_finetune(self, candidates: list[_Candidate]) -> Iterator[_Candidate]:
        """The likeliest gain first. A similarity suits a cosine, and classes of pairs a cross-encoder."""
        if len(self.contest.sides) == 1:
            yield from candidates
        elif self.kind == "regress":
            for each in candidates:
                yield from (each.changed(finetune={"pair": ["cosine"]}), each.changed(cross=True))
        else:
            yield from self._reranker(candidates[-1])
            for each in candidates:
                yield from (each.changed(cross=True), each)

    def _reranker(self, main: _Candidate) -> Iterator[_Candidate]:
        """It can already compare two texts, which costs a sentence encoder its first epoch to learn."""
        may_fit = _LEAST_TRAINING_COST * main.seconds_a_row * self.train < self._seconds
        is_for_us = main.encoder.model == DEFAULT_ENCODER and not self._is_foreign
        if may_fit and is_for_us and fetch(RERANKER, self.contest.runtime, self._seconds / 4):
            yield _Candidate(
                "reranker", EncoderSettings(model=RERANKER, cross=True, pooling="cls"), main.seconds_a_row
            )

    def _finetuning(self, candidate: _Candidate) -> Iterator[Plan]:
        batch_size = 32 if self.train > 32 * _STEPS_WANTED else 16
        wanted = min(max(_USUAL_EPOCHS, math.ceil(_STEPS_WANTED * batch_size / self.train)), _MOST_EPOCHS)
        tuning = self.train * self.asked.tasks[self.contest.task].tuning_share
        candidate = candidate.changed(finetune={"batch_size": batch_size})
        rows = self.train - tuning + tuning / _LEAST_TRAINING_COST
        if tuning and (epochs := min(wanted, self._epochs(candidate, rows, tuning))):
            best, is_cross = self.contest.best.run.pipeline, candidate.encoder.cross
            name = f"{candidate.name}_{'cross' if is_cross else 'tuned'}"
            pipeline = _changed(
                best,
                encoders={name: candidate.changed(finetune={"epochs": epochs}).keys},
                features={"encoders": best.read_by_heads(self.contest.task)},
                heads={"finetuned": {}},
            )
            how = "as a cross-encoder" if is_cross else "fine-tuned"
            yield Plan(f"+ {candidate.title} {how}, {counted(epochs, 'epoch')}", pipeline)

    def _epochs(self, candidate: _Candidate, trained: float, encoded: float) -> int:
        """How many fit in the time, if each trains on so many rows, and so many are encoded afterwards."""
        contest, encoder = self.contest, candidate.encoder
        afterwards = candidate.seconds_a_row * (encoded + self.valid + _LOADING_COST)
        afterwards += contest.best.seconds_of("evaluate")
        if _LEAST_TRAINING_COST * candidate.seconds_a_row * trained + afterwards > self._seconds:
            return 0
        speed = 0.0
        with contest.attempt(f"{candidate.title} fine-tuned"):
            folder = EncoderSource(encoder.model, encoder.revision).locate(contest.runtime, download=True)
            assert folder
            speed = training_speed(folder, encoder, contest.sides, contest.runtime, self._seconds / 50)
        return max(0, int((self._seconds - afterwards) * speed / trained))


def _changed(pipeline: Pipeline, **changes: Any) -> Pipeline:
    return Pipeline.model_validate(merged(pipeline.model_dump(exclude_none=True), changes))
