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

from embedpipe.config import Kind
from embedpipe.errors import InputError
from embedpipe.reporting import Reporter
from embedpipe.runtime import ARTIFACTS, ARTIFACTS_VARIABLE, Runtime
from embedpipe.s3 import Location
from embedpipe.threads import limit_native_threads, usable_cores

if TYPE_CHECKING:
    from embedpipe.tables.documents import TextColumns
    from embedpipe.tables.table import Conventions, ReadOptions

# The panels of --help.
MACHINE_PANEL = "Machine"
_READING_PANEL = "Reading the file"
MODEL_PANEL = "Model"
REPLACING_PANEL = "Replacing a model"
_TASK_PANEL = "The task"
_ROWS_PANEL = "Rows and splits"

_FORMATS = "CSV, TSV, Parquet, JSON, fastText or .xlsx"
_TEXT_HELP = "The text column. Repeat the option to join several columns into one text."

DataFile = Annotated[
    Location, Argument(help=f"A {_FORMATS} file, a folder of such files, or - for standard input.")
]
DataFiles = Annotated[
    list[Location],
    Argument(metavar="DATA...", help=f"{_FORMATS} files. Several files, or a folder, are read as one table."),
]
Artifacts = Annotated[
    Path,
    Option(
        envvar=ARTIFACTS_VARIABLE,
        metavar="DIR",
        help="The folder for the embedding cache and stage results.",
        rich_help_panel=MACHINE_PANEL,
    ),
]
NoCache = Annotated[
    bool,
    Option("--no-cache", help="Neither read nor write the artifacts folder.", rich_help_panel=MACHINE_PANEL),
]
Overrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Override a pipeline key, such as heads.forest.trees=300.",
        rich_help_panel=MODEL_PANEL,
    ),
]
EncoderName = Annotated[
    str | None,
    Option(
        metavar="NAME_OR_DIR",
        help="The encoder: a Hugging Face Hub name or a folder.",
        show_default="all-MiniLM-L6-v2",
    ),
]
EncoderForLanguage = Annotated[
    str | None,
    Option(
        "--encoder",
        metavar="NAME_OR_DIR",
        help="The encoder: a Hugging Face Hub name or a folder.",
        show_default="all-MiniLM-L6-v2, or a multilingual one for other languages",
    ),
]
EncoderOverrides = Annotated[
    list[str] | None,
    Option(
        "--set",
        metavar="KEY=VALUE",
        help="Set an encoder key: pooling, max_length, windows, prefix or revision.",
    ),
]
Text = Annotated[list[str], Option(metavar="COL", help=_TEXT_HELP)]
OutFile = Annotated[
    Location, Option(metavar="FILE", help="A .csv, .tsv, .jsonl, .parquet or .xlsx file to write.")
]
EscapeFormulas = Annotated[
    bool,
    Option(
        "--escape-formulas/--no-escape-formulas",
        help="In CSV and TSV, put ' before a cell that a spreadsheet would run as a formula.",
    ),
]
Overwrite = Annotated[
    bool, Option("--overwrite", help="Replace --out even if it is not an earlier output of this command.")
]
OverwriteModel = Annotated[
    bool,
    Option(
        "--overwrite",
        help="Replace a model that beat the baseline even if the new model does not.",
        rich_help_panel=REPLACING_PANEL,
    ),
]
Seed = Annotated[
    int | None,
    Option(min=0, help="The random seed of training.", show_default="0", rich_help_panel=MODEL_PANEL),
]
Keep = Annotated[
    list[str] | None,
    Option(metavar="COL", help="Copy only this input column to the output. Repeat it for more."),
]
Fast = Annotated[
    bool,
    Option(
        "--fast", help="Let the model's student answer the rows that it is sure of, and encode only the rest."
    ),
]
Escalate = Annotated[
    float | None,
    Option(
        metavar="SHARE",
        help="The share of ordinary rows that the student sends on to the full model. 0 loads no encoder. It "
        "implies --fast.",
        show_default="enough to lose at most half a point",
    ),
]
TaskName = Annotated[str | None, Option(metavar="NAME", help="The task to use, if the model has several.")]
Where = Annotated[
    list[str] | None,
    Option(
        metavar="COL=VALUE",
        help="Use only the rows with this value in this column.",
        rich_help_panel=_ROWS_PANEL,
    ),
]


