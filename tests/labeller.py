"""A stand-in for the person who fills in a file of labels."""

import csv
from pathlib import Path

from support import TOPICS, labelled_rows

ROWS = labelled_rows(600)
TRUTH = dict(ROWS)
CLASSES = "--classes", ",".join(TOPICS)
HEADER = ["row", "text", "suggested_label", "label", "picked"]


def read_labels(path="labels.csv", **options):
    with Path(path).open(newline="", encoding="utf-8-sig") as file:
        return list(csv.DictReader(file, **options))


def save_labels(rows, encoding="utf-8", **options):
    with Path("labels.csv").open("w", newline="", encoding=encoding) as file:
        writer = csv.DictWriter(file, list(rows[0]), **options)
        writer.writeheader()
        writer.writerows(rows)


def fill_in(truth=TRUTH, count=None):
    rows = read_labels()
    for row in [row for row in rows if not row["label"]][:count]:
        row["label"] = truth[row["text"]]
    save_labels(rows)
    return rows
