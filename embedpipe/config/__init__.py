"""The pipeline file: its settings, and reading and writing it.

This module imports nothing heavy, so the command line may import it to build `--help`.
"""

from typing import Literal

Kind = Literal["classify", "regress", "multilabel", "ordinal"]
