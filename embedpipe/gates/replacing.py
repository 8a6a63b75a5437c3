"""The gates between a finished run and `--out`."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError
from embedpipe.gates.requirement import Requirement
from embedpipe.gates.result import GateResult, enforce
from embedpipe.model.install import install
from embedpipe.model.manifest import MANIFEST, REPORT, read_manifest
from embedpipe.pipeline.runner import Run
from embedpipe.reporting import Code, Reporter


class Gates:
    def __init__(
        self,
        out: Path,
        requirements: Sequence[Requirement] = (),
        only_if_better: bool = False,
        overwrite: bool = False,
    ) -> None:
        self.out, self._requirements, self._only_if_better = out, requirements, only_if_better
        self._good_tasks = {} if overwrite else _beat_the_baseline(out)

    @property
    def are_asked_for(self) -> bool:
        return bool(self._requirements) or self._only_if_better

    @property
    def may_refuse(self) -> bool:
        return self.are_asked_for or any(self._good_tasks.values())

    def check_possible(self, run: Run) -> None:
        """Before the long stages."""
        for name, prepared in run.graph.prepared.items():
            summary = run.read(prepared, "summary.json")
            for requirement in self._requirements:
                requirement.check_possible(summary["kind"], len(summary["classes"]), name)
            if not (summary["rows"]["valid"] or "out_of_fold" in summary["rows"]):
                raise InputError(
                    f"{name!r} has no valid rows for a gate to judge. Add rows, or pass --valid."
                )

    def install(self, run: Run, reporter: Reporter) -> dict[str, Any]:
        """Put the run's model at `out`, if every gate holds. Return their part of the JSON."""
        run.refuse_writing_among_data(self.out, "--out")
        results = [result for name in run.pipeline.tasks for result in self._judge(run, name, reporter)]
        judged = enforce(results, {"tasks": run.tasks}, f"{self.out} is left as it was.")
        install(run.model, self.out, reporter)
        return {"gates": judged["gates"]}

    def _judge(self, run: Run, name: str, reporter: Reporter) -> Iterator[GateResult]:
        for requirement in self._requirements:
            yield requirement.judge(run.answers(name), "the new model", task=name)
        if self._only_if_better and (self.out / MANIFEST).exists():
            from embedpipe.gates.improvement import against_old  # it loads torch

            yield against_old(run, name, self.out, reporter)
        if self._good_tasks.get(name, any(self._good_tasks.values())):
            yield from _baseline_failure(run, name)


def _baseline_failure(run: Run, name: str) -> Iterator[GateResult]:
    """For a task whose old model beat its baseline."""
    task = run.pipeline.tasks[name]
    judged = run.read(run.graph.evaluated[name], "results.json").get("over_baseline")
    if judged and not judged["is_clear"]:
        fault, figures = f"is not clearly better than {judged['rival']}", judged["comparison"]
    elif not judged and (task.valid or task.valid_share):  # with neither, no measurement was asked for
        fault, figures = "could not be measured", {}
    else:
        return
    message = (
        f"The new model of {name!r} {fault}, and the one at --out beat its baseline. Check the data, or "
        "pass --overwrite to replace it anyway."
    )
    yield GateResult("baseline", False, message, {"task": name, **figures})


def _beat_the_baseline(model: Path) -> dict[str, bool]:
    """By task. Before format 3, only the report has it."""
    if not (model / MANIFEST).exists():
        return {}
    manifest, report = read_manifest(model), model / REPORT
    if (
        manifest.format < 3
        and report.is_file()
        and Code.NO_BETTER_THAN_BASELINE.encode() in report.read_bytes()
    ):
        return {}
    return {name: bool(task.beats_baseline) for name, task in manifest.tasks.items()}
