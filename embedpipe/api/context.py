"""Where and how a call from Python runs."""

import logging
import os
from collections.abc import Iterable
from dataclasses import asdict
from numbers import Integral
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.reporting import Notice, Reporter
from embedpipe.runtime import ARTIFACTS, ARTIFACTS_VARIABLE, Runtime
from embedpipe.threads import usable_cores

PathLike = str | os.PathLike[str]

_LOGGER = logging.getLogger("embedpipe")
_LOGGER.addHandler(logging.NullHandler())  # or Python would print warnings unasked


class Log(Reporter):
    def show_warning(self, notice: Notice) -> None:
        _LOGGER.warning("%s: %s", notice.code, notice.message)

    def note(self, message: str) -> None:
        _LOGGER.info("%s", message)

    def waiting(self, message: str) -> None:
        _LOGGER.warning("%s", message)


def runtime_for(artifacts: PathLike | None, device: str, threads: int | None) -> Runtime:
    """Its paths are absolute, as what is loaded with it may outlive a change of folder."""
    if threads is not None and not (isinstance(threads, Integral) and threads >= 1):
        raise InputError(f"threads is {threads!r}. Give a whole number from 1, or None for all cores.")
    folder = as_path(artifacts or os.environ.get(ARTIFACTS_VARIABLE) or ARTIFACTS).absolute()
    return Runtime(folder, device, int(threads or usable_cores()), reporter=Log())


def warnings_of(reporter: Reporter) -> list[dict[str, str]]:
    """As `--json` lists them."""
    return [asdict(notice) | {"code": notice.code.value} for notice in reporter.warnings]


def as_path(given: PathLike) -> Path:
    if "://" in os.fspath(given):
        raise InputError(f"{given} is a URL, which only the commands take. Give a path on a disk.")
    return Path(given).expanduser()


def as_names(given: object) -> list[str]:
    """One column's name, or several."""
    if isinstance(given, Iterable) and not isinstance(given, str):
        return list(map(str, given))
    return [] if given is None else [str(given)]
