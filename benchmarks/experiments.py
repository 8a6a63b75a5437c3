"""Regenerate the tables of docs/experiments.md. Stage results are cached, so a stopped run can resume."""

import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import numpy as np
from experiment_plans import BASE_SETTINGS, QUESTIONS, RECIPES, TASKS, Question, Recipe
from harness import arguments, markdown_table

from embedpipe.cli.terminal import Terminal
from embedpipe.config import pipeline_file
from embedpipe.config.settings import Pipeline
from embedpipe.pipeline.runner import Run
from embedpipe.runtime import Runtime

ROOT = Path(__file__).parent.parent
RESAMPLES = 1000


def run_to_evaluation(pipeline: Pipeline, artifacts: Path) -> Run:
    return Run(pipeline, Runtime(artifacts, reporter=Terminal())).complete("evaluate")


def bootstrap_scores(run: Run, task: str, metric: str) -> np.ndarray:
    """Return the validation score, followed by its bootstrap replicates. All runs use the same resamples."""
    rows = run.data_summary(task).rows.valid
    evaluation = replace(run.evaluation(task), weights=None).take(np.arange(rows))
    rng = np.random.default_rng(0)
    resamples = (evaluation.take(rng.integers(rows, size=rows)) for _ in range(RESAMPLES))
    return np.array([resample.metrics[metric] for resample in (evaluation, *resamples)])


def with_interval(scores: np.ndarray, sign: str = "") -> str:
    """Format the first score, with the 95% interval of the others."""
    low, high = np.percentile(scores[1:], [2.5, 97.5])
    return f"{scores[0]:{sign}.3f} ({low:{sign}.3f} to {high:{sign}.3f})".replace("0.", ".")


def recipe_rows(recipes: list[Recipe], data: Path, artifacts: Path, reduce: bool) -> Iterator[list[str]]:
    """Yield a header, then each pipeline's scores beside the published ones."""
    yield ["Pipeline", "SST: theirs", "ours", "Quora: theirs", "ours", "STS: theirs", "ours", "Cut to"]
    for recipe in recipes:
        settings = [f"data_dir={data}"]
        if reduce:
            settings += recipe.reduced_settings.split()
        pipeline = pipeline_file.load(ROOT / f"pipelines/{recipe.file}.toml", settings)
        run = run_to_evaluation(pipeline, artifacts)
        row = [f"`{Path(recipe.file).name}`"]
        for published, (name, task) in zip(recipe.published_scores.split(), run.tasks.items(), strict=True):
            metric = next(iter(task["metrics"]))
            row += [published, with_interval(bootstrap_scores(run, name, metric))]
        row.append(recipe.reduction if reduce else "")
        yield row


def question_pipeline(question: Question, label: str, data: Path) -> Pipeline:
    """Return the pipeline of one row. It has the tasks that the columns or the settings mention."""
    settings = [*BASE_SETTINGS.split(), *question.settings.split(), *question.changes[label].split()]
    mentioned = " ".join([*question.columns, *settings])
    tasks = {name: task | {"heads": [question.head]} for name, task in TASKS.items() if name in mentioned}
    return pipeline_file.validate({"tasks": tasks}, data, label, settings)


def question_rows(question: Question, data: Path, artifacts: Path) -> Iterator[list[str]]:
    """Yield a header, then each change's scores and their differences from the baseline."""
    header = [""]
    for column in question.columns:
        header += [column.replace("_", " "), "Change"]
    yield header

    baseline = None
    for label, change in question.changes.items():
        run = run_to_evaluation(question_pipeline(question, label, data), artifacts)
        scores = [bootstrap_scores(run, *column.split()) for column in question.columns]
        if baseline is None:
            baseline = scores
        row = [label]
        for new, old in zip(scores, baseline, strict=True):
            row += [f"{new[0]:.3f}".replace("0.", "."), with_interval(new - old, "+") if change else ""]
        yield row


def main() -> None:
    parser = arguments(__doc__)
    parser.add_argument("--artifacts", type=Path, default=ROOT / "artifacts")
    parser.add_argument("--only", nargs="+", choices=[*QUESTIONS, *RECIPES], help="make only these tables")
    parser.add_argument("--uncut", action="store_true", help="run the report's pipelines at their full size")
    options = parser.parse_args()
    page = ROOT / "docs/experiments.md"
    data = options.data.resolve() / "cs224n"
    for name in options.only or [*QUESTIONS, *RECIPES]:
        if name in RECIPES:
            header, *rows = recipe_rows(RECIPES[name], data, options.artifacts, reduce=not options.uncut)
        else:
            header, *rows = question_rows(QUESTIONS[name], data, options.artifacts)
        table = markdown_table(header, rows)
        print(table, flush=True)
        old_table = re.compile(rf"(?<=<!-- {name} -->\n)(\|.*\n)*")
        page.write_text(old_table.sub(table, page.read_text(encoding="utf-8")), encoding="utf-8")


if __name__ == "__main__":
    main()
