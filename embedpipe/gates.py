"""What a new model must show before it replaces the old one."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import numpy as np

from embedpipe.errors import GateError, InputError, counted, listing, suggest
from embedpipe.evaluation.answers import Answers
from embedpipe.evaluation.metrics import BY_KIND, LOSSES, Aim, metrics_of
from embedpipe.model.install import install
from embedpipe.model.manifest import MANIFEST, read_manifest
from embedpipe.pipeline.rows import Labels, ShownRows
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.stages.prepare import open_tables
from embedpipe.reporting import Reporter
from embedpipe.scoring.examination import Candidate
from embedpipe.tables import multilabel
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.labelled import LabelledRows, read_labelled
from embedpipe.tables.table import name_key

_ROUNDING = 1e-6  # the same model, trained again, is no better


@dataclass(frozen=True)
class Requirement:
    metric: str
    bound: float  # a floor, or for a loss a ceiling

    @classmethod
    def parse(cls, given: str) -> "Requirement":
        name, _, number = given.partition("=")
        metric, known = name.strip(" <>").lower().replace("-", "_"), dict.fromkeys(chain(*BY_KIND.values()))
        try:
            bound = float(number)
        except ValueError:
            bound = math.nan
        if not math.isfinite(bound):
            raise InputError(f"--require {given} is not METRIC=FLOOR. Write it like --require accuracy=0.9.")
        if metric not in known:
            raise InputError(f"--require {given} names no metric. {suggest(metric, known)}")
        if ("<" if metric not in LOSSES else ">") in name or (bound > 1 and metric not in LOSSES):
            meaning = "a ceiling, as lower is better" if metric in LOSSES else "a floor, of at most 1"
            raise InputError(f"--require {given}: {metric} takes {meaning}. Write it like {metric}=0.9.")
        return cls(metric, bound)

    def failure(self, answers: Answers) -> str:
        score = replace(answers, aim=replace(answers.aim, metric=self.metric)).score
        is_loss = self.metric in LOSSES
        if score is None:
            return f"--require {self.metric}={self.bound:g}: it is undefined on the valid rows."
        if score > self.bound if is_loss else score < self.bound:
            side = "above" if is_loss else "below"
            return f"--require {self.metric}={self.bound:g}: the new model is {side} it, at {score:.4f}."
        return ""


@dataclass(frozen=True)
class Gates:
    requirements: Sequence[Requirement]
    only_if_better: bool
    out: Path

    def __bool__(self) -> bool:
        return bool(self.requirements) or self.only_if_better

    def install(self, run: Run, reporter: Reporter) -> None:
        """Put the run's model at `out`, if every gate holds."""
        if self:
            self._check(run, reporter)
        install(run.model, self.out, reporter)

    def check_possible(self, run: Run) -> None:
        """Before the long stages."""
        for name, prepared in run.graph.prepared.items():
            summary = run.read(prepared, "summary.json")
            known = metrics_of(summary["kind"], len(summary["classes"]))
            if unknown := [each.metric for each in self.requirements if each.metric not in known]:
                raise InputError(
                    f"--require {unknown[0]}: {name!r} is a task to {summary['kind']}, which has no such "
                    f"metric. Choose from {listing(known, most=10)}."
                )
            if not summary["rows"]["valid"]:
                raise InputError(
                    f"{name!r} has no valid rows for a gate to judge. Add rows, or pass --valid."
                )

    def _check(self, run: Run, reporter: Reporter) -> None:
        failures = []
        for name in run.pipeline.tasks:
            answers = _valid_answers(run, name)
            failures += [each.failure(answers) for each in self.requirements]
            if self.only_if_better and (self.out / MANIFEST).exists():
                failures.append(self._against_old(run, name, answers, reporter))
        if any(failures):
            raise GateError(f"{' '.join(filter(None, failures))} {self.out} is left as it was.")

    def _against_old(self, run: Run, name: str, answers: Answers, reporter: Reporter) -> str:
        """On the valid rows that neither model trained on."""
        new, aim = Candidate.open(run.model, name), answers.aim
        try:
            old = Candidate.open(self.out, name if name in read_manifest(self.out).tasks else None)
            rows, own_rows = _valid_rows(run, name, old, new), _valid_rows(run, name, new, new)
            is_fair = ~old.has_seen(rows, reporter) & ~new.has_seen(own_rows, reporter)
            is_fair &= [all(texts) for texts in zip(*rows.sides, strict=True)]
            if not is_fair.any():
                raise InputError("One of them trained on every valid row. Pass a --valid file of other rows.")
            positive = new.task.classes[aim.positive] if new.task.classes else ""
            theirs = old.answer(
                rows.where(is_fair), aim.metric, positive, replace(run.runtime, reporter=reporter)
            )
        except InputError as error:
            return f"--only-if-better: the two models cannot be compared. {error}"
        comparison = (ours := answers.take(is_fair)).against(theirs)
        said = (
            f"on {counted(int(is_fair.sum()), 'valid row')} that neither trained on, the new model's "
            f"{aim.metric} is {ours.score or 0:.4f} and the old one's {theirs.score or 0:.4f}, "
            f"a gain of {comparison}."
        )
        if comparison.gain <= _ROUNDING:
            return f"--only-if-better: {said}"
        reporter.note(f"--only-if-better holds: {said}")
        return ""


def _valid_answers(run: Run, name: str) -> Answers:
    prepared, evaluated = run.graph.prepared[name], run.folder(run.graph.evaluated[name])
    truths = Labels.load(run.folder(prepared) / "valid-labels.safetensors").targets
    outputs, predictions = (np.load(evaluated / f"{each}.npy") for each in ("outputs", "predictions"))
    return Answers(Aim(**run.read(prepared, "aim.json")), truths, outputs, predictions)


def _valid_rows(run: Run, name: str, reader: Candidate, new: Candidate) -> LabelledRows:
    """With the new model's labels, in the columns that `reader` trained on if the file has them."""
    if (reader.task.kind, reader.task.columns.is_pair) != (new.task.kind, new.task.columns.is_pair):
        raise InputError(
            "The old one has another kind of task. Train without --only-if-better to replace it."
        )
    task, prepared = run.pipeline.tasks[name], run.graph.read[name]
    order, role = run.order(prepared, download=False), "valid" if task.valid else "train"
    assert order
    table = open_tables(task, {role: order.paths[role]}, Reporter())[role]
    has_columns = {*map(name_key, reader.task.columns.names)} <= {*map(name_key, table.schema.names)}
    texts = TextColumns((reader if has_columns else new).task.columns.names, new.task.columns.is_pair)
    shown = ShownRows.load(run.folder(prepared) / "valid-rows.parquet")
    rows = read_labelled(table, texts, task.label, "", {}, reader.extra_columns).take(
        [n - 1 for n in shown.numbers]
    )
    is_multilabel = new.task.kind == "multilabel"
    return replace(rows, labels=multilabel.tidy(shown.labels, {}, "|") if is_multilabel else shown.labels)
