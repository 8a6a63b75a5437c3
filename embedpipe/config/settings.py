"""The keys of a pipeline file, with their defaults. TOML has no null, so "" stands for "not set"."""

import re
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from embedpipe.errors import suggest

FORMAT = 1
DEFAULT_ENCODER = "sentence-transformers/all-MiniLM-L6-v2"


def _as_list(value: Any) -> Any:
    return value if isinstance(value, list | tuple) else [value]


def _max_features(value: Any) -> Any:
    is_count = type(value) is int and value >= 1
    is_fraction = type(value) is float and 0 < value <= 1
    if not (is_count or is_fraction or value in ("sqrt", "log2", "all")):
        raise ValueError('expected "sqrt", "log2", "all", a count from 1, or a fraction up to 1.0')
    return value


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _as_list_unless_auto(value: Any) -> Any:
    return value if value == "auto" else _as_list(value)


def _none_is_off(value: Any) -> Any:
    return None if value == "none" else value


Switchable = BeforeValidator(_none_is_off)
Names = Annotated[list[str], BeforeValidator(_as_list)]
Name = Annotated[str, Field(pattern=r"^\w[\w-]{0,59}$")]  # it names a folder
Count = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_not_a_switch), Field(gt=0)]
Width = Annotated[Count, Field(le=65_536)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
MaxFeatures = Annotated[Any, PlainValidator(_max_features)]
PairFeature = Literal["concat", "absdiff", "product", "sum", "cosine"]
PairFeatures = Annotated[list[PairFeature], BeforeValidator(_as_list), Field(min_length=1)]
PairBlock = Literal[PairFeature, "distances", "lexical"]
Metric = Literal[
    "auto", "accuracy", "balanced_accuracy", "macro_f1", "f1", "roc_auc", "log_loss", "micro_f1",
    "pearson", "spearman", "rmse", "mae",
]  # fmt: skip
Init = Literal["zero", "uniform", "xavier", "kaiming"]
Dynamic = Literal["none", "batch_size", "rows"]
_PAIR_FEATURES: list[PairFeature] = ["concat", "absdiff", "product", "cosine"]
_E5 = re.compile(r"(multilingual-)?e5-(small|base|large)(-v2|-unsupervised)?", re.IGNORECASE)


class Section(BaseModel):
    model_config = ConfigDict(frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, defer_build=True)

    @model_validator(mode="before")
    @classmethod
    def _known_keys(cls, given: Any) -> Any:
        for key in given if isinstance(given, dict) else ():
            if key not in cls.model_fields:
                is_top_key = key in ("version", "seed", "split_seed", "data_dir")
                hint = "Move it above the first table." if is_top_key else suggest(key, cls.model_fields)
                raise ValueError(f"unknown key {key!r}. {hint}")
        return given


class Reading(Section):
    no_header: bool = False
    encoding: str = "utf-8"
    separator: str = "auto"
    quote: str = "auto"
    sheet: str = ""


class Augment(Section):
    model: Annotated[str, Field(min_length=1)] = "google/flan-t5-base"
    revision: str = "main"
    below: Count = 20
    copies: Annotated[Count, Field(le=100)] = 2
    prompt: str = "Rewrite this in different words, and keep its meaning.\nText: {text}\nRewritten:"

    @model_validator(mode="after")
    def _has_place_for_text(self) -> Self:
        if "{text}" not in self.prompt:
            raise ValueError("prompt has no {text}. Put that where the row's text goes")
        return self


class Task(Reading):
    train: str
    valid: str = ""
    corrections: str = ""
    text: Names = []
    pair: Names = []
    label: str
    extra: Names = []
    weight: str = ""
    kind: Literal["auto", "classify", "regress", "multilabel"] = "auto"
    metric: Metric = "auto"
    encoders: Names = []
    heads: Names = []
    class_weights: Literal["none", "balanced"] = "none"
    calibrate: bool = True
    max_rows: Count | Literal["all"] = "all"
    max_valid_rows: Count | Literal["all"] = "all"
    where: dict[str, Names] = {}
    relabel: dict[str, str] = {}
    group: str = ""
    time: str = ""
    valid_share: Share = 0.2
    tuning_share: Share = 0.1
    augment: Annotated[Augment | None, Switchable] = None

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.text) == bool(self.pair):
            raise ValueError("give either text (one column or several) or pair (two columns)")
        if self.pair and len(self.pair) != 2:
            raise ValueError(f"pair takes two columns, not {len(self.pair)}")
        if self.kind == "multilabel" and self.class_weights != "none":
            raise ValueError('class_weights needs one class a row. Set metric = "macro_f1" instead')
        if self.augment and (self.pair or self.kind in ("regress", "multilabel")):
            raise ValueError("augment is for classes of single texts. Remove it")
        if self.group and self.time:
            raise ValueError("group and time are two ways to split. Give one of them")
        return self


