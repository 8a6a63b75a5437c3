"""The stages as a graph of cached nodes, and its runner."""

from enum import StrEnum


class Stage(StrEnum):
    """In their order. It is here so that `--help` can list them and import nothing else."""

    PREPARE = "prepare"
    ADAPT = "adapt"
    FINETUNE = "finetune"
    EMBED = "embed"
    FIT = "fit"
    EVALUATE = "evaluate"
    EXPORT = "export"
