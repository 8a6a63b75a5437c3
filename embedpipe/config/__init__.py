"""The pipeline file: its settings, and reading and writing it."""
