"""The settings of a whole pipeline and of its encoders."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import Field, SerializerFunctionWrapHandler, model_serializer, model_validator

from embedpipe.config.heads import DEFAULT_HEADS, Features, Heads, Stacking
from embedpipe.config.section import Count, DropsUnset, Name, NoneMeans, Section, Seed, Switchable
from embedpipe.config.task import Task
from embedpipe.config.training import Adapt, Finetune, Tracking
from embedpipe.errors import suggest

FORMAT = 2  # of the pipeline file
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"
MULTILINGUAL_ENCODER = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)


class EncoderSettings(Section):
    """An encoder turns texts into vectors. It is frozen unless it has an `adapt` or `finetune` table."""

    model: Annotated[str, Field(min_length=1)] = DEFAULT_ENCODER
    """The checkpoint, as a Hugging Face Hub name or a folder."""
    revision: str = "main"
    """The checkpoint's branch, tag or commit on the Hub."""
    pooling: Literal["auto", "mean", "cls", "pooler", "max"] = "auto"
    """How token vectors become one vector: `mean`, `cls`, `pooler` or `max`. `auto` is the checkpoint's own
    pooling, or `mean` if it has none."""
    max_length: Annotated[int, Field(ge=4)] | Literal["auto"] = "auto"
    """The maximum number of tokens in a window. `auto` is the checkpoint's own limit. A text that does not
    fit in its windows is truncated, with a warning."""
    windows: Annotated[Count, Field(le=1024)] | Literal["auto"] = "auto"
    """The maximum number of windows that a long text is split into. `auto` allows up to 8 if a fifth of the
    training texts are too long and the encoder is frozen. `encode` and `Embedder` default to 1."""
    prefix: Annotated[str, NoneMeans("")] = "auto"
    """A string to put before every text. `auto` is the checkpoint's own prefix, or `"query: "` for e5."""
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    """The precision of encoding: `fp32`, `bf16`, `fp16` or `int8`. `auto` picks one for this machine."""
    cross: bool = False
    """Whether to encode a pair's two texts together, as a cross-encoder. Fine-tune such an encoder, unless
    it was trained on pairs."""
    adapt: Annotated[Adapt | None, Switchable] = None
    finetune: Annotated[Finetune | None, Switchable] = None

    @property
    def known_prefix(self) -> str:
        """The prefix, with `auto` resolved for e5, whose prefix is stated only in its model card."""
        if self.prefix == "auto" and _E5.fullmatch(PurePath(self.model).name):
            return "query: "
        return self.prefix


