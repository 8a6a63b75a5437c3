"""What the prepare stage would make of a task, without writing anything."""

from typing import TypedDict

from embedpipe.config import Kind
from embedpipe.config.one_task import MAIN_ENCODER
from embedpipe.config.settings import Pipeline
from embedpipe.encoder_choice import for_language
from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.stages.prepare import prepare_task
from embedpipe.pipeline.task_files import open_task_tables

_FIRST_ROWS = 3


class FilePreview(TypedDict):
    name: str
    form: str
    rows: int
    columns: list[str]


class RowPreview(TypedDict):
    texts: list[str]
    label: str


class TaskPreview(TypedDict):
    """As `train --dry-run --json` prints it."""

    kind: Kind
    rows: dict[str, int]
    tuning_rows: int
    range: list[float] | None
    files: dict[str, FilePreview]  # by role
    first_rows: list[RowPreview]
    extras: dict[str, str]  # the kind of each extra column
    readings: dict[str, str]  # how each column is read
    labels: dict[str, dict[str, int]]  # the training and validation rows of each class


def preview(run: Run, name: str) -> tuple[TaskPreview, Pipeline]:
    """Also return the pipeline, with the encoder that `Run.with_encoder_for_language` would choose."""
    task = run.pipeline.tasks[name]
    reporter = run.runtime.reporter
    request = run.request(run.graph.read[name], download=False)
    assert request  # prepare reads only files
    tables = open_task_tables(task, request.inputs.paths, reporter)
    prepared = prepare_task(
        name, task, tables, run.pipeline.split_seed, run.pipeline.folds_of(name), reporter
    )
    task.check_student(prepared.target.kind)
    summary = prepared.summary
    train = prepared.train.rows
    first = prepared.file_rows.take(range(min(_FIRST_ROWS, summary.rows.train)))
    sides = train.sides if task.label_columns else [list(prepared.unlabelled)]
    class_rows = zip(prepared.target.classes, summary.train_class_rows, summary.valid_class_rows, strict=True)
    pipeline = run.pipeline
    if MAIN_ENCODER in run.graph.frozen:
        encoder = for_language(pipeline.encoders[MAIN_ENCODER], sides, run.runtime, download=False)
        pipeline = pipeline.with_encoder(MAIN_ENCODER, encoder)
    task_preview: TaskPreview = {
        "kind": prepared.target.kind,
        "rows": summary.rows.as_json(),
        "tuning_rows": summary.tuning_rows,
        "range": summary.label_range,
        "files": {
            role: {"name": table.name, "form": table.form, "rows": table.rows, "columns": table.schema.names}
            for role, table in tables.items()
        },
        "first_rows": [
            {"texts": texts, "label": label.strip().replace("\n", "|")}
            for label, *texts in zip(first.labels, *first.sides, strict=True)
        ],
        "extras": {column.name: column.compared_as or column.kind for column in train.extra_columns},
        "readings": {
            **dict.fromkeys(task.pair or task.text, "text"),
            **({train.label_column: prepared.reader.reading} if task.label_columns else {}),
            **{column.name: column.reading for column in train.extra_columns},
            **train.other_readings,
        },
        "labels": {label: {"train": train, "valid": valid} for label, train, valid in class_rows},
    }
    return task_preview, pipeline