@dataclass(frozen=True)
class Machine:
    """Where a command runs."""

    artifacts: Artifacts = ARTIFACTS
    threads: Annotated[
        int | None,
        Option(
            min=1, help="The number of CPU threads.", show_default="all cores", rich_help_panel=MACHINE_PANEL
        ),
    ] = None
    device: Annotated[
        str,
        Option(help="The device to run on: auto, cpu, cuda, cuda:1 or mps.", rich_help_panel=MACHINE_PANEL),
    ] = "auto"

    @contextmanager
    def runtime(self, reporter: Reporter, no_cache: bool = False) -> Iterator[Runtime]:
        """Yield the runtime. With `no_cache`, its artifacts folder is a temporary one."""
        threads = self.threads or usable_cores()
        if self.threads:
            limit_native_threads(threads)
        if not no_cache:
            yield Runtime(self.artifacts, self.device, threads, reporter=reporter)
            return
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            yield Runtime(Path(folder), self.device, threads, use_cache=False, reporter=reporter)


@dataclass(frozen=True)
class Reading:
    """How to parse an input file."""

    no_header: Annotated[
        bool,
        Option(
            "--no-header",
            help="The file has no header. Its columns are named 1, 2, 3 and so on.",
            rich_help_panel=_READING_PANEL,
        ),
    ] = False
    encoding: Annotated[
        str, Option(help="The file's encoding, such as cp1252 or utf-16.", rich_help_panel=_READING_PANEL)
    ] = "utf-8"
    separator: Annotated[
        str,
        Option(
            help="The column separator: a character, tab, or none for a single column.",
            rich_help_panel=_READING_PANEL,
        ),
    ] = "auto"
    quote: Annotated[
        str,
        Option(
            help="The quote character, or none if quotes are ordinary text.", rich_help_panel=_READING_PANEL
        ),
    ] = "auto"
    sheet: Annotated[
        str, Option(help="The workbook sheet to read, by name or number.", rich_help_panel=_READING_PANEL)
    ] = ""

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
    """How to read numbers and dates that are ambiguous."""

    decimal: Annotated[
        DecimalMark | None,
        Option(
            help="The decimal mark, for a column whose numbers are ambiguous, such as 1.785.",
            rich_help_panel=_READING_PANEL,
        ),
    ] = None
    date_order: Annotated[
        DateOrder | None,
        Option(
            help="Day or month first, for a column whose dates are ambiguous, such as 02/11/2024.",
            rich_help_panel=_READING_PANEL,
        ),
    ] = None

    def conventions(self) -> "Conventions":
        from embedpipe.tables.table import Conventions

        return Conventions(str(self.decimal or "auto"), str(self.date_order or "auto"))


@dataclass(frozen=True)
class Texts:
    """The columns that hold the texts."""

    text: Annotated[list[str] | None, Option(metavar="COL", help=_TEXT_HELP)] = None
    pair: Annotated[
        tuple[str, str] | None, Option(metavar="COL_A COL_B", help="The two text columns of a pair task.")
    ] = None

    def columns(self) -> "TextColumns | None":
        from embedpipe.tables.documents import TextColumns

        return TextColumns.named(self.text or (), self.pair or ())


