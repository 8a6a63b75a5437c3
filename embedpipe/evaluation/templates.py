"""Templates that escape whatever they are given."""

import re
from unicodedata import bidirectional

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from embedpipe.evaluation import METRIC_NAMES

_HANDLE_OR_LINK = re.compile(r"@\w+|https?://\S+")
_PLACE_TO_BREAK = re.compile(r"(?<=[_./|])(?=\w)|(?<=[a-z])(?=[A-Z])")


def score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:,.3f}"


def amount(value: float) -> str:
    """A number in the target's own unit, of any size."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def direction(text: str) -> str:
    """That of most of its letters. A browser would go by the first, which is often that of `@user`."""
    kinds = list(map(bidirectional, _HANDLE_OR_LINK.sub("", text)))
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def breakable(name: str) -> Markup:
    """A line may then break between the words of `card_payment_fee`, and need not within one."""
    return Markup("<wbr>").join(_PLACE_TO_BREAK.split(name))


_ENVIRONMENT = Environment(
    loader=PackageLoader("embedpipe.evaluation", "."),
    autoescape=True,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
_ENVIRONMENT.filters |= {
    "score": score,
    "amount": amount,
    "direction": direction,
    "breakable": breakable,
    "percent": "{:.1%}".format,
    "metric_name": METRIC_NAMES.get,
    "thousands": "{:,}".format,
}


def template(name: str) -> Template:
    return _ENVIRONMENT.get_template(name)
