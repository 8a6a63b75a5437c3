"""The pipeline file: its settings, and reading and writing it."""

from typing import Literal

Kind = Literal["classify", "regress", "multilabel", "ordinal"]
