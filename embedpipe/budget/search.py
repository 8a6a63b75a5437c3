"""`--budget`: running one trial after another, until the time or the plans run out."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from embedpipe.budget.clock import Clock, OutOfTime
from embedpipe.budget.planner import Planner
from embedpipe.budget.task_data import TaskData
from embedpipe.budget.trials import ModelSearch, TrialPlan
from embedpipe.errors import InputError
from embedpipe.pipeline.runner import Run

_SEARCH_SHARE_BEFORE_REFIT = 0.45  # of the budget; training the winner again on more rows may take longer


def search_models(run: Run, clock: Clock, on_best: Callable[[Path], None]) -> ModelSearch:
    """Search for the best model of a run's one task. Only the winner's warnings are reported."""
    pipeline = run.pipeline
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
    if not pipeline.tasks[task].label_columns:
        raise InputError("--budget compares models on labelled rows. Pass --label, or leave out --budget.")
    reporter = run.runtime.reporter
    runtime = replace(run.runtime, use_cache=True)  # even a temporary cache serves the later trials
    run.complete("prepare")
    search = ModelSearch(task, TaskData(run, task), clock, runtime, on_best, runs=[run])
    if run.graph.refit:
        search.clock = replace(clock, seconds=_SEARCH_SHARE_BEFORE_REFIT * clock.seconds)
    planner = Planner(pipeline.with_task(task, all_rows=False), search)

    search.run_trial(planner.first_plan())
    if clock.elapsed > clock.seconds:
        reporter.note(
            f"The quickest model took {clock.elapsed:,.0f} s, over the budget of {clock.seconds:,g} s. "
            "A longer --budget gives a better one."
        )
    if search.clock.remaining > 0:
        try:
            for plan in planner.later_plans():
                search.run_trial(plan)
        except OutOfTime:
            reporter.note("The time is up, so that trial was stopped")
    if run.graph.refit:
        search.clock = clock
        name = f"{search.best.name}, on all rows"
        on_all_rows = search.best.run.pipeline.with_task(task, all_rows=True)
        try:
            search.run_trial(TrialPlan(name, on_all_rows, wins_ties=True))
        except OutOfTime:
            reporter.note("The time is up, so the model was not trained again on all rows")
    for notice in search.best.run.runtime.reporter.warnings:
        reporter.warn(notice.code, notice.message)
    return search
