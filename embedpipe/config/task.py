"""The settings of a task."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from embedpipe.config import Kind
from embedpipe.config.section import (
    Count,
    CountOrAll,
    DropsUnset,
    Metric,
    Names,
    NoneMeans,
    OneOrMore,
    Section,
    Share,
    Switchable,
    as_list,
)
from embedpipe.errors import InputError

# The new name of a class. An empty name, or None, drops the class.
_NewLabel = Annotated[str, BeforeValidator(lambda name: "" if name is None else name)]
_KEYS_THAT_NEED_LABELS = (
    "pair", "valid", "calibrate_on", "corrections", "none_label", "extra", "weight", "relabel", "group",
    "time", "fast", "augment",
)  # fmt: skip


class Reading(Section):
    """How to read a table from a file."""

    no_header: bool = False
    """Whether the file lacks a header row. Its columns are then named by position, starting at 1."""
    encoding: str = "utf-8"
    """The file's text encoding, such as `cp1252` or `utf-16`."""
    separator: str = "auto"
    """The column separator: a character, `tab`, or `none` for a single column. `auto` detects it."""
    quote: Annotated[str, NoneMeans("none")] = "auto"
    """The quote character, or `none` if quotes are ordinary characters. `auto` detects it."""
    sheet: str = ""
    """The name or number of the sheet to read from a workbook."""


class Augment(Section):
    """Adds paraphrases of the rows of rare classes. It is off unless the task has this table."""

    model: Annotated[str, Field(min_length=1)] = "google/flan-t5-base"
    """The instruction-tuned model that writes the paraphrases, as a Hub name or a folder. The default is
    a download of 1 GB."""
    revision: str = "main"
    """The model's branch, tag or commit on the Hub."""
    below: Count = 20
    """A class is rare if it has fewer training rows than this."""
    copies: Annotated[Count, Field(le=100)] = 2
    """The number of paraphrases sampled for each row, with top-p 0.9. Duplicates are dropped."""
    prompt: str = "Rewrite this in different words, and keep its meaning.\nText: {text}\nRewritten:"
    """The prompt, in which `{text}` stands for the row's text. A prompt over 128 tokens is skipped."""

    @model_validator(mode="after")
    def _require_text_in_prompt(self) -> Self:
        if "{text}" not in self.prompt:
            raise ValueError("prompt has no {text}. Put that where the row's text goes")
        return self


