"""Templates that escape whatever they are given."""

from jinja2 import Environment, PackageLoader, StrictUndefined, Template

from embedpipe.evaluation import METRIC_NAMES

_ENVIRONMENT = Environment(
    loader=PackageLoader("embedpipe.evaluation", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "score": lambda value: "undefined" if value is None else f"{value:,.3f}",
    "percent": "{:.1%}".format,
    "metric_name": METRIC_NAMES.get,
    "thousands": "{:,}".format,
}


def template(name: str) -> Template:
    return _ENVIRONMENT.get_template(name)
