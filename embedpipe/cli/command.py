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

EXIT_INPUT_ERROR = 2
EXIT_GATE_FAILED = 3
EXIT_INTERRUPTED = 130


def command(function: Callable[..., None]) -> Callable[..., None]:
    """Wrap `function` as a Typer command that turns errors into a message and an exit code.

    A parameter whose type is a dataclass becomes one option for each field.
    """
    groups: dict[str, type] = {}
    options: list[inspect.Parameter] = []
    for parameter in inspect.signature(function).parameters.values():
        if isinstance(parameter.annotation, type) and is_dataclass(parameter.annotation):
            groups[parameter.name] = parameter.annotation
            options += inspect.signature(parameter.annotation).parameters.values()
        else:
            options.append(parameter)
    options = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=_keeping_urls(option.annotation))
        for option in options
    ]

    @functools.wraps(function)
    def callback(**arguments: Any) -> None:
        for name, group in groups.items():
            arguments[name] = group(**{field.name: arguments.pop(field.name) for field in fields(group)})
        terminal = arguments["terminal"]
        try:
            function(**arguments)
        except InputError as error:
            _fail(terminal, str(error), EXIT_INPUT_ERROR)
        except GateError as error:
            _fail(terminal, str(error), EXIT_GATE_FAILED, error.results)
        except BrokenPipeError:
            raise  # Typer handles it without a message
        except OSError as error:
            _fail(terminal, _os_error_message(error), EXIT_INPUT_ERROR)
        except KeyboardInterrupt:
            _fail(terminal, "Interrupted. Run the same command to resume.", EXIT_INTERRUPTED)

    callback.__signature__ = inspect.Signature(options)  # type: ignore[attr-defined]
    callback.__annotations__ = {option.name: option.annotation for option in options}
    return callback


def _keeping_urls(annotation: Any) -> Any:
    """Give a path option a parser that keeps URLs intact. Typer's plain `Path` would change an S3 key."""
    if get_origin(annotation) is not Annotated:
        return annotation
    value_type, option = get_args(annotation)
    if value_type not in (Path, Path | None, list[Path]):
        return annotation
    option = copy(option)
    option.parser = s3.path_or_url
    return Annotated[value_type, option]


def _fail(
    terminal: Terminal, message: str, exit_code: int, results: Mapping[str, object] | None = None
) -> NoReturn:
    terminal.error(message, results)
    raise typer.Exit(exit_code)


def _os_error_message(error: OSError) -> str:
    prefix = f"{error.filename}: " if error.filename else ""
    cause = (error.strerror or str(error)).rstrip(".")
    if error.errno in (errno.EACCES, errno.EPERM, errno.EROFS):
        fix = "Change its permissions, or choose another path with --artifacts or --out."
    elif error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        fix = "Free some space for --artifacts and --out, then run the same command to resume."
    else:
        fix = "Check the paths and the disk."
    return f"{prefix}{cause}. {fix}"
