"""The names and descriptions of a task's classes, as training rows."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from embedpipe.config.task import Task
from embedpipe.tables.class_names import name_examples
from embedpipe.tables.labelled import LabelledRows
from embedpipe.tables.labels import label_key


def name_rows(task: Task, rows: LabelledRows, train: LabelledRows) -> LabelledRows:
    """Rows like `rows`, whose texts stand for the classes. They have the number 0, and empty extra cells.

    In a file that `label` keeps, the labels of the training rows name classes too.
    """
    names = {label_key(name): name for name in task.classes}
    if rows.has_picks:
        for label in sorted(set(train.labels)):
            names.setdefault(label_key(label), label)
    renamed = {label_key(old): new.strip() for old, new in task.relabel.items()}
    spellings = {label_key(label): label for label in dict.fromkeys(rows.labels)}
    descriptions = {label_key(name): text for name, text in task.descriptions.items()}
    texts: list[str] = []
    labels: list[str] = []
    for name in names.values():
        label = renamed.get(label_key(name), name)
        if label and label_key(label) != label_key(task.none_label):
            examples = name_examples(name, descriptions.get(label_key(name), ""))
            texts += examples
            labels += [spellings.get(label_key(label), label)] * len(examples)
    empty = [""] * len(texts)
    return replace(
        rows.take([]),
        numbers=[0] * len(texts),
        sides=[texts],
        labels=labels,
        split_cells=empty,
        extras=[empty] * len(rows.extras),
    )


def is_named(rows: LabelledRows, names: LabelledRows) -> NDArray[np.bool_]:
    """Select the rows whose class the heads would know even without them."""
    keys = set(map(label_key, names.labels))
    named = {label for label in set(rows.labels) if label_key(label) in keys}
    return np.array([label in named for label in rows.labels], np.bool_)
