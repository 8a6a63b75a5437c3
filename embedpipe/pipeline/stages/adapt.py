"""Adapt: go on with an encoder's pretraining, on unlabelled text."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.training import Adapt
from embedpipe.encoder.checkpoint import Text
from embedpipe.encoder.vocabulary import words_worth_adding
from embedpipe.errors import InputError, counted, listing
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import Labels, load_texts
from embedpipe.pipeline.torchrun import shared
from embedpipe.pipeline.training import begin, load_backbone, train
from embedpipe.reporting import Reporter
from embedpipe.tables.documents import TextColumns, read_sides
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.readers import TextReader
from embedpipe.training.supervised import Classification, HeadShape
from embedpipe.training.unlabelled import MaskedTokens, sentence_pairs

_TUNING_SHARE, _MOST_TUNING_ROWS = 0.05, 2000


@shared
def build(job: Job) -> None:
    settings, seed, device = Adapt.model_validate(job.settings["adapt"]), job.settings["seed"], begin(job)
    held_out = {"", *_held_out(job)}
    texts = [text for text in dict.fromkeys(_texts(job, settings)) if text not in held_out]
    if not texts:
        raise InputError(
            f"encoders.{job.name}.adapt has no text to learn, besides tuning and valid texts. "
            "Check its file, text and tasks."
        )
    backbone, settings = load_backbone(job, settings, device)

    if settings.new_words:
        backbone.add_words(words := words_worth_adding(texts, backbone.tokenizer, settings.new_words))
        examples = f", such as {listing(word.word for word in words[:5])}" * bool(words)
        job.describe(f"{job.name}: {counted(len(words), 'word')} added to the vocabulary{examples}")

    def rows(inputs: Sequence[Text], targets: NDArray[np.float64]) -> tuple[Examples, Examples]:
        tuning_rows = min(int(_TUNING_SHARE * len(inputs)), _MOST_TUNING_ROWS)
        is_tuning = np.random.default_rng(seed).permutation(len(inputs)) < tuning_rows
        return Examples([backbone.tokenize(inputs)], targets, np.ones(len(inputs))).split(is_tuning)

    tasks: list[Objective] = [MaskedTokens(rows(texts, np.zeros(len(texts))), backbone, settings.mask_share)]
    if settings.next_sentence:
        reader = TextReader(["joint"], backbone.width, backbone.checkpoint.normalizes)
        tasks.append(
            Classification("next_sentence", rows(*sentence_pairs(texts, seed)), reader, HeadShape(), 2)
        )
    train(job, "adapt", settings, backbone, tasks, device)
    backbone.save(job.out / "encoder")


def _held_out(job: Job) -> Iterator[str]:
    """Tuning and valid texts, which a file or another task could bring back in."""
    for files in map(job.inputs_under, job.settings["measured"]):
        is_tuning = Labels.load(files["train-labels.safetensors"]).is_tuning
        for side in load_texts(files["train-texts.parquet"]):
            yield from compress(side, is_tuning)
        yield from chain(*load_texts(files["valid-texts.parquet"]))


def _texts(job: Job, settings: Adapt) -> Iterator[str]:
    for task in settings.tasks:
        yield from chain(*load_texts(job.inputs[f"{task}/train-texts.parquet"]))
    if settings.file:
        yield from file_texts(job.inputs["file"], settings, job.findings)


def file_texts(path: Path, settings: Adapt, reporter: Reporter) -> Iterator[str]:
    options = ReadOptions.of(settings)
    table = open_table(path, settings.file, options, settings.text, reporter)
    columns = TextColumns(settings.text, is_pair=False).locate(table)
    for chunk in table.chunks():
        yield from read_sides(chunk, columns)[0]