class Loop(Section):
    """The keys of the one training loop."""

    epochs: Count = 3
    batch_size: Count = 32
    accumulation: Count = 1
    learning_rate: Positive | Literal["auto"] = "auto"
    warmup: Share = 0.1
    rate_decay: Literal["linear", "none"] = "linear"
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    clip_norm: Positive | Literal["none"] = 1.0


class EncoderLoop(Loop):
    tasks: Names = []
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"


class Adapt(Reading, EncoderLoop):
    file: str = ""
    text: Names = []
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    next_sentence: bool = False
    new_words: Annotated[int, Field(ge=0, le=100_000)] = 0

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.file) != bool(self.text):
            raise ValueError("give both file and text (its column), or neither")
        return self


class Finetune(EncoderLoop):
    sampling: Literal["proportional", "equal", "annealed"] = "proportional"
    dynamic: Dynamic = "none"
    loss_weights: dict[str, Positive] = {}
    hidden: Width | Literal["none"] = "none"
    dropout: Share = 0.3
    init: Init = "zero"
    pair: PairFeatures = _PAIR_FEATURES
    pair_loss: Literal["head", "cosine_ranking"] = "head"
    contrastive: bool | Literal["auto"] = False
    first: Annotated["Finetune | None", Switchable] = None

    @property
    def sequence(self) -> "list[Finetune]":
        """The rounds of fine-tuning, in the order in which they run."""
        return [*(self.first.sequence if self.first else ()), self]


class Encoder(Section):
    model: Annotated[str, Field(min_length=1)] = DEFAULT_ENCODER
    revision: str = "main"
    pooling: Literal["auto", "mean", "cls", "pooler", "max"] = "auto"
    max_length: Annotated[int, Field(ge=4)] | Literal["auto"] = "auto"
    windows: Annotated[Count, Field(le=1024)] | Literal["auto"] = 1
    prefix: str = "auto"
    precision: Literal["auto", "fp32", "bf16", "fp16", "int8"] = "auto"
    cross: bool = False
    adapt: Annotated[Adapt | None, Switchable] = None
    finetune: Annotated[Finetune | None, Switchable] = None

    @property
    def known_prefix(self) -> str:
        """e5 was trained with a prefix, and only its model card says so."""
        return (
            "query: " if self.prefix == "auto" and _E5.fullmatch(PurePath(self.model).name) else self.prefix
        )


class Features(Section):
    text: Annotated[list[Literal["vector", "lexical"]], BeforeValidator(_as_list)] = ["vector"]
    pair: Annotated[
        Annotated[list[PairBlock], Field(min_length=1)] | Literal["auto"],
        BeforeValidator(_as_list_unless_auto),
    ] = [*_PAIR_FEATURES]
    encoders: Names = []

    @model_validator(mode="after")
    def _has_vector(self) -> Self:
        if "vector" not in self.text:
            raise ValueError('text needs "vector", as only a linear head reads the lexical blocks of a text')
        return self


class Stacking(Section):
    folds: Annotated[int, Field(ge=2, le=20)] | Literal["auto"] = "auto"
    trees_read: Literal["predictions", "vectors"] = "predictions"


class Forest(Section):
    trees: Count = 200
    max_depth: Count | Literal["none"] = "none"
    max_features: MaxFeatures = "sqrt"
    min_leaf: Count | Literal["auto"] = "auto"
    max_rows: Count | Literal["all"] = "all"
    max_classes: Count | Literal["all"] = "all"


class Boosting(Section):
    trees: Count = 500
    max_depth: Count | Literal["none"] = "none"
    max_features: MaxFeatures = 0.25
    min_leaf: Count | Literal["auto"] = "auto"
    leaves: Annotated[int, Field(ge=2, le=4096)] = 15
    learning_rate: Positive = 0.08
    subsample: Annotated[float, Field(gt=0, le=1)] = 0.7
    max_classes: Count | Literal["all"] = 20


class Linear(Section):
    penalty: Positive | Literal["auto"] = "auto"


class Mlp(Loop):
    epochs: Count = 10
    batch_size: Count = 64
    learning_rate: Positive = 1e-3
    dynamic: Dynamic = "none"
    hidden: Width = 384
    dropout: Share = 0.3
    init: Init = "uniform"
    standardize: bool = True


class Finetuned(Section):
    """The head that was trained with the encoder. Its keys are those of fine-tuning."""


class Tracking(Section):
    mlflow: str = ""  # an experiment
    wandb: str = ""  # a project


class Heads(Section):
    # The slowest comes first, so that it starts first.
    boosting: Boosting | None = None
    forest: Forest | None = None
    linear: Linear | None = None
    mlp: Mlp | None = None
    finetuned: Finetuned | None = None


class Pipeline(Section):
    version: Literal[1] = 1
    seed: Seed = 0
    split_seed: Seed = 0
    data_dir: str = "."
    tasks: Annotated[dict[Name, Task], Field(min_length=1)]
    encoders: dict[Name, Encoder] = Field(default={"main": {}}, validate_default=True, min_length=1)  # type: ignore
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
