"""Scoring a file with a saved model."""

from dataclasses import replace
from itertools import compress
from pathlib import Path

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.errors import InputError, listing, suggest
from embedpipe.model.manifest import Manifest, StoredTask, read_manifest
from embedpipe.model.predictor import Predictor
from embedpipe.runtime import Runtime
from embedpipe.scoring.files import Target, open_source
from embedpipe.scoring.stream import Streamed, Work, stream
from embedpipe.tables.documents import TextColumns, read_cells
from embedpipe.tables.table import ReadOptions


def score_file(
    model: Path,
    task_name: str | None,
    file: Path,
    options: ReadOptions,
    texts: TextColumns | None,
    target: Target,
    top_k: int | None,
    runtime: Runtime,
) -> Streamed:
    manifest = read_manifest(model)
    task_name = _choose_task(manifest, task_name, model)
    task = manifest.tasks[task_name]
    trained = TextColumns(task.columns.names, task.columns.is_pair)
    if texts and texts.is_pair != trained.is_pair:
        wanted = "pairs: name two columns with --pair" if trained.is_pair else "single texts: use --text"
        raise InputError(f"The task {task_name!r} of {model} reads {wanted}.")
    if top_k and not task.classes:
        raise InputError(
            f"The task {task_name!r} of {model} predicts a number, so it has no --top-k. Leave it out."
        )
    if task.columns.no_header and not texts:  # the model knows its columns only by position
        options = replace(options, no_header=True)
    with open_source(file, options, texts or trained, target, runtime.reporter) as source:
        extras = [source.table.find(column.name) for column in task.extras]
        predictor = Predictor(model, manifest, task_name, runtime)
        embedders = list(predictor.embedders.values())
        work = Work(
            label="Scoring",
            identity=[manifest.model_dump(), task_name, [embedder.spec.precision for embedder in embedders]],
            embedders=embedders,
            prepare=lambda sides, chunk: predictor.prepare(sides, read_cells(chunk, extras)),
            finish=predictor.finish,
            fields=[
                pa.field(name, column.type)
                for name, column in _columns(task, top_k, _no_outputs(task)).items()
            ],
            columns=lambda outputs: list(_columns(task, top_k, outputs).values()),
            empty_rows_get="an empty prediction",
            warn=lambda: predictor.extras.warn(source.table.name, runtime.reporter),
        )
        return stream(source, target, work, runtime.reporter)


def _choose_task(manifest: Manifest, name: str | None, model: Path) -> str:
    if name is None and len(manifest.tasks) > 1:
        raise InputError(
            f"{model} has several tasks. Choose from {listing(manifest.tasks, most=20)} with --task."
        )
    if name is not None and name not in manifest.tasks:
        raise InputError(f"{model} has no task {name!r}. {suggest(name, manifest.tasks)}")
    return name or next(iter(manifest.tasks))


def _no_outputs(task: StoredTask) -> NDArray[np.float64]:
    return np.empty((0, len(task.classes) or 1))


def _columns(task: StoredTask, top_k: int | None, outputs: NDArray[np.float64]) -> dict[str, pa.Array]:
    has_no_text = np.isnan(outputs[:, 0])

    def numbers(values: NDArray[np.float64]) -> pa.Array:
        return pa.array(values, pa.float64(), mask=has_no_text)

    if not task.classes:
        return {"prediction": numbers(outputs[:, 0])}
    merits = task.decision.merits(outputs)
    ranked = (
        np.argsort(-merits, axis=1, kind="stable")[:, :top_k] if top_k else merits.argmax(axis=1)[:, None]
    )
    chances, classes = np.take_along_axis(outputs, ranked, axis=1), pa.array(task.classes, pa.string())
    labels = [classes.take(pa.array(choices, mask=has_no_text)) for choices in ranked.T]
    columns = {"prediction": labels[0], "confidence": numbers(chances[:, 0])}
    if task.kind == "multilabel":
        chosen = task.decision.decide(outputs)
        joined = ["|".join(compress(task.classes, flags)) for flags in chosen]
        least_sure = np.where(chosen, outputs, 1 - outputs).min(axis=1)
        columns = {
            "prediction": pa.array(joined, pa.string(), mask=has_no_text),
            "confidence": numbers(least_sure),
        }
    if not top_k:
        return columns | {
            f"proba_{label}": numbers(outputs[:, place]) for place, label in enumerate(task.classes)
        }
    for rank, label in enumerate(labels):
        columns |= {f"top_{rank + 1}": label, f"top_{rank + 1}_proba": numbers(chances[:, rank])}
    return columns
