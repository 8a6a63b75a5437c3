"""The start of fit: a task's vocabularies, and the lexical blocks of its training rows."""

from embedpipe.features.lexicon import Lexicon
from embedpipe.files import read_json
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.rows import load_texts, save_blocks


def build(job: Job) -> None:
    sides = load_texts(job.inputs["texts"])
    lexicon = Lexicon.fit(sides, read_json(job.inputs["target"])["classes"])
    lexicon.save(job.out / "lexicon.safetensors")
    save_blocks(lexicon.blocks(sides), job.out / "train-blocks.safetensors")
