"""The end of prepare: a language model paraphrases the training rows of rare classes.

The result has all of prepare's files. The new rows come last, so the other rows keep their indices.
"""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.config.task import Augment
from embedpipe.encoder.hardware import choose_device
from embedpipe.errors import InputError, counted
from embedpipe.evaluation.quoted_rows import QuotedRows
from embedpipe.files import files_under, link_or_copy
from embedpipe.pipeline import results
from embedpipe.pipeline.arrays import Labels
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import TRAIN
from embedpipe.pipeline.stages.prepare import balanced_weights
from embedpipe.pipeline.store import RECORD
from embedpipe.reporting import Code
from embedpipe.tables.table import name_key
from embedpipe.tables.writing import write_spreadsheet_csv
from embedpipe.toolbox.generation import Writer
from embedpipe.toolbox.strategies import Strategy

_STRATEGY = Strategy("top-p", 0.9)
_MAX_TOKENS = 128  # of a prompt, and of a paraphrase


def augment(job: Job, *, task: str, augment: Augment, class_weights: str, seed: int) -> None:
    folder = job.inputs.path(results.WHOLE_RESULT)
    prepared = Inputs({name: folder / name for name in files_under(folder) if name != RECORD})
    if not prepared.load(results.GOAL).target.one_class_per_row:
        raise InputError(f"tasks.{task}.augment is for classes, with one class per row. Remove it.")
    summary = prepared.load(results.SUMMARY)
    labels = prepared.load(TRAIN.labels)
    rows = prepared.load(TRAIN.rows)
    (texts,) = prepared.load(TRAIN.texts)
    is_rare = np.array(summary.train_class_rows)[labels.y] < augment.below
    rare_rows = np.flatnonzero((is_rare & ~labels.is_tuning)[: len(rows)]).tolist()  # not the classes' names
    sources, paraphrases = _paraphrase(job, task, augment, seed, texts, rare_rows)

    source_rows = np.concatenate([np.arange(len(texts)), sources])

    def extended(values: NDArray[Any]) -> NDArray[Any]:
        return values[source_rows]

    y = extended(labels.y)
    weights = extended(labels.weights)
    if class_weights == "balanced":
        is_text = source_rows < len(rows)  # and not the name of a class
        weights[is_text] = balanced_weights(y[is_text], weights[is_text])
    job.save(TRAIN.texts, [texts + paraphrases])
    job.save(TRAIN.labels, Labels(y, extended(labels.is_tuning), weights))
    job.save(TRAIN.extras, {name: extended(block) for name, block in prepared.load(TRAIN.extras).items()})
    if TRAIN.extra_texts in prepared:
        columns = prepared.load(TRAIN.extra_texts)
        job.save(TRAIN.extra_texts, [[column[row] for row in source_rows] for column in columns])
    for folds in results.FOLDS, results.AUDIT_FOLDS:  # in another fold, a paraphrase would leak its source
        job.save(folds, extended(prepared.load(folds)))
    job.save(results.HELD_OUT_ROWS, prepared.load(results.HELD_OUT_ROWS).with_added_rows(len(sources)))
    job.save(results.SUMMARY, replace(summary, rows=replace(summary.rows, model_written=len(sources))))
    _write_list(rows.take(sources), paraphrases, augment.model, job.out / results.PARAPHRASES)
    job.describe(f"{task}: {counted(len(sources), 'model-written row')} added to its rare classes")
    for name in prepared.paths.keys() - files_under(job.out):
        link_or_copy(folder / name, job.out / name)


def _paraphrase(
    job: Job, task: str, settings: Augment, seed: int, texts: list[str], rows: list[int]
) -> tuple[NDArray[np.int64], list[str]]:
    """The source row and the text of each paraphrase. One that repeats any other text is left out."""
    if not rows:
        return np.empty(0, np.int64), []
    writer = Writer(job.inputs.path(results.LANGUAGE_MODEL), settings.model, choose_device(job.runtime))
    prompts = {row: settings.prompt.replace("{text}", texts[row]) for row in rows}
    lengths = writer.lengths(list(prompts.values()))
    short_rows = [row for row, length in zip(rows, lengths, strict=True) if length <= _MAX_TOKENS]
    if len(short_rows) < len(rows):
        job.warn(
            Code.CUT_TEXTS,
            f"{task}: {len(rows) - len(short_rows):,} of {counted(len(rows), 'row')} of rare classes got no "
            f"paraphrase, because their prompts are over {_MAX_TOKENS} tokens.",
        )
    repeated = short_rows * settings.copies
    max_tokens = min(2 * max(lengths), _MAX_TOKENS)
    with job.runtime.reporter.progress(f"Paraphrasing {task}", len(repeated)) as advance:
        generated = writer.write([prompts[row] for row in repeated], _STRATEGY, max_tokens, seed, advance)
    known = {"", *map(name_key, texts)}
    sources = []
    paraphrases = []
    for row, text in zip(repeated, generated, strict=True):
        if name_key(text) not in known:
            known.add(name_key(text))
            sources.append(row)
            paraphrases.append(text.strip())
    return np.array(sources, np.int64), paraphrases


def _write_list(sources: QuotedRows, paraphrases: list[str], model: str, path: Path) -> None:
    columns = {
        "source_row": list(map(str, sources.numbers)),
        "label": sources.labels,
        "text": paraphrases,
        "origin": [f"model-written by {model}"] * len(paraphrases),
    }
    write_spreadsheet_csv(
        pa.table({name: pa.array(cells, pa.string()) for name, cells in columns.items()}), path
    )
