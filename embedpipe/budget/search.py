"""Running one trial after another, until the time or the plans run out."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from embedpipe.budget.clock import Clock, OutOfTime
from embedpipe.budget.planner import Planner
from embedpipe.budget.trials import Contest
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.pipeline.rows import load_texts
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime


def spend(pipeline: Pipeline, clock: Clock, runtime: Runtime, keep: Callable[[Path], None]) -> Contest:
    """`pipeline` has one task. The best trial's warnings go to the reporter."""
    if len(pipeline.tasks) > 1 or not pipeline.stacking:
        raise InputError(
            "--budget compares models of one task, and needs stacking. Check what --set changes."
        )
    if any(task.augment for task in pipeline.tasks.values()):
        raise InputError(
            "--budget tries samples, in which other classes are rare, so it cannot augment. Leave one out."
        )
    (task,), reporter = pipeline.tasks, runtime.reporter
    runtime = replace(runtime, use_cache=True)  # even a temporary cache serves the later trials
    read = Run(pipeline, runtime).complete("prepare")
    sides = load_texts(read.folder(read.graph.prepared[task]) / "train-texts.parquet")
    contest = Contest(task, sides, clock, runtime, keep, runs=[read])
    summary = read.read(read.graph.prepared[task], "summary.json")
    rows = summary["rows"]
    planner = Planner(
        pipeline, contest, summary["kind"], len(summary["classes"]), rows["train"], rows["valid"]
    )
    contest.enter(planner.quick())
    if clock.spent > clock.seconds:
        reporter.note(
            f"The quickest model took {clock.spent:,.0f} s, over the budget of {clock.seconds:,g} s. "
            "A longer --budget gives a better one."
        )
    try:
        for plan in planner.plans() if clock.left > 0 else ():
            contest.enter(plan)
    except OutOfTime:
        reporter.note("The time is up, so that trial was stopped")
    for notice in contest.best.run.runtime.reporter.warnings:
        reporter.warn(notice.code, notice.message)
    return contest
