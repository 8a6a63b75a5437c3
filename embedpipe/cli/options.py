"""Options that several commands take."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from enum import StrEnum
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from embedpipe import s3
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.runtime import ARTIFACTS, ARTIFACTS_VARIABLE, Runtime
from embedpipe.threads import usable_cores

if TYPE_CHECKING:
    from embedpipe.tables.documents import TextColumns
    from embedpipe.tables.table import Conventions, ReadOptions

_READING, MACHINE_PANEL, _ROWS = "Reading the file", "Machine", "Rows and splits"
_FORMATS = "CSV, TSV, Parquet, JSON, fastText or .xlsx"

DataFile = Annotated[Path, Argument(help=f"{_FORMATS}; a folder of them; - for standard input.")]
DataFiles = Annotated[
    list[Path], Argument(metavar="DATA...", help=f"{_FORMATS}. Several files, or a folder, are one table.")
]
Artifacts = Annotated[
    Path,
    Option(
        envvar=ARTIFACTS_VARIABLE, metavar="DIR", help="Where work is kept.", rich_help_panel=MACHINE_PANEL
    ),
]
NoCache = Annotated[
    bool,
    Option("--no-cache", help="Neither read nor write the artifacts folder.", rich_help_panel=MACHINE_PANEL),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Override a pipeline key, such as heads.forest.trees=300."),
]
EncoderName = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_DIR", help="A Hugging Face Hub name or a folder.", show_default="all-MiniLM-L6-v2"
    ),
]
EncoderOverrides = Annotated[
    list[str] | None,
    Option(
        "--set", metavar="KEY=VALUE", help="The encoder's pooling, max_length, windows, prefix or revision."
    ),
]
Text = Annotated[list[str], Option(metavar="COL", help="The text column. Repeat it to join fields.")]
OutFile = Annotated[
    Path, Option(metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file to write.")
]
EscapeFormulas = Annotated[
    bool,
    Option(
        "--escape-formulas/--no-escape-formulas",
        help="In CSV and TSV, put ' before a cell that a spreadsheet would run.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace --out even if it is not an earlier output of this command.")
]
OverwriteModel = Annotated[
    bool, Option("--overwrite", help="Replace a model that beat the baseline even by one that does not.")
]
Seed = Annotated[int | None, Option(min=0, help="Seed of training.", show_default="0")]
Keep = Annotated[list[str] | None, Option(metavar="COL", help="Write only these input columns.")]
TaskName = Annotated[str | None, Option(metavar="NAME", help="Which task, if the model has several.")]
Where = Annotated[
    list[str] | None, Option(metavar="COL=VALUE", help="Use only these rows.", rich_help_panel=_ROWS)
]


class Kind(StrEnum):
    CLASSIFY = "classify"
    REGRESS = "regress"
    MULTILABEL = "multilabel"


@dataclass(frozen=True)
class Machine:
    artifacts: Artifacts = ARTIFACTS
    threads: Annotated[
        int | None,
        Option(min=1, help="CPU threads.", show_default="all cores", rich_help_panel=MACHINE_PANEL),
    ] = None
    device: Annotated[str, Option(help="auto, cpu, cuda, cuda:1 or mps.", rich_help_panel=MACHINE_PANEL)] = (
        "auto"
    )

    @contextmanager
    def runtime(self, reporter: Reporter, no_cache: bool = False) -> Iterator[Runtime]:
        s3.refuse_url(self.artifacts, "--artifacts")
        threads = self.threads or usable_cores()
        if self.threads:  # the native libraries size their pools from these as they load
            for library in ("OMP", "OPENBLAS", "RAYON"):
                os.environ[f"{library}_NUM_THREADS"] = str(threads)
        if not no_cache:
            yield Runtime(self.artifacts, self.device, threads, reporter=reporter)
            return
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            yield Runtime(Path(folder), self.device, threads, use_cache=False, reporter=reporter)


@dataclass(frozen=True)
class Reading:
    no_header: Annotated[
        bool, Option("--no-header", help="Columns are named by position, from 1.", rich_help_panel=_READING)
    ] = False
    encoding: Annotated[str, Option(help="Such as cp1252 or utf-16.", rich_help_panel=_READING)] = "utf-8"
    separator: Annotated[
        str, Option(help="A character, tab, or none for a single column.", rich_help_panel=_READING)
    ] = "auto"
    quote: Annotated[
        str, Option(help="A character, or none if quotes are plain characters.", rich_help_panel=_READING)
    ] = "auto"
    sheet: Annotated[str, Option(help="A workbook's sheet, by name or number.", rich_help_panel=_READING)] = (
        ""
    )

    def options(self) -> "ReadOptions":
        from embedpipe.tables.table import ReadOptions

        return ReadOptions(**asdict(self))


class DecimalMark(StrEnum):
    POINT = "point"
    COMMA = "comma"


class DateOrder(StrEnum):
    DMY = "dmy"
    MDY = "mdy"


@dataclass(frozen=True)
class Notation:
    decimal: Annotated[
        DecimalMark | None,
        Option(help="The decimal mark, where a column does not settle 1.785.", rich_help_panel=_READING),
    ] = None
    date_order: Annotated[
        DateOrder | None,
        Option(
            help="Day or month first, where a column does not settle 02/11/2024.", rich_help_panel=_READING
        ),
    ] = None

    def conventions(self) -> "Conventions":
        from embedpipe.tables.table import Conventions

        return Conventions(str(self.decimal or "auto"), str(self.date_order or "auto"))


@dataclass(frozen=True)
class Texts:
    text: Annotated[
        list[str] | None,
        Option(metavar="COL", help="The text column. Repeat it to join fields into one text."),
    ] = None
    pair: Annotated[
        tuple[str, str] | None, Option(metavar="COL_A COL_B", help="The two columns of a pair task.")
    ] = None

    def columns(self) -> "TextColumns | None":
        from embedpipe.tables.documents import TextColumns

        return TextColumns.named(self.text or (), self.pair or ())


@dataclass(frozen=True)
class Labelling:
    label: Annotated[
        list[str], Option(metavar="COL", help="The column to predict. Repeat it for columns of 0 and 1.")
    ]
    valid: Annotated[
        Path | None,
        Option(metavar="FILE", help="Rows to measure the model on.", show_default="20% of DATA"),
    ] = None
    kind: Annotated[Kind | None, Option(help="What the label is.", show_default="from its values")] = None
    classes: Annotated[
        str | None,
        Option(
            metavar="NAMES", help="Name the label's codes or 0/1 positions: a,b,c or a file with one a line."
        ),
    ] = None
    metric: Annotated[
        str | None,
        Option(
            metavar="M",
            help="The aim: macro_f1, f1, balanced_accuracy, roc_auc, log_loss, spearman, rmse or mae.",
            show_default="accuracy, pearson or micro_f1",
        ),
    ] = None
    extra: Annotated[
        list[str] | None,
        Option(metavar="COL", help="A column of numbers, categories or dates to read beside the text."),
    ] = None
    group: Annotated[
        str, Option(metavar="COL", help="Keep rows that share a value on one side.", rich_help_panel=_ROWS)
    ] = ""
    time: Annotated[str, Option(metavar="COL", help="Measure on the latest rows.", rich_help_panel=_ROWS)] = (
        ""
    )
    where: Where = None
    relabel: Annotated[
        list[str] | None,
        Option(
            metavar="OLD=NEW", help="Rename or merge a class. An empty NEW drops it.", rich_help_panel=_ROWS
        ),
    ] = None
    corrections: Annotated[
        Path | None,
        Option(
            metavar="FILE",
            help="The review folder's suspect-labels.csv, after you have edited it.",
            rich_help_panel=_ROWS,
        ),
    ] = None

    def files(self, data: list[Path]) -> dict[str, list[Path]]:
        others = {"valid": self.valid, "corrections": self.corrections}
        return {"train": data} | {role: [path] for role, path in others.items() if path}

    def task_keys(self) -> dict[str, Any]:
        # A label such as <=50K holds the sign itself.
        renames = (_with_equals("--relabel", given).rpartition("=") for given in self.relabel or ())
        return {
            "label": one_or_more(self.label),
            "classes": class_names(self.classes) if self.classes else [],
            "kind": self.kind.value if self.kind else "auto",
            "metric": metric_name(self.metric or "auto"),
            "extra": self.extra or [],
            "group": self.group,
            "time": self.time,
            "where": where_values(self.where),
            "relabel": {old: new for old, _, new in renames},
        }


def one_or_more(values: list[str]) -> str | list[str]:
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct


def class_names(given: str) -> list[str]:
    """A comma-separated list, or a file in which a description may follow each name, after ": "."""
    if not os.path.isfile(given):  # noqa: PTH113 (a list may be too long for a path)
        if "," not in given:
            raise InputError(f"--classes {given} is neither a file nor a list. Write it like bug,billing.")
        return [name.strip() for name in given.split(",")]
    try:
        lines = Path(given).read_text(encoding="utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InputError(f"--classes {given} is not UTF-8 text. Save it as UTF-8.") from None
    return [line.partition(": ")[0].strip() for line in lines if line.strip()]


def metric_name(typed: str) -> str:
    return typed.lower().replace("-", "_")


def where_values(given: list[str] | None) -> dict[str, list[str]]:
    where: dict[str, list[str]] = {}
    for column, _, value in (_with_equals("--where", each).partition("=") for each in given or ()):
        where.setdefault(column, []).append(value)
    return where


def _with_equals(option: str, given: str) -> str:
    if "=" not in given:
        raise InputError(f"{option} {given} has no = sign. Write it like {option} {given}=VALUE.")
    return given
