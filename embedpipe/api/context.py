"""What every call from Python shares: its reporter, its runtime and the parsing of its arguments."""

import logging
import os
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from numbers import Integral
from pathlib import Path

from embedpipe.api.flags import Spellings, translate_flags
from embedpipe.errors import EmbedpipeError, InputError
from embedpipe.reporting import Code, Notice, Reporter
from embedpipe.runtime import ARTIFACTS, ARTIFACTS_VARIABLE, Runtime
from embedpipe.threads import usable_cores

PathLike = str | os.PathLike[str]

_LOGGER = logging.getLogger("embedpipe")
_LOGGER.addHandler(logging.NullHandler())  # without a handler, Python would print the warnings


class Log(Reporter):
    """The reporter of a call from Python. It translates the flags in each message, and logs the result."""

    def __init__(self, spellings: Spellings) -> None:
        super().__init__()
        self.spellings = spellings
        self.ignored_codes: set[Code] = set()
        self._user_values: set[str] = set()

    def add_user_values(self, *values: object) -> None:
        """Record the caller's paths and settings, so that a message shows them unchanged."""
        for value in values:
            if isinstance(value, os.PathLike):
                self._user_values.add(os.fspath(value))
            elif isinstance(value, str) and value not in self.spellings:  # messages quote a column's name
                self._user_values.add(value)
            elif isinstance(value, Mapping):
                self.add_user_values(*value.values())
            elif isinstance(value, list | tuple):
                self.add_user_values(*value)

    def translate(self, message: str) -> str:
        return translate_flags(message, self.spellings, self._user_values)

    def warn(self, code: Code, message: str) -> None:
        if code not in self.ignored_codes:
            super().warn(code, self.translate(message))

    def show_warning(self, notice: Notice) -> None:
        _LOGGER.warning("%s: %s", notice.code, notice.message)

    def note(self, message: str) -> None:
        _LOGGER.info("%s", self.translate(message))

    def waiting(self, message: str) -> None:
        _LOGGER.warning("%s", self.translate(message))


@contextmanager
def python_call(spellings: Spellings, *user_values: object) -> Iterator[Log]:
    """Yield the reporter for one call, and translate the flags in any error that the call raises.

    The body of every public function and method runs inside this block.
    """
    log = Log(spellings)
    log.add_user_values(*user_values)
    try:
        yield log
    except EmbedpipeError as error:
        error.args = (log.translate(str(error)),)
        raise


def runtime_for(artifacts: PathLike | None, device: str, threads: int | None, log: Log) -> Runtime:
    """Return the runtime. Its path is absolute, because a model may outlive a change of working directory."""
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads is {threads!r}. Give a positive integer, or None for all cores.")
    folder = as_path(artifacts or os.environ.get(ARTIFACTS_VARIABLE) or ARTIFACTS).absolute()
    log.add_user_values(folder, folder.parent)  # by default, the parent is the working directory
    return Runtime(folder, device, int(threads or usable_cores()), reporter=log)


def warnings_of(reporter: Reporter) -> list[dict[str, str]]:
    """Return the warnings in the form that `--json` prints."""
    return [{"code": notice.code.value, "message": notice.message} for notice in reporter.warnings]


def as_path(path: PathLike) -> Path:
    if "://" in os.fspath(path):
        raise InputError(f"{path} is a URL, which only the command line accepts. Give a local path.")
    return Path(path).expanduser()


def as_names(columns: object) -> list[str]:
    """Return a list of column names, given one name, several or None."""
    if columns is None:
        return []
    if isinstance(columns, Iterable) and not isinstance(columns, str):
        return list(map(str, columns))
    return [str(columns)]
