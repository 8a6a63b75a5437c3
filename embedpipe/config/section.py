"""A table of a pipeline file, and the kinds of value in one. TOML has no null, so "" stands for "not set".

The string under a key is its meaning, which `init` and the reference in the docs both show.
"""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from embedpipe.errors import suggest


def as_list(value: Any) -> Any:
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


def as_list_unless_auto(value: Any) -> Any:
    return value if value == "auto" else as_list(value)


def _none_is_off(value: Any) -> Any:
    return None if value == "none" else value


Switchable = BeforeValidator(_none_is_off)
Names = Annotated[list[str], BeforeValidator(as_list)]
OneOrMore = str | Annotated[list[str], Field(min_length=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w-]{0,59}$")]  # it names a folder
Count = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=1)]
Positive = Annotated[float, BeforeValidator(_not_a_switch), Field(gt=0)]
Width = Annotated[Count, Field(le=65_536)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
MaxFeatures = Annotated[Any, PlainValidator(_max_features)]
PairFeature = Literal["concat", "absdiff", "product", "sum", "cosine"]
PairFeatures = Annotated[list[PairFeature], BeforeValidator(as_list), Field(min_length=1)]
PairBlock = Literal[PairFeature, "distances", "lexical"]
Metric = Literal[
    "auto", "accuracy", "balanced_accuracy", "macro_f1", "f1", "roc_auc", "log_loss", "micro_f1",
    "pearson", "spearman", "rmse", "mae",
]  # fmt: skip
Init = Literal["zero", "uniform", "xavier", "kaiming"]
Dynamic = Literal["none", "batch_size", "rows"]
USUAL_PAIR_FEATURES: list[PairFeature] = ["concat", "absdiff", "product", "cosine"]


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