@dataclass(frozen=True)
class Labelling:
    """What to predict, and which rows to train and validate on."""

    label: Annotated[
        list[str] | None,
        Option(
            metavar="COL",
            help="The column to predict. For a multilabel task, repeat it for each column of 0s and 1s. "
            "Without it, the model comes from --classes alone.",
        ),
    ] = None
    classes: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="The classes, as a,b,c or a file with a line for each: `name` or `name: description`. The "
            "model learns from them. They also name a label's codes, and order the levels of --kind ordinal.",
        ),
    ] = None
    none_label: Annotated[
        str,
        Option(
            metavar="VALUE",
            help='The label that means "none of these". Its rows teach the novelty score, and are no class.',
            rich_help_panel=_TASK_PANEL,
        ),
    ] = ""
    kind: Annotated[
        Kind | None,
        Option(
            help="The kind of task. ordinal is for ordered levels, such as star ratings. Their order comes "
            "from the numbers, or from --classes.",
            show_default="inferred from the labels",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None
    metric: Annotated[
        str | None,
        Option(
            metavar="METRIC",
            help="The metric to optimise. For classify: accuracy, macro_f1, f1, balanced_accuracy, roc_auc "
            "or log_loss. For regress: pearson, spearman, rmse, mae or r2. For multilabel: micro_f1 or "
            "macro_f1. For ordinal: qwk (quadratic weighted kappa), mae or accuracy.",
            show_default="accuracy, pearson, micro_f1 or qwk",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None
    extra: Annotated[
        list[str] | None,
        Option(
            metavar="COL[:KIND]",
            help="A column to use alongside the text. KIND is number, date, category or text, and is "
            "inferred if you leave it out.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None
    field: Annotated[
        list[str] | None,
        Option(
            metavar="NAME|LEFT=RIGHT",
            help="With --pair, two columns to compare. NAME means left_NAME=right_NAME.",
            rich_help_panel=_TASK_PANEL,
        ),
    ] = None
    valid: Annotated[
        Location | None,
        Option(
            metavar="FILE",
            help="The validation set, on which the model is evaluated.",
            show_default="20% of DATA",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = None
    all_rows: Annotated[
        bool,
        Option(
            "--all-rows",
            help="After measuring the model, train it again on the validation rows too.",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = False
    fast: Annotated[
        bool,
        Option(
            "--fast",
            help="Also train a student that needs no encoder, for `score --fast`.",
            rich_help_panel=MODEL_PANEL,
        ),
    ] = False
    calibrate_on: Annotated[
        Location | None,
        Option(
            metavar="FILE",
            help="Labelled rows of real traffic, which set the thresholds of --target-accuracy, --coverage "
            "and --scope.",
            show_default="held-out training rows",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = None
    group: Annotated[
        str,
        Option(
            metavar="COL",
            help="Keep rows that share a value in this column on the same side of each split.",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = ""
    time: Annotated[
        str,
        Option(
            metavar="COL",
            help="Use the latest rows by this column as the validation set.",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = ""
    where: Where = None
    relabel: Annotated[
        list[str] | None,
        Option(
            metavar="OLD=NEW",
            help="Rename or merge a class. An empty NEW drops its rows.",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = None
    corrections: Annotated[
        Location | None,
        Option(
            metavar="FILE",
            help="Apply the label corrections that you made in the review folder's suspect-labels.csv.",
            rich_help_panel=_ROWS_PANEL,
        ),
    ] = None

    def files(self, data: list[Location]) -> dict[str, list[Location]]:
        """Return the task's files, by their pipeline keys."""
        files = {"train": data}
        if self.valid:
            files["valid"] = [self.valid]
        if self.calibrate_on:
            files["calibrate_on"] = [self.calibrate_on]
        if self.corrections:
            files["corrections"] = [self.corrections]
        return files

    def task_keys(self) -> dict[str, Any]:
        """Return the task's other keys, as a pipeline file would hold them."""
        if not (self.label or self.classes):
            raise InputError(
                "--label is missing. Name the column to predict or, if you have no labels, name the classes "
                "with --classes."
            )
        classes = described_classes(self.classes)
        relabel = {}
        for assignment in self.relabel or ():
            _require_equals_sign("--relabel", assignment)
            old, _, new = assignment.rpartition("=")  # a label such as <=50K contains the sign itself
            relabel[old] = new
        return {
            "label": one_or_more(self.label or []),
            "classes": list(classes),
            "descriptions": {name: description for name, description in classes.items() if description},
            "none_label": self.none_label,
            "all_rows": self.all_rows or "auto",
            "fast": self.fast,
            "kind": self.kind or "auto",
            "metric": metric_name(self.metric or "auto"),
            "extra": self.extra or [],
            "field": self.field or [],
            "group": self.group,
            "time": self.time,
            "where": where_values(self.where),
            "relabel": relabel,
        }


def one_or_more(values: list[str]) -> str | list[str]:
    """Return the distinct values as a list, or the value itself if there is only one."""
    distinct = list(dict.fromkeys(values))
    return distinct[0] if len(distinct) == 1 else distinct


def described_classes(value: str | None) -> dict[str, str]:
    """Parse --classes: a comma-separated list, or a file whose lines are `name` or `name: description`.

    Return each name with its description, which may be empty.
    """
    if not value:
        return {}
    if os.path.isfile(value):  # noqa: PTH113 (Path.is_file raises for a list that is too long for a path)
        try:
            lines = Path(value).read_text(encoding="utf-8-sig").splitlines()
        except UnicodeDecodeError:
            raise InputError(f"--classes {value} is not UTF-8 text. Save it as UTF-8.") from None
        parts = (f"{line.strip()} ".partition(": ") for line in lines if line.strip())
        classes = [(name.strip(), description.strip()) for name, _, description in parts]
    elif "," in value:
        classes = [(name.strip(), "") for name in value.split(",")]
    else:
        raise InputError(f"--classes {value} is neither a file nor a list. Write it like bug,billing.")
    if not classes or len(
        {" ".join(name.replace("_", " ").casefold().split()) for name, _ in classes} - {""}
    ) < len(classes):
        raise InputError("--classes has an empty or a repeated name. Give each class its own name.")
    return dict(classes)


def metric_name(value: str) -> str:
    """Normalise a metric's spelling, so that Macro-F1 means macro_f1."""
    return value.lower().replace("-", "_")


def where_values(assignments: list[str] | None) -> dict[str, list[str]]:
    """Parse each --where, and return the allowed values of each column."""
    where: dict[str, list[str]] = {}
    for assignment in assignments or ():
        _require_equals_sign("--where", assignment)
        column, _, value = assignment.partition("=")
        where.setdefault(column, []).append(value)
    return where


def _require_equals_sign(option: str, value: str) -> None:
    if "=" not in value:
        raise InputError(f"{option} {value} has no = sign. Write it like {option} {value}=VALUE.")
