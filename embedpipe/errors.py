"""The errors that embedpipe raises on purpose. A message gives the place, the cause and the fix."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec


class EmbedpipeError(Exception):
    """The base of every error below."""


class InputError(EmbedpipeError):
    """A file, a setting or an argument cannot be used as given."""


class GateError(EmbedpipeError):
    """A condition for keeping a result did not hold."""

    def __init__(self, message: str, results: Mapping[str, object] | None = None) -> None:
        super().__init__(message)
        self.results = dict(results or {})  # what was measured, as `--json` gives it


def require_extra(feature: str, package: str, extra: str) -> None:
    if not find_spec(package):
        raise InputError(
            f'{feature} needs the package {package}. Install the extra: pip install "embedpipe[{extra}]".'
        )


def first_line(error: Exception) -> str:
    """A library's error, short enough to quote in a message."""
    return (str(error).strip() or type(error).__name__).splitlines()[0]


def suggest(wrong: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one, or the choices."""
    names = list(known)
    if nearest := get_close_matches(wrong, names, n=1):
        return f"Did you mean {nearest[0]!r}?"
    return f"Choose from {listing(names, most=20)}."


def listing(values: Iterable[object], most: int = 5) -> str:
    """The first few values, quoted and shortened for a message."""
    shown = [repr(value[:40] if isinstance(value, str) else value) for value in values]
    rest = f" and {len(shown) - most:,} more" if len(shown) > most else ""
    return ", ".join(shown[:most]) + rest


def counted(count: int, noun: str) -> str:
    """'1 row', '2,000 rows'."""
    plural = "" if count == 1 else "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{plural}"
