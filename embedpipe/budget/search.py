"""`--budget`: running one trial after another, until the time or the plans run out."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from embedpipe.budget.clock import Clock, OutOfTime
from embedpipe.budget.planner import Planner
from embedpipe.budget.task_data import TaskData
from embedpipe.budget.trials import ModelSearch
from embedpipe.config.settings import Pipeline
from embedpipe.errors import InputError
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime


def search_models(
    pipeline: Pipeline, clock: Clock, runtime: Runtime, on_best: Callable[[Path], None]
) -> ModelSearch:
    """Search for the best model of a pipeline's one task. Only the winner's warnings are reported."""
    if len(pipeline.tasks) > 1 or not pipeline.stacking:
        raise InputError(
            "--budget compares models of one task, and needs stacking. Check what --set changes."
        )
    if any(task.augment for task in pipeline.tasks.values()):
        raise InputError(
            "--budget cannot be combined with augment, because its trials use samples in which other "
            "classes are rare. Remove one of them."
        )
    (task,) = pipeline.tasks
    reporter = runtime.reporter
    runtime = replace(runtime, use_cache=True)  # even a temporary cache serves the later trials
    prepared = Run(pipeline, runtime).complete("prepare")
    search = ModelSearch(task, TaskData(prepared, task), clock, runtime, on_best, runs=[prepared])
    planner = Planner(pipeline, search)

    search.run_trial(planner.first_plan())
    if clock.elapsed > clock.seconds:
        reporter.note(
            f"The quickest model took {clock.elapsed:,.0f} s, over the budget of {clock.seconds:,g} s. "
            "A longer --budget gives a better one."
        )
    if clock.remaining > 0:
        try:
            for plan in planner.later_plans():
                search.run_trial(plan)
        except OutOfTime:
            reporter.note("The time is up, so that trial was stopped")
    for notice in search.best.run.runtime.reporter.warnings:
        reporter.warn(notice.code, notice.message)
    return search