class Task(Reading):
    """A labelled file, and what to learn from it."""

    train: OneOrMore
    """The labelled file or folder to train on, or a list of them."""
    valid: str = ""
    """The file or folder of the validation set. If empty, that set is split from the training data."""
    calibrate_on: str = ""
    """A labelled file of real traffic, whose rows set the thresholds of `--target-accuracy`, `--coverage`
    and `--scope`. If empty, held-out training rows set them."""
    corrections: str = ""
    """A review folder's `suspect-labels.csv`, in which you have corrected labels."""
    text: Names = []
    """The text column, or several columns that are joined in this order into one document."""
    pair: Names = []
    """The two text columns of a pair. Give either `text` or `pair`."""
    label: str | list[str] = []
    """The column to predict, or a list of 0/1 columns with one column for each label. If empty, the model
    comes from `classes` and the texts alone."""
    classes: Names = []
    """The names of the classes, which a classifier of single texts also learns from. They name the label's
    codes, or the positions in its 0/1 vectors, starting at 0. For an ordinal task, they are the levels from
    lowest to highest."""
    descriptions: Annotated[dict[str, str], DropsUnset] = {}
    """A sentence about some or all of `classes`, to learn from as well. For example,
    `{ billing = "Invoices, charges and refunds" }`."""
    none_label: str = ""
    """The label that means "none of these". Its rows teach the novelty score, and are not a class."""
    extra: Names = []
    """Columns to use as features beside the text. To state a column's kind, write `COL:number`, `COL:date`,
    `COL:category` or `COL:text`."""
    field: Names = []
    """For a pair: columns to compare, each as `LEFT=RIGHT`. A plain `NAME` means `left_NAME=right_NAME`. To
    state the kind, add `:number`, `:date`, `:code`, `:name` or `:text`."""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """The decimal mark, `point` or `comma`, for columns in which a number such as 1.785 is ambiguous."""
    date_order: Literal["auto", "dmy", "mdy"] = "auto"
    """The date order, `dmy` or `mdy`, for columns in which a date such as 02/11/2024 is ambiguous."""
    weight: str = ""
    """A column of sample weights for the training rows. A weight of 0 leaves the row out."""
    kind: Literal["auto", Kind] = "auto"
    """The kind of task: `classify`, `regress`, `multilabel` or `ordinal`. `auto` infers one of the first
    three from the labels. Ordinal labels are ordered levels: the order comes from the numbers, or from
    `classes` in the order given."""
    metric: Metric = "auto"
    """The metric to optimise, such as `macro_f1`. `auto` is `accuracy` for classify, `pearson` for regress,
    `micro_f1` for multilabel and `qwk` for ordinal. Any other value needs stacking."""
    encoders: Names = []
    """The encoders that this task uses. If empty, all of them."""
    heads: Names = []
    """The heads to fit. If empty: `boosting`, `forest`, `linear` and `mlp`, plus `finetuned` if one of the
    task's encoders is fine-tuned on it, or else `prototypes` if it has `classes`."""
    class_weights: Literal["none", "balanced"] = "none"
    """`balanced` gives every class the same total weight, in the heads and in fine-tuning."""
    calibrate: bool = True
    """Whether to calibrate the probabilities on held-out rows."""
    max_rows: CountOrAll = "all"
    """The size of a random sample to train on, or `all`. The sample keeps a few rows of every class."""
    max_valid_rows: CountOrAll = "all"
    """The size of a random sample of the validation set to evaluate on, or `all`."""
    where: Annotated[dict[str, Names], DropsUnset] = {}
    """Keeps only the rows with these values, in the validation file too. For example,
    `{ language = ["en", "de"] }`."""
    relabel: dict[str, _NewLabel] = {}
    """Renames or merges classes, and drops those whose new name is empty. For example,
    `{ bug = "defect", other = "" }`."""
    group: str = ""
    """A column to split by. Rows that share a value stay on the same side of every split."""
    time: str = ""
    """A column of times to split by. The latest rows become the validation set."""
    valid_share: Share = 0.2
    """The fraction of all rows that becomes the validation set, if `valid` is empty."""
    all_rows: bool | Literal["auto"] = "auto"
    """Whether the model is trained again after it has been measured, on the validation rows too. `auto` does
    that only if those rows come from a file that `embedpipe label` keeps."""
    fast: bool = False
    """Whether to add a student that needs no encoder, for `score --fast`. It is for single texts
    with classes."""
    tuning_share: Share = 0.1
    """The fraction of the training rows that becomes the tuning set. That set picks the best epoch in
    fine-tuning, and tunes the heads when there are no folds."""
    augment: Annotated[Augment | None, Switchable] = None

    @property
    def train_files(self) -> list[str]:
        return as_list(self.train)

    @property
    def label_columns(self) -> list[str]:
        return as_list(self.label)

    @property
    def names_classes(self) -> bool:
        """Whether it may be a classifier of single texts that has the names of its classes."""
        return bool(self.classes and self.text) and self.kind in ("auto", "classify")

    def on_all_rows(self) -> Self:
        """Return the same task, with its validation rows among the training rows."""
        train = [*self.train_files, self.valid] if self.valid else self.train
        return self.model_copy(update={"train": train, "valid": "", "valid_share": 0.0})

    def check_student(self, kind: Kind) -> None:
        """Raise if a student is wanted for a task that turned out to be of this kind, and cannot have one."""
        if self.fast and self.pair:
            raise InputError(
                "--fast is for single texts, as a student cannot compare the two of a pair. Leave it out."
            )
        if self.fast and kind == "regress":
            raise InputError(
                "--fast is for tasks with classes. A student that predicts a number cannot tell which rows "
                "it is sure of. Leave it out, or pass --kind ordinal if the numbers are levels."
            )

    @model_validator(mode="after")
    def _check_classes(self) -> Self:
        names = {name.strip().casefold() for name in self.classes} - {""}
        if len(names) < len(self.classes):
            raise ValueError("classes has an empty or a repeated name. Give each class its own name")
        for name in self.descriptions:
            if name.strip().casefold() not in names:
                raise ValueError(f"descriptions has {name!r}, which is not in classes. Add it there")
        if self.label_columns:
            return self
        if len(self.classes) < 2:
            raise ValueError("label is missing. Name the column to predict or, with no labels, the classes")
        for key in _KEYS_THAT_NEED_LABELS:
            if getattr(self, key):
                raise ValueError(f"{key} needs labelled rows. Give label, or leave {key} out")
        if self.kind not in ("auto", "classify"):
            raise ValueError(f"the kind {self.kind} needs labelled rows. Give label, or leave kind out")
        return self

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.text) == bool(self.pair):
            raise ValueError("give either text (one column or several) or pair (two columns)")
        if self.pair and len(self.pair) != 2:
            raise ValueError(f"pair takes two columns, not {len(self.pair)}")
        if self.field and not self.pair:
            raise ValueError("field compares the two sides of a pair. Give pair, or use extra instead")
        if self.kind == "multilabel" and self.class_weights != "none":
            raise ValueError('class_weights needs exactly one class per row. Set metric = "macro_f1" instead')
        if self.augment and (self.pair or self.kind in ("regress", "multilabel")):
            raise ValueError("augment works only for the classification of single texts. Remove it")
        if self.none_label and self.kind == "regress":
            raise ValueError(
                "none_label is for tasks with classes, and this one predicts a number. Remove it"
            )
        if self.group and self.time:
            raise ValueError("group and time are two ways to split. Give only one of them")
        return self
