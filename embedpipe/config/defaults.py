"""The default ensemble. Its values were chosen on out-of-fold scores over public training files."""

from collections.abc import Callable
from typing import Any

_ENSEMBLE: dict[str, Any] = {
    "features": {"text": ["vector", "lexical"], "pair": "auto"},
    "stacking": {},
    "heads": {
        "boosting": {"learning_rate": 0.05, "leaves": 8},
        "forest": {"trees": 100, "min_leaf": 5, "max_rows": 5000, "max_classes": 20},
        "linear": {},
        "mlp": {"hidden": 192, "epochs": 8, "batch_size": 128, "learning_rate": 2e-3},
    },
}


def with_default_ensemble(
    document: dict[str, Any], override: Callable[[dict[str, Any]], dict[str, Any]] = dict
) -> dict[str, Any]:
    """A pipeline that names no head gets the ensemble, under whatever else it sets.

    An override then adjusts a head of the ensemble, but it may bring the only encoder.
    """
    if document.get("heads", {}) != {}:
        return override(document)
    document = override(merged(_ENSEMBLE, document))
    encoders = document.get("encoders", {"main": {}})
    windows = {name: {"windows": "auto"} for name in encoders} if isinstance(encoders, dict) else {}
    return merged({"encoders": windows}, document)


def merged(under: dict[str, Any], over: dict[str, Any]) -> dict[str, Any]:
    """A copy of both documents in one. Where they differ, `over` holds."""
    both = under | over
    for key, value in both.items():
        if isinstance(value, dict):
            both[key] = merged(below if isinstance(below := under.get(key), dict) else {}, value)
    return both
