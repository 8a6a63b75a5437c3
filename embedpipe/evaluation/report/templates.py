"""Templates that escape whatever they are given."""

import re
from itertools import pairwise
from unicodedata import bidirectional

from jinja2 import Environment, PackageLoader, StrictUndefined, Template
from markupsafe import Markup

from embedpipe.targets import METRICS

_HANDLE_OR_LINK = re.compile(r"@\w+|https?://\S+")
_LONG_WORD = re.compile(r"\S{29,}")  # it may not fit across a phone
_WORD_BOUNDARY = re.compile(r"(?<=[_./|])(?=\w)|(?<=[a-z])(?=[A-Z])")


def score(value: float | None) -> str:
    return "undefined" if value is None else f"{value:,.3f}"


def amount(value: float) -> str:
    """A number in the target's own unit, of any size."""
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"


def direction(text: str) -> str:
    """The direction of most of its letters. A browser would use the first letter, often that of `@user`."""
    kinds = list(map(bidirectional, _HANDLE_OR_LINK.sub("", text)))
    return "rtl" if kinds.count("R") + kinds.count("AL") > kinds.count("L") else "ltr"


def breakable(text: str) -> Markup:
    """Let a line break between the words of a long name such as `card_payment_...`."""
    offsets = [
        word.start() + gap.start()
        for word in _LONG_WORD.finditer(text)
        for gap in _WORD_BOUNDARY.finditer(word[0])
    ]
    return Markup("<wbr>").join(text[start:end] for start, end in pairwise([0, *offsets, len(text)]))


_ENVIRONMENT = Environment(
    loader=PackageLoader("embedpipe.evaluation.report", "."),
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
    "metric_title": lambda name: METRICS[name].title,
    "thousands": "{:,}".format,
}


def template(name: str) -> Template:
    return _ENVIRONMENT.get_template(name)
