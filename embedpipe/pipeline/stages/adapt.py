"""Adapt: continue an encoder's pretraining on unlabelled text."""

from collections.abc import Iterator, Sequence
from itertools import chain, compress
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.training import Adapt
from embedpipe.encoder.checkpoint import Text
from embedpipe.encoder.vocabulary import words_worth_adding
from embedpipe.errors import InputError, counted, listing
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import ENCODER, TRAIN, UNLABELLED_FILE, VALID
from embedpipe.pipeline.sources import TextOptions
from embedpipe.pipeline.torchrun import distributed_step
from embedpipe.pipeline.training import begin, load_backbone, train
from embedpipe.reporting import Reporter
from embedpipe.tables.documents import TextColumns, read_sides
from embedpipe.tables.reading import open_table
from embedpipe.tables.table import ReadOptions
from embedpipe.training.backbone import Backbone
from embedpipe.training.objective import Examples, Objective
from embedpipe.training.readers import TextReader
from embedpipe.training.supervised import CrossEntropy, HeadShape
from embedpipe.training.unlabelled import MaskedTokens, sentence_pairs

_TUNING_SHARE = 0.05
_MAX_TUNING_ROWS = 2000


@distributed_step
def adapt(job: Job, *, encoder: TextOptions, adapt: Adapt, measured_tasks: list[str], seed: int) -> None:
    """The held-out texts of `measured_tasks` are left out, even if a file or another task has them too."""
    device = begin(job, seed)
    held_out = {""}
    for task in measured_tasks:
        held_out.update(_held_out_texts(job.inputs.within(task)))
    texts = [text for text in dict.fromkeys(_texts(job, adapt)) if text not in held_out]
    if not texts:
        raise InputError(
            f"encoders.{job.name}.adapt has no text to learn from, besides the tuning and validation texts. "
            "Check its file, text and tasks."
        )
    backbone, settings = load_backbone(job, encoder, adapt, device)
    if settings.new_words:
        _add_words(job, backbone, texts, settings.new_words)

    def split(inputs: Sequence[Text], y: NDArray[np.float64]) -> tuple[Examples, Examples]:
        tuning_rows = min(int(_TUNING_SHARE * len(inputs)), _MAX_TUNING_ROWS)
        is_tuning = np.random.default_rng(seed).permutation(len(inputs)) < tuning_rows
        return Examples([backbone.tokenize(inputs)], y, np.ones(len(inputs))).split(is_tuning)

    objectives: list[Objective] = [
        MaskedTokens(split(texts, np.zeros(len(texts))), backbone, settings.mask_share)
    ]
    if settings.next_sentence:
        reader = TextReader(["joint"], backbone.width, backbone.checkpoint.normalizes)
        pairs = split(*sentence_pairs(texts, seed))
        objectives.append(CrossEntropy("next_sentence", pairs, reader, HeadShape(), classes=2))
    train(job, "adapt", settings, seed, backbone, objectives, device)
    backbone.save(job.out / ENCODER)


def _add_words(job: Job, backbone: Backbone, texts: list[str], count: int) -> None:
    words = words_worth_adding(texts, backbone.tokenizer, count)
    backbone.add_words(words)
    message = f"{job.name}: {counted(len(words), 'word')} added to the vocabulary"
    if words:
        message += f", such as {listing(word.word for word in words[:5])}"
    job.describe(message)


def _held_out_texts(inputs: Inputs) -> Iterator[str]:
    is_tuning = inputs.load(TRAIN.labels).is_tuning
    for side in inputs.load(TRAIN.texts):
        yield from compress(side, is_tuning)
    yield from chain(*inputs.load(VALID.texts))


def _texts(job: Job, settings: Adapt) -> Iterator[str]:
    for task in settings.tasks:
        yield from chain(*job.inputs.load(TRAIN.texts.within(task)))
    if settings.file:
        yield from file_texts(job.inputs.path(UNLABELLED_FILE), settings, job.findings)


def file_texts(path: Path, settings: Adapt, reporter: Reporter) -> Iterator[str]:
    table = open_table(path, settings.file, ReadOptions.of(settings), settings.text, reporter)
    columns = TextColumns(settings.text, is_pair=False).locate(table)
    for chunk in table.chunks():
        yield from read_sides(chunk, columns)[0]
