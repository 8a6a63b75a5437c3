"""A pipeline and its encoders."""

import re
from pathlib import PurePath
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from embedpipe.config.heads import Features, Heads, Stacking
from embedpipe.config.section import (
    Count,
    Name,
    Section,
    Seed,
    Switchable,
)
from embedpipe.config.task import Task
from embedpipe.config.training import Adapt, Finetune, Tracking
from embedpipe.errors import suggest

FORMAT = 1
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)


class EncoderSettings(Section):
    """It stays frozen unless it has a table `adapt` or `finetune`."""

    model: Annotated[str, Field(min_length=1)] = DEFAULT_ENCODER
    """a Hugging Face Hub name or a folder"""
    revision: str = "main"
    """a branch, tag or commit on the Hub"""
    pooling: Literal["auto", "mean", "cls", "pooler", "max"] = "auto"
    """auto (the checkpoint's own, else mean), mean, cls, pooler or max"""
    max_length: Annotated[int, Field(ge=4)] | Literal["auto"] = "auto"
    """in tokens; a longer text is cut, with a warning"""
    windows: Annotated[Count, Field(le=1024)] | Literal["auto"] = 1
    """read a long text in up to this many pieces; auto looks at the training texts"""
    prefix: str = "auto"
    """put before every text; auto is the checkpoint's own, and "query: " for e5"""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """auto, fp32, bf16, fp16 or int8"""
    cross: bool = False
    """read a pair's two texts together; fine-tune it, unless it was trained on pairs"""
    adapt: Annotated[Adapt | None, Switchable] = None
    finetune: Annotated[Finetune | None, Switchable] = None

    @property
    def known_prefix(self) -> str:
        """e5 was trained with a prefix, and only its model card says so."""
        return (
            "query: " if self.prefix == "auto" and _E5.fullmatch(PurePath(self.model).name) else self.prefix
        )


class Pipeline(Section):
    version: Literal[1] = 1
    """of this file's format"""
    seed: Seed = 0
    """for training"""
    split_seed: Seed = 0
    """moves the splits"""
    data_dir: str = "."
    """where the tasks' files are, relative to this file"""
    tasks: Annotated[dict[Name, Task], Field(min_length=1)]
    encoders: dict[Name, EncoderSettings] = Field(default={"main": {}}, validate_default=True, min_length=1)  # type: ignore
    features: Features = Field(default_factory=Features)
    heads: Heads = Field(default_factory=Heads)
    stacking: Annotated[Stacking | None, Switchable] = None
    tracking: Tracking = Field(default_factory=Tracking)

    @model_validator(mode="after")
    def _names_exist(self) -> Self:
        for name, encoder in self.encoders.items():
            key = f"encoders.{name}.finetune"
            for training in encoder.finetune.sequence[::-1] if encoder.finetune else ():
                _check_names(f"{key}.tasks", training.tasks, list(self.tasks))
                _check_names(f"{key}.loss_weights", list(training.loss_weights), list(self.tasks))
                if not training.tasks and training is not encoder.finetune:
                    raise ValueError(f"{key}.tasks is missing. Name the tasks to learn first")
                key += ".first"
            if encoder.adapt:
                _check_names(f"encoders.{name}.adapt.tasks", encoder.adapt.tasks, list(self.tasks))
        _check_names("features.encoders", self.features.encoders, list(self.encoders))
        for name, task in self.tasks.items():
            if task.metric != "auto" and not self.stacking:
                raise ValueError(
                    f"tasks.{name}.metric is tuned on held-out predictions. Add a [stacking] table"
                )
            if not self.read_by_heads(name):
                raise ValueError(f"features.encoders has no encoder of the task {name!r}. Add one")
            _check_names(f"tasks.{name}.encoders", task.encoders, list(self.encoders))
            _check_names(f"tasks.{name}.heads", task.heads, list(self.heads.model_dump(exclude_none=True)))
            if self.heads_of(name) == ["finetuned"] and not self.trained_on(name):
                raise ValueError(
                    f"the only head of {name!r} is finetuned, but none of its encoders is fine-tuned on it. "
                    "Add it to finetune.tasks, or name another head"
                )
        return self

    def heads_of(self, task: str) -> list[str]:
        wanted = self.tasks[task].heads
        return [name for name, head in self.heads if head and (not wanted or name in wanted)]

    def learnt_by(self, encoder: str) -> list[str]:
        """The tasks of the encoder's last round of fine-tuning."""
        if not (finetune := self.encoders[encoder].finetune):
            return []
        earlier = {task for training in finetune.sequence[:-1] for task in training.tasks}
        readers = self.readers_of(encoder)
        return list(
            dict.fromkeys(finetune.tasks or [task for task in readers if task not in earlier] or readers)
        )

    def trained_on(self, task: str) -> list[str]:
        return [encoder for encoder in self.encoders_of(task) if task in self.learnt_by(encoder)]

    def encoders_of(self, task: str) -> list[str]:
        return list(dict.fromkeys(self.tasks[task].encoders or self.encoders))

    def read_by_heads(self, task: str) -> list[str]:
        """The encoders whose vectors the fitted heads read."""
        return [name for name in self.encoders_of(task) if name in (self.features.encoders or self.encoders)]

    def folds_of(self, task: str) -> int | str:
        """An encoder that learnt a task's labels has seen every row but the tuning rows."""
        is_seen = any(self.has_learnt(name, task) for name in self.read_by_heads(task))
        return self.stacking.folds if self.stacking and not is_seen else "tuning"

    def has_learnt(self, encoder: str, task: str) -> bool:
        """In any round of fine-tuning."""
        rounds = finetune.sequence if (finetune := self.encoders[encoder].finetune) else []
        return task in self.learnt_by(encoder) or any(task in each.tasks for each in rounds)

    def readers_of(self, encoder: str) -> list[str]:
        return [task for task in self.tasks if encoder in self.encoders_of(task)]


def _check_names(key: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{key} names {name!r}, which is not defined. {suggest(name, known)}")
