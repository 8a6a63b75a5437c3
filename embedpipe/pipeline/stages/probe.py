"""The linear head that audits a task's labels, where the model has none on frozen vectors and on folds."""

from embedpipe.pipeline.stages.fit import build

__all__ = ["build"]
