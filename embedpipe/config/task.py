"""The keys of a task."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from embedpipe.config.section import Count, Metric, Names, OneOrMore, Section, Share, Switchable, as_list


class Reading(Section):
    no_header: bool = False
    """columns are named by position, from 1"""
    encoding: str = "utf-8"
    """such as cp1252 or utf-16"""
    separator: str = "auto"
    """a character, tab, or none for a single column"""
    quote: str = "auto"
    """a character, or none if quotes are plain characters"""
    sheet: str = ""
    """of a workbook, by name or number"""


class Augment(Section):
    """Paraphrases for the rows of rare classes."""

    model: Annotated[str, Field(min_length=1)] = "google/flan-t5-base"
    """an instruction-tuned model: a Hub name, here a download of 1 GB, or a folder"""
    revision: str = "main"
    """a branch, tag or commit on the Hub"""
    below: Count = 20
    """a class is rare with fewer training rows than this"""
    copies: Annotated[Count, Field(le=100)] = 2
    """drawn for each row, by top-p at 0.9; one that repeats a text is dropped"""
    prompt: str = "Rewrite this in different words, and keep its meaning.\nText: {text}\nRewritten:"
    """{text} stands for the row's text; a prompt over 128 tokens is skipped"""

    @model_validator(mode="after")
    def _has_place_for_text(self) -> Self:
        if "{text}" not in self.prompt:
            raise ValueError("prompt has no {text}. Put that where the row's text goes")
        return self


class Task(Reading):
    """A labelled file, and what to learn from it."""

    train: OneOrMore
    """the labelled file or folder, or a list of them"""
    valid: str = ""
    """a file or folder of rows to report on; without it, a split is made"""
    corrections: str = ""
    """a review folder's suspect-labels.csv, after you have edited it"""
    text: Names = []
    """one column, or the fields of one document, joined in this order"""
    pair: Names = []
    """in place of text: the two columns of a pair"""
    label: OneOrMore
    """the column to predict, or a list of columns of 0 and 1, one for each label"""
    classes: Names = []
    """the names of the label's codes, or of the positions in its vectors of 0 and 1, from 0"""
    extra: Names = []
    """columns of numbers, categories or dates to read beside the text"""
    decimal: Literal["auto", "point", "comma"] = "auto"
    """point or comma, for numbers such as 1.785 that their column does not settle"""
    date_order: Literal["auto", "dmy", "mdy"] = "auto"
    """dmy or mdy, for dates such as 02/11/2024 that their column does not settle"""
    weight: str = ""
    """a column of how much each training row counts; 0 leaves a row out"""
    kind: Literal["auto", "classify", "regress", "multilabel"] = "auto"
    """auto, classify, regress or multilabel"""
    metric: Metric = "auto"
    """what to aim for, such as macro_f1; auto is accuracy, pearson or micro_f1"""
    encoders: Names = []
    """those that this task reads; none means all"""
    heads: Names = []
    """those that this task gets; none means all"""
    class_weights: Literal["none", "balanced"] = "none"
    """balanced makes every class weigh the same, in heads and in fine-tuning"""
    calibrate: bool = True
    """scale the probabilities on held-out rows"""
    max_rows: Count | Literal["all"] = "all"
    """train on a random sample of this size, which keeps a few rows of every class"""
    max_valid_rows: Count | Literal["all"] = "all"
    """measure on such a sample"""
    where: dict[str, Names] = {}
    """{ language = ["en", "de"] } keeps only those rows, of the valid file too"""
    relabel: dict[str, str] = {}
    """{ bug = "defect", other = "" } renames, merges or drops classes"""
    group: str = ""
    """a column; rows that share a value stay on one side of a split"""
    time: str = ""
    """a column; the latest rows become the valid rows"""
    valid_share: Share = 0.2
    """of all rows, where there is no valid file"""
    tuning_share: Share = 0.1
    """of the training rows"""
    augment: Annotated[Augment | None, Switchable] = None

    @property
    def train_files(self) -> list[str]:
        return as_list(self.train)

    @property
    def label_columns(self) -> list[str]:
        return as_list(self.label)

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
        if len({name.strip().casefold() for name in self.classes} - {""}) < len(self.classes):
            raise ValueError("classes has an empty or a repeated name. Give each class its own")
        if self.group and self.time:
            raise ValueError("group and time are two ways to split. Give one of them")
        return self
