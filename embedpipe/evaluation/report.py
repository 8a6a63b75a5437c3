"""The report of a model: one HTML file that works offline."""

from collections.abc import Mapping
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from embedpipe.evaluation import BASELINES


def render(tasks: Mapping[str, Any], trainings: Mapping[str, Any], pipeline: str) -> str:
    return template("report.html").render(
        baselines=BASELINES, tasks=tasks, trainings=trainings, pipeline=pipeline
    )


def template(name: str) -> Template:
    environment = Environment(
        loader=PackageLoader("embedpipe.evaluation", "."),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    environment.filters["score"] = lambda value: "undefined" if value is None else f"{value:.4f}"
    environment.filters["thousands"] = "{:,}".format
    return environment.get_template(name)
