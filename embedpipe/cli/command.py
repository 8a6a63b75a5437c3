"""What every command shares: groups of options, and turning errors into a message and an exit code."""

import errno
import functools
import inspect
from collections.abc import Callable, Mapping
from copy import copy
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Annotated, Any, NoReturn, get_args, get_origin

import typer

from embedpipe import s3
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import GateError, InputError

MISTAKE, GATE, INTERRUPTED = 2, 3, 130


def command(function: Callable[..., None]) -> Callable[..., None]:
    """A Typer callback for `function`. A parameter that is a dataclass stands for one option per field."""
    parameters = inspect.signature(function).parameters.values()
    groups: dict[str, Any] = {p.name: p.annotation for p in parameters if is_dataclass(p.annotation)}
    flat = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=_keeping_urls(option.annotation))
        for p in parameters
        for option in (inspect.signature(p.annotation).parameters.values() if p.name in groups else [p])
    ]

    @functools.wraps(function)
    def callback(**given: Any) -> None:
        for name, group in groups.items():
            given[name] = group(**{field.name: given.pop(field.name) for field in fields(group)})
        terminal = given["terminal"]
        try:
            function(**given)
        except InputError as error:
            _fail(terminal, str(error), MISTAKE)
        except GateError as error:
            _fail(terminal, str(error), GATE, error.results)
        except BrokenPipeError:
            raise  # Typer leaves quietly
        except OSError as error:
            _fail(terminal, _explain(error), MISTAKE)
        except KeyboardInterrupt:
            _fail(
                terminal,
                "Interrupted. Run the same command to go on from the work that is done.",
                INTERRUPTED,
            )

    callback.__signature__ = inspect.Signature(flat)  # type: ignore[attr-defined]
    callback.__annotations__ = {option.name: option.annotation for option in flat}
    return callback


def _keeping_urls(annotation: Any) -> Any:
    """Typer would make a plain `Path` of a URL, and so change its key."""
    if get_origin(annotation) is not Annotated:
        return annotation
    kind, option = get_args(annotation)
    if kind not in (Path, Path | None, list[Path]):
        return annotation
    option = copy(option)
    option.parser = s3.path_or_url
    return Annotated[kind, option]


def _fail(terminal: Terminal, message: str, code: int, results: Mapping[str, Any] | None = None) -> NoReturn:
    terminal.error(message, results)
    raise typer.Exit(code)


def _explain(error: OSError) -> str:
    place = f"{error.filename}: " if error.filename else ""
    cause = (error.strerror or str(error)).rstrip(".")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        return f"{place}{cause}. Change its permissions, or choose another place with --artifacts or --out."
    if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return (
            f"{place}{cause}. Free some space for --artifacts and --out, then run the same command to go on "
            "from the work that is done."
        )
    return f"{place}{cause}. Check the paths given, and the disk."
