"""embedpipe's errors, and helpers for their messages. A message gives the place, the cause and the fix."""

from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from importlib.util import find_spec


class EmbedpipeError(Exception):
    """The base class of the errors that embedpipe raises on purpose.

    Examples
    --------
    >>> import embedpipe
    >>> try:
    ...     embedpipe.load("no-such-folder")
    ... except embedpipe.EmbedpipeError as error:
    ...     print(type(error).__name__)
    InputError
    """


class InputError(EmbedpipeError):
    """A file, a setting or an argument cannot be used as given.

    The message gives the place, the cause and the fix. From an estimator's `fit`, the error is also a
    `ValueError`.

    Examples
    --------
    >>> import embedpipe
    >>> try:
    ...     embedpipe.match(["a", "b"], top_k=0)
    ... except embedpipe.InputError as error:
    ...     print(error)
    `top_k` is 0. Give a number from 1 to 1,000.
    """


class GateError(EmbedpipeError):
    """A condition for keeping a result did not hold, so nothing was replaced.

    Parameters
    ----------
    message : str
        The condition that failed, and what to do about it.
    results : dict, optional
        What was measured.

    Attributes
    ----------
    results : dict
        What was measured: each gate's figures under `gates`, and each task's metrics under `tasks`.

    Examples
    --------
    >>> import embedpipe
    >>> task = {"train": "tickets.csv", "text": "text", "label": "team"}
    >>> try:
    ...     result = embedpipe.run({"tasks": {"team": task}}, out="model")
    ... except embedpipe.GateError as error:
    ...     print("The old model was kept:", error.results["gates"])
    """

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
    return f"Choose from {listing(names, limit=20)}."


def listing(values: Iterable[object], limit: int = 5) -> str:
    """Return up to `limit` values, quoted and shortened for a message, and say how many more there are."""
    shown = [repr(value[:40] if isinstance(value, str) else value) for value in values]
    rest = f" and {len(shown) - limit:,} more" if len(shown) > limit else ""
    return ", ".join(shown[:limit]) + rest


def counted(count: int, noun: str) -> str:
    """Return a count with its noun, such as "1 row", "2,000 rows" or "3 classes"."""
    if count == 1:
        return f"{count:,} {noun}"
    ending = "es" if noun.endswith("s") else "s"
    return f"{count:,} {noun}{ending}"
