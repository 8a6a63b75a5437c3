"""Heads: the small models that are fitted on feature blocks."""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from embedpipe.config.section import Section
    from embedpipe.heads.link import OutputShape
    from embedpipe.heads.problem import Fitted, Problem


def fit_head(name: str, problem: "Problem", settings: "Section") -> "Fitted":
    """Call `fit` of the module with this name.

    Each head's library takes about a second to import, so a worker imports only the one that it needs.
    """
    return import_module(f"{__name__}.{name}").fit(problem, settings)


def has_too_many_classes(settings: "Section", output: "OutputShape") -> bool:
    """Whether the head's `max_classes` setting, if it has one, is below the number of outputs."""
    max_classes = getattr(settings, "max_classes", "all")
    return isinstance(max_classes, int) and output.size > max_classes
