"""`train --budget`: its leaderboard, and when its models reach `--out`."""

from pathlib import Path

from embedpipe.budget.clock import Clock
from embedpipe.budget.search import spend
from embedpipe.cli.summaries import run_lines, scores
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.config.settings import Pipeline
from embedpipe.gates.replacing import Gates
from embedpipe.model.install import install
from embedpipe.runtime import Runtime


def train_within(
    clock: Clock, pipeline: Pipeline, runtime: Runtime, gates: Gates, terminal: Terminal
) -> None:
    out, is_gated = gates.out, gates.may_refuse or terminal.fail_on

    def keep(model: Path) -> None:
        if not is_gated:  # a gate has to see the winner first
            install(model, out, terminal)

    contest = spend(pipeline, clock, runtime, keep)
    best = contest.best.run
    judged = gates.install(best, terminal) if is_gated else {}
    board, rows = [], [["", *best.tasks[contest.task]["metrics"], "scored rows/s", "took", ""]]
    for trial in contest.trials:
        metrics, is_kept = trial.run.tasks[contest.task]["metrics"], trial is contest.best
        costs = {"rows_per_second": trial.rows_a_second, "seconds": trial.seconds}
        board.append({"name": trial.name, "metrics": metrics, **costs, "kept": is_kept})
        shown = f"{trial.rows_a_second:,.0f}", f"{trial.seconds:,.0f} s"
        rows.append([trial.name, *scores(metrics), *shown, "kept" * is_kept])
    data = best.summary(out, contest.runs) | judged | {"leaderboard": board}
    title = "Leaderboard (scores of the valid rows; held-out training rows chose the model):"
    terminal.result(data, [title, *aligned(rows), *run_lines(data)])
