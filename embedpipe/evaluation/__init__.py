"""Metrics and the report, from plain values alone."""

BASELINES = {"classify": "most common class", "multilabel": "most common label", "regress": "mean"}
