"""What prepare would make of a task, without writing anything."""

from typing import Any

import numpy as np

from embedpipe.pipeline.runner import Run
from embedpipe.pipeline.stages.prepare import open_tables, prepare


def preview(run: Run, name: str) -> dict[str, Any]:
    task, reporter = run.pipeline.tasks[name], run.runtime.reporter
    order = run.order(run.graph.prepared[name], download=False)
    assert order  # prepare waits for nothing
    tables = open_tables(task, order.paths, reporter)
    prepared = prepare(task, tables, run.pipeline.split_seed, reporter)
    summary, first = prepared.summary, prepared.train.take(range(min(3, len(prepared.train))))
    return {
        **{key: summary[key] for key in ("kind", "rows", "tuning_rows")},
        "files": {
            role: {"name": table.name, "form": table.form, "rows": table.rows, "columns": table.schema.names}
            for role, table in tables.items()
        },
        "first_rows": [
            {"texts": texts, "label": label} for label, *texts in zip(first.labels, *first.sides, strict=True)
        ],
        "range": None if summary["classes"] else summary["range"],
        "labels": {
            label: {"train": rows, "valid": int(np.sum(prepared.valid_labels.targets == index))}
            for index, (label, rows) in enumerate(zip(summary["classes"], summary["class_rows"], strict=True))
        },
    }
