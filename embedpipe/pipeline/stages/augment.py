"""The end of prepare: a language model paraphrases the fit rows of rare classes.

It hands on all of prepare's files. The new rows come after the others, which keep their places.
"""

from itertools import compress
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from embedpipe.config.task import Augment
from embedpipe.encoder.hardware import choose_device
from embedpipe.errors import InputError, counted
from embedpipe.files import files_under, link_or_copy, read_json, write_json
from embedpipe.pipeline.jobs import DESCRIPTION, Job
from embedpipe.pipeline.rows import Labels, ShownRows, load_sources, save_blocks, save_texts
from embedpipe.pipeline.store import RECORD
from embedpipe.pipeline.targets import balanced_weights
from embedpipe.reporting import Code
from embedpipe.tables.table import name_key
from embedpipe.tables.writing import write_for_people
from embedpipe.toolbox.generation import Writer
from embedpipe.toolbox.strategies import Strategy

_STRATEGY, _MOST_TOKENS = Strategy("top-p", 0.9), 128


def build(job: Job) -> None:
    prepared, settings = job.inputs["prepared"], Augment.model_validate(job.settings["augment"])
    summary, labels = read_json(prepared / "summary.json"), Labels.load(prepared / "train-labels.safetensors")
    rows = ShownRows.load(prepared / "train-rows.parquet")
    if summary["kind"] != "classify":
        raise InputError(f"tasks.{job.settings['task']}.augment is for classes, one to a row. Remove it.")
    is_rare = np.array(summary["class_rows"]["train"])[labels.targets.astype(np.int64)] < settings.below
    written = _paraphrases(job, settings, rows.sides[0], np.flatnonzero(is_rare & ~labels.is_tuning).tolist())
    sources = np.array([row for row, _ in written], np.int64)

    def extended(values: NDArray[Any]) -> NDArray[Any]:
        return np.concatenate([values, values[sources]])

    save_texts([[*rows.sides[0], *(text for _, text in written)]], job.out / "train-texts.parquet")
    targets, weights = extended(labels.targets), extended(labels.weights)
    if job.settings["class_weights"] == "balanced":
        weights = balanced_weights(targets, weights)
    Labels(targets, extended(labels.is_tuning), weights).save(job.out / "train-labels.safetensors")
    extras = load_sources({"blocks/extra": prepared / "train-blocks.safetensors"})
    save_blocks(
        {name: extended(block) for name, block in extras.items()}, job.out / "train-blocks.safetensors"
    )
    for folds in "folds.npy", "audit-folds.npy":  # in another fold, a paraphrase would give its source away
        np.save(job.out / folds, extended(np.load(prepared / folds)))
    np.save(job.out / "judged.npy", np.pad(np.load(prepared / "judged.npy"), (0, len(written))))
    summary["rows"]["model_written"] = len(written)
    write_json(job.out / "summary.json", summary)
    listed = {
        "source_row": [str(rows.numbers[row]) for row in sources],
        "label": [rows.labels[row] for row in sources],
        "text": [text for _, text in written],
        "origin": [f"model-written by {job.settings['writer']}"] * len(written),
    }
    write_for_people(
        pa.table({name: pa.array(cells, pa.string()) for name, cells in listed.items()}),
        job.out / "model-written.csv",
    )
    for name in set(files_under(prepared)) - {*files_under(job.out), RECORD, DESCRIPTION}:
        link_or_copy(prepared / name, job.out / name)
    job.describe(
        f"{job.settings['task']}: {counted(len(written), 'model-written row')} added to its rare classes"
    )


def _paraphrases(job: Job, settings: Augment, texts: list[str], rows: list[int]) -> list[tuple[int, str]]:
    """Each source row and new text. One that repeats any other text is left out."""
    if not rows:
        return []
    device, task = choose_device(job.runtime), job.settings["task"]
    writer = Writer(job.inputs["model"], job.settings["writer"], device)
    prompts = [settings.prompt.replace("{text}", texts[row]) for row in rows]
    lengths = writer.lengths(prompts)
    short = list(compress(zip(rows, prompts, strict=True), (length <= _MOST_TOKENS for length in lengths)))
    if len(short) < len(rows):
        job.warn(
            Code.CUT_TEXTS,
            f"{task}: {len(rows) - len(short):,} of {counted(len(rows), 'row')} of rare classes got no "
            f"paraphrase, as their prompts are over {_MOST_TOKENS} tokens.",
        )
    asked = short * settings.copies
    with job.runtime.reporter.progress(f"Paraphrasing {task}", len(asked)) as advance:
        most = min(2 * max(lengths), _MOST_TOKENS)
        answers = writer.write(
            [prompt for _, prompt in asked], _STRATEGY, most, job.settings["seed"], advance
        )
    known, written = {"", *map(name_key, texts)}, []
    for (row, _), answer in zip(asked, answers, strict=True):
        if name_key(answer) not in known:
            known.add(name_key(answer))
            written.append((row, answer.strip()))
    return written
