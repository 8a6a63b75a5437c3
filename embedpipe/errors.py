"""embedpipe's errors, and helpers for their messages. A message gives the place, the cause and the fix."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec


class EmbedpipeError(Exception):
    """The base class of the errors that embedpipe raises deliberately."""


class InputError(EmbedpipeError):
    """A file, a setting or an argument cannot be used as given."""


class GateError(EmbedpipeError):
    """A result did not meet a required condition, such as a minimum score."""

    def __init__(self, message: str, results: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.results = dict(results or {})  # what was measured, as `--json` gives it


def require_extra(feature: str, package: str, extra: str) -> None:
    """Raise if an optional package is missing, and name the pip extra that installs it."""
    if not find_spec(package):
        raise InputError(
            f'{feature} needs the package {package}. Install the extra: pip install "embedpipe[{extra}]".'
        )


def first_line(error: Exception) -> str:
    """Return the first line of a library's error, which is short enough to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def suggest(unknown: str, known: Iterable[str]) -> str:
    """Return a sentence that suggests the closest known name, or else lists the choices."""
    names = list(known)
    if nearest := get_close_matches(unknown, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {listing(names, most=20)}."


def listing(values: Iterable[object], most: int = 5) -> str:
    """Return up to `most` values, quoted and shortened for a message, and say how many more there are."""
    shown = [repr(value[:40] if isinstance(value, str) else value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row", "2,000 rows" or "3 classes"."""
    if count == 1:
        return f"{count:,} {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
