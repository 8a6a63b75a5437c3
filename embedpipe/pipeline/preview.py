"""What prepare would make of a task, without writing anything."""

from typing import Any

from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.stages.prepare import prepare
from embedpipe.pipeline.task_files import open_task_tables


def preview(run: Run, name: str) -> dict[str, Any]:
    task, reporter = run.pipeline.tasks[name], run.runtime.reporter
    order = run.order(run.graph.read[name], download=False)
    assert order  # prepare waits for nothing
    tables = open_task_tables(task, order.paths, reporter)
    prepared = prepare(name, task, tables, run.pipeline.split_seed, run.pipeline.folds_of(name), reporter)
    summary, first = prepared.summary, prepared.train.rows.take(range(min(3, len(prepared.train.rows))))
    return {
        **{key: summary[key] for key in ("kind", "rows", "tuning_rows", "range")},
        "files": {
            role: {"name": table.name, "form": table.form, "rows": table.rows, "columns": table.schema.names}
            for role, table in tables.items()
        },
        "first_rows": [
            {"texts": texts, "label": label.strip().replace("\n", "|")}
            for label, *texts in zip(first.labels, *first.sides, strict=True)
        ],
        "extras": {column.name: column.kind for column in prepared.extras},
        "readings": {
            **dict.fromkeys(task.pair or task.text, "text"),
            prepared.train.rows.label_column: prepared.reader.reading,
            **{column.name: column.reading for column in prepared.extras},
            **prepared.train.rows.other_readings,
        },
        "labels": {
            label: {part: counts[place] for part, counts in summary["class_rows"].items()}
            for place, label in enumerate(summary["classes"])
        },
    }
