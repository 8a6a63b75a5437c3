"""The base class of a pipeline file's tables, and the types of their values.

The string under a key is its description, which `init` and the reference in the docs both show.
TOML has no null, so an empty string or list stands for "not set".
"""

import inspect
from dataclasses import dataclass
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from embedpipe.errors import suggest

_TOP_LEVEL_KEYS = ("version", "seed", "split_seed", "data_dir")


@dataclass(frozen=True)
class NoneMeans:
    """Marks a key that Python's None turns off, by setting it to `value`. Other keys get their default."""

    value: str


def as_list(value: Any) -> Any:
    """Wrap a single value in a list."""
    return value if isinstance(value, list | tuple) else [value]


def as_list_unless_auto(value: Any) -> Any:
    return value if value == "auto" else as_list(value)


def _check_max_features(value: Any) -> Any:
    is_count = type(value) is int and value >= 1
    is_fraction = type(value) is float and 0 < value <= 1
    if not (is_count or is_fraction or value in ("sqrt", "log2", "all")):
        raise ValueError('expected "sqrt", "log2", "all", a count from 1, or a fraction up to 1.0')
    return value


def _refuse_bool(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("expected a number")
    return value


def _off_as_none(value: Any) -> Any:
    return None if value == "none" else value


def _drop_unset_entries(table: Any) -> Any:
    if not isinstance(table, dict):
        return table
    return {name: value for name, value in table.items() if value is not None}


Switchable = BeforeValidator(_off_as_none)  # for a table that the value "none" turns off
DropsUnset = BeforeValidator(_drop_unset_entries)  # for a table whose keys are the user's own names

Names = Annotated[list[str], BeforeValidator(as_list)]
OneOrMore = str | Annotated[list[str], Field(min_length=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w-]{0,59}$")]  # it becomes the name of a folder
Count = Annotated[int, BeforeValidator(_refuse_bool), Field(ge=1)]
CountOrAll = Annotated[Count | Literal["all"], NoneMeans("all")]
CountOrNone = Annotated[Count | Literal["none"], NoneMeans("none")]
Positive = Annotated[float, BeforeValidator(_refuse_bool), Field(gt=0)]
Width = Annotated[Count, Field(le=65_536)]
Share = Annotated[float, Field(ge=0, lt=1)]
Seed = Annotated[int, Field(ge=0, lt=2**31)]
MaxFeatures = Annotated[Any, PlainValidator(_check_max_features), NoneMeans("all")]  # as in scikit-learn
PairFeature = Literal["concat", "absdiff", "product", "sum", "cosine"]
PairFeatures = Annotated[list[PairFeature], BeforeValidator(as_list), Field(min_length=1)]
PairBlock = Literal[PairFeature, "distances", "lexical"]
Metric = Literal[
    "auto", "accuracy", "balanced_accuracy", "macro_f1", "f1", "roc_auc", "log_loss", "micro_f1",
    "pearson", "spearman", "rmse", "mae", "r2", "qwk",
]  # fmt: skip
Init = Literal["zero", "uniform", "xavier", "kaiming"]
Dynamic = Literal["none", "batch_size", "rows"]

# What the fine-tuned head reads of a pair by default, and what `Embedder` returns for a pair.
USUAL_PAIR_FEATURES: list[PairFeature] = ["concat", "absdiff", "product", "cosine"]


class Section(BaseModel):
    """A table of settings. An unknown key is an error."""

    model_config = ConfigDict(
        frozen=True,
        coerce_numbers_to_str=True,
        allow_inf_nan=False,
        defer_build=True,
        use_attribute_docstrings=True,
    )

    @classmethod
    def key_descriptions(cls) -> dict[str, str]:
        """Return each key's description on one line. A key that only holds a table has none."""
        return {
            key: " ".join(field.description.split())
            for key, field in cls.model_fields.items()
            if field.description
        }

    @classmethod
    def subsection(cls, key: str) -> "type[Section] | None":
        """Return the class of the table under `key`, or of each named table there."""
        annotation = cls.model_fields[key].annotation
        for candidate in (annotation, *get_args(annotation)):
            if inspect.isclass(candidate) and issubclass(candidate, Section):
                return candidate
        return None

    @model_validator(mode="before")
    @classmethod
    def _check_keys(cls, table: Any) -> Any:
        """Refuse unknown keys, and replace each None with the key's "off" value or its default."""
        if not isinstance(table, dict):
            return table
        values = {}
        for key, value in table.items():
            if key not in cls.model_fields:
                if key in _TOP_LEVEL_KEYS:
                    raise ValueError(f"unknown key {key!r}. Move it above the first table.")
                raise ValueError(f"unknown key {key!r}. {suggest(key, cls.model_fields)}")
            if value is None:
                value = cls._off_value(key)
            if value is not None:
                values[key] = value
        return values

    @classmethod
    def _off_value(cls, key: str) -> str | None:
        for marker in cls.model_fields[key].metadata:
            if isinstance(marker, NoneMeans):
                return marker.value
        return None
