"""Remake the tables of docs/experiments.md. Finished stages are kept, so it can be stopped and run again."""

import re
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from experiment_plans import QUESTIONS, RECIPES, TASKS, Question, Recipe
from harness import arguments, markdown_table

from embedpipe.cli.terminal import Terminal
from embedpipe.config import pipeline_file
from embedpipe.config.settings import Pipeline
from embedpipe.evaluation import metrics
from embedpipe.pipeline.rows import Labels
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime

ROOT = Path(__file__).parent.parent
RESAMPLES = 1000


def evaluated(pipeline: Pipeline, artifacts: Path) -> Run:
    return Run(pipeline, Runtime(artifacts, reporter=Terminal())).complete("evaluate")


def scores(run: Run, task: str, metric: str) -> np.ndarray:
    """The score, then the same on resamples of the valid rows. Every run gets the same resamples."""
    prepared, done = (
        run.outcomes[nodes[task]].result.folder for nodes in (run.graph.prepared, run.graph.evaluated)
    )
    truths = Labels.load(prepared / "valid-labels.safetensors").targets
    predictions = np.load(done / "answers.npz")["predictions"][: len(truths)]
    measure = metrics.regression if metric == "pearson" else metrics.classification
    truths, random = truths.astype(predictions.dtype), np.random.default_rng(0)
    samples = (random.integers(len(truths), size=len(truths)) for _ in range(RESAMPLES))
    return np.array([measure(truths[rows], predictions[rows])[metric] for rows in (slice(None), *samples)])


def with_interval(values: np.ndarray, sign: str = "") -> str:
    low, high = np.percentile(values[1:], [2.5, 97.5])
    return f"{values[0]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})".replace("0.", ".")


def recipe_rows(recipes: list[Recipe], data: Path, artifacts: Path, cuts: bool) -> Iterator[list[str]]:
    yield ["Pipeline", "SST: theirs", "ours", "Quora: theirs", "ours", "STS: theirs", "ours", "Cut to"]
    for recipe in recipes:
        settings = [f"data_dir={data}", *(recipe.cut_settings.split() if cuts else ())]
        run = evaluated(pipeline_file.load(ROOT / f"pipelines/{recipe.file}.toml", settings), artifacts)
        ours = [
            with_interval(scores(run, name, next(iter(task["metrics"])))) for name, task in run.tasks.items()
        ]
        pairs = zip(recipe.theirs.split(), ours, strict=True)
        yield [f"`{Path(recipe.file).name}`", *(cell for pair in pairs for cell in pair), recipe.cut * cuts]


def question_rows(question: Question, data: Path, artifacts: Path) -> Iterator[list[str]]:
    yield ["", *(cell for column in question.columns for cell in (column.replace("_", " "), "Change"))]
    baseline = None
    for label, change in question.changes.items():
        settings = [*question.settings.split(), *change.split()]
        named = " ".join([*question.columns, *settings])
        tasks = {name: dict(task) for name, task in TASKS.items() if name in named}
        document = {"tasks": tasks, "heads": {question.head: {}}}
        run = evaluated(pipeline_file.validate(document, data, label, settings), artifacts)
        found = [scores(run, *column.split()) for column in question.columns]
        baseline, row = baseline or found, [label]
        for new, old in zip(found, baseline, strict=True):
            row += [f"{new[0]:.3f}".replace("0.", "."), with_interval(new - old, "+") if change else ""]
        yield row


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--artifacts", type=Path, default=ROOT / "artifacts")
    parser.add_argument("--only", nargs="+", choices=[*QUESTIONS, *RECIPES], help="these tables alone")
    parser.add_argument("--uncut", action="store_true", help="run the report's pipelines as they are written")
    options, page = parser.parse_args(), ROOT / "docs/experiments.md"
    places = options.data.resolve() / "cs224n", options.artifacts
    for name in options.only or [*QUESTIONS, *RECIPES]:
        header, *rows = (
            recipe_rows(RECIPES[name], *places, cuts=not options.uncut)
            if name in RECIPES
            else question_rows(QUESTIONS[name], *places)
        )
        print(table := markdown_table(header, rows), flush=True)
        marked = re.compile(rf"(?<=<!-- {name} -->\n)(\|.*\n)*")
        page.write_text(marked.sub(table, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
