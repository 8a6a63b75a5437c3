"""Metrics and the report, from plain values alone."""