class Pipeline(Section):
    """A whole pipeline. In a file, its own keys go above the first table."""

    version: Literal[2] = 2
    """The format of the pipeline. Always write it in a file: a file with no `version` is read as format 1."""
    seed: Seed = 0
    """The random seed for training."""
    split_seed: Seed = 0
    """The random seed for splitting the rows."""
    data_dir: str = "."
    """The folder that the data files' paths start from, relative to the pipeline file."""
    tasks: Annotated[dict[Name, Task], Field(min_length=1), DropsUnset]
    encoders: Annotated[dict[Name, EncoderSettings], Field(min_length=1), DropsUnset] = Field(
        default_factory=lambda: {"main": EncoderSettings()}
    )
    features: Features = Field(default_factory=Features)
    heads: Heads = Field(default_factory=Heads)
    stacking: Annotated[Stacking | None, Switchable, NoneMeans("none")] = Field(default_factory=Stacking)
    tracking: Tracking = Field(default_factory=Tracking)

    def heads_of(self, task: str) -> list[str]:
        """Return the heads that a task selects, or else its default heads, in the order of `Heads`."""
        if not self.tasks[task].label_columns:
            return ["prototypes"]
        selected = set(self.tasks[task].heads)
        if not selected:
            selected = set(DEFAULT_HEADS)
            if not self.trained_on(task):
                selected.remove("finetuned")
            if self.tasks[task].names_classes and self.folds_of(task) != "tuning":
                selected.add("prototypes")
        return [name for name in Heads.model_fields if name in selected]

    def encoders_of(self, task: str) -> list[str]:
        """Return the encoders that a task uses."""
        return list(dict.fromkeys(self.tasks[task].encoders or self.encoders))

    def read_by_heads(self, task: str) -> list[str]:
        """Return the encoders whose vectors are features for the task's fitted heads."""
        allowed = self.features.encoders or self.encoders
        return [name for name in self.encoders_of(task) if name in allowed]

    def readers_of(self, encoder: str) -> list[str]:
        """Return the tasks that use an encoder."""
        return [task for task in self.tasks if encoder in self.encoders_of(task)]

    def learnt_by(self, encoder: str) -> list[str]:
        """Return the tasks of the encoder's last round of fine-tuning."""
        finetune = self.encoders[encoder].finetune
        if finetune is None:
            return []
        if finetune.tasks:
            return list(dict.fromkeys(finetune.tasks))
        earlier_tasks = {task for earlier in finetune.sequence[:-1] for task in earlier.tasks}
        readers = self.readers_of(encoder)
        return [task for task in readers if task not in earlier_tasks] or readers

    def trained_on(self, task: str) -> list[str]:
        """Return the task's encoders whose last round of fine-tuning includes it."""
        return [encoder for encoder in self.encoders_of(task) if task in self.learnt_by(encoder)]

    def has_learnt(self, encoder: str, task: str) -> bool:
        """Return whether any round of the encoder's fine-tuning includes the task."""
        finetune = self.encoders[encoder].finetune
        if finetune is None:
            return False
        return task in self.learnt_by(encoder) or any(task in step.tasks for step in finetune.sequence)

    def folds_of(self, task: str) -> int | str:
        """Return the task's number of folds, "auto", or "tuning" if the tuning set takes their place.

        An encoder that learnt the task's labels has seen every row outside the tuning set, so folds would
        give optimistic predictions.
        """
        if self.stacking is None or any(self.has_learnt(name, task) for name in self.read_by_heads(task)):
            return "tuning"
        return self.stacking.folds

    def with_task(self, name: str, **changes: object) -> Self:
        task = self.tasks[name].model_copy(update=changes)
        return self.model_copy(update={"tasks": self.tasks | {name: task}})

    def with_encoder(self, name: str, encoder: EncoderSettings) -> Self:
        return self.model_copy(update={"encoders": self.encoders | {name: encoder}})

    def on_all_rows(self) -> Self | None:
        """Return the pipeline that trains on the validation rows too, if any task asks for that."""
        tasks = {
            name: task.on_all_rows()
            for name, task in self.tasks.items()
            if task.all_rows is True and (task.valid or task.valid_share)
        }
        return self.model_copy(update={"tasks": self.tasks | tasks}) if tasks else None

    def with_explicit_heads(self) -> Self:
        """Return the same pipeline, with each task's heads listed."""
        tasks = {
            name: task.model_copy(update={"heads": self.heads_of(name)}) for name, task in self.tasks.items()
        }
        return self.model_copy(update={"tasks": tasks})

    def __eq__(self, other: object) -> bool:
        """Compare the settings. A task that lists its default heads equals one that lists none."""
        if not isinstance(other, Pipeline):
            return NotImplemented
        return dict(self.with_explicit_heads()) == dict(other.with_explicit_heads())

    @model_serializer(mode="wrap")
    def _write_stacking_off(self, serialize: SerializerFunctionWrapHandler) -> Any:
        """Write `stacking = "none"` out, because a document without that key has stacking on."""
        document = serialize(self)
        if self.stacking is None:
            document["stacking"] = "none"
        return document

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        for encoder in self.encoders:
            self._check_encoder(encoder)
        _check_names("features.encoders", self.features.encoders, list(self.encoders))
        for task in self.tasks:
            self._check_task(task)
        return self

    def _check_encoder(self, name: str) -> None:
        encoder = self.encoders[name]
        tasks = list(self.tasks)
        key = f"encoders.{name}.finetune"
        finetune = encoder.finetune
        while finetune:
            _check_names(f"{key}.tasks", finetune.tasks, tasks)
            _check_names(f"{key}.loss_weights", list(finetune.loss_weights), tasks)
            if not finetune.tasks and finetune is not encoder.finetune:
                raise ValueError(f"{key}.tasks is missing. Name the tasks to learn first")
            finetune = finetune.first
            key += ".first"
        if encoder.adapt:
            _check_names(f"encoders.{name}.adapt.tasks", encoder.adapt.tasks, tasks)

    def _check_task(self, name: str) -> None:
        task = self.tasks[name]
        _check_names(f"tasks.{name}.encoders", task.encoders, list(self.encoders))
        _check_names(f"tasks.{name}.heads", task.heads, list(Heads.model_fields))
        if task.metric != "auto" and self.stacking is None:
            raise ValueError(
                f"tasks.{name}.metric is tuned on out-of-fold predictions, but stacking is off. "
                'Add a [stacking] table, in place of any stacking = "none"'
            )
        if not task.label_columns and task.heads not in ([], ["prototypes"]):
            raise ValueError(f"the task {name!r} has no label, so its only head can be prototypes")
        if task.label_columns and "prototypes" in task.heads and (task.pair or len(set(task.heads)) == 1):
            raise ValueError(f"tasks.{name}.heads: prototypes is for single texts, beside another head")
        if not task.label_columns and any(name in self.learnt_by(encoder) for encoder in self.encoders):
            raise ValueError(f"fine-tuning needs labelled rows, and the task {name!r} has no label. Give one")
        if not self.read_by_heads(name):
            raise ValueError(f"features.encoders has none of the encoders of the task {name!r}. Add one")
        if self.heads_of(name) == ["finetuned"] and not self.trained_on(name):
            raise ValueError(
                f"the only head of {name!r} is finetuned, but none of its encoders is fine-tuned on it. "
                f"Add the task to finetune.tasks, or add another head to tasks.{name}.heads"
            )


def _check_names(key: str, names: list[str], known: list[str]) -> None:
    for name in names:
        if name not in known:
            raise ValueError(f"{key} names {name!r}, which is not defined. {suggest(name, known)}")
