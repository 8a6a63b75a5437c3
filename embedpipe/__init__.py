"""From a table of texts or text pairs, labelled or not, to a trustworthy model and a scored file.

`run` trains a model from a pipeline, `load` opens a saved model to predict with, and `match` finds similar
rows. `TextClassifier`, `TextRegressor` and `Embedder` are scikit-learn estimators.
"""

from importlib import import_module
from typing import TYPE_CHECKING

from embedpipe.errors import EmbedpipeError, GateError, InputError

if TYPE_CHECKING:
    from embedpipe.api.embedder import Embedder
    from embedpipe.api.estimators import TextClassifier, TextRegressor
    from embedpipe.api.matches import match
    from embedpipe.api.models import load
    from embedpipe.api.pipelines import run

__version__ = "0.1.0"
__all__ = [
    "Embedder",
    "EmbedpipeError",
    "GateError",
    "InputError",
    "TextClassifier",
    "TextRegressor",
    "load",
    "match",
    "run",
]

# The module of each name in `api`. It is imported on first use, so that the command line starts without
# pandas, torch or scikit-learn.
_MODULES = {
    "Embedder": "embedder",
    "TextClassifier": "estimators",
    "TextRegressor": "estimators",
    "load": "models",
    "match": "matches",
    "run": "pipelines",
}

if not TYPE_CHECKING:  # a type checker would take __getattr__ to mean that every name exists

    def __getattr__(name: str) -> object:
        if name not in _MODULES:
            raise AttributeError(f"module 'embedpipe' has no attribute {name!r}")
        return getattr(import_module(f"embedpipe.api.{_MODULES[name]}"), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
