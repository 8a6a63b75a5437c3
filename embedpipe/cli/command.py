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
from embedpipe.s3 import Location

EXIT_INPUT_ERROR = 2
EXIT_GATE_FAILED = 3
EXIT_INTERRUPTED = 130
_PATH_TYPES = Path, Path | None, list[Path]
_LOCATION_TYPES = Location, Location | None, list[Location], list[Location] | None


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
    typer_options = [
        option.replace(kind=inspect.Parameter.KEYWORD_ONLY, annotation=_as_text(option.annotation))
        for option in options
    ]

    @functools.wraps(function)
    def callback(**arguments: Any) -> None:
        def take_group(group: type) -> Any:
            return group(**{field.name: arguments.pop(field.name) for field in fields(group)})

        terminal = take_group(Terminal)
        try:
            for option in options:
                if option.name in arguments:
                    arguments[option.name] = _parse_paths(option, arguments[option.name])
            for name, group in groups.items():
                arguments[name] = terminal if group is Terminal else take_group(group)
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

    callback.__signature__ = inspect.Signature(typer_options)  # type: ignore[attr-defined]
    callback.__annotations__ = {option.name: option.annotation for option in typer_options}
    return callback


def _as_text(annotation: Any) -> Any:
    """Have Typer pass a path on as it was typed. It would turn a URL into a `Path`, and change its key."""
    if _value_type(annotation) not in _PATH_TYPES + _LOCATION_TYPES:
        return annotation
    value_type, option = get_args(annotation)
    option = copy(option)
    option.parser = str
    is_list = value_type in (list[Path], list[Location], list[Location] | None)
    return Annotated[list[Path] | None if is_list else Path | None, option]


def _parse_paths(parameter: inspect.Parameter, value: Any) -> Any:
    """Convert what `_as_text` left as text. Only a `Location` may be a URL."""
    value_type = _value_type(parameter.annotation)
    if value is None or value_type not in _PATH_TYPES + _LOCATION_TYPES:
        return value

    def parse(text: str) -> Location:
        if value_type in _LOCATION_TYPES:
            return s3.parse_location(text)
        option = get_args(parameter.annotation)[1]
        is_option = isinstance(option, typer.models.OptionInfo)
        return s3.parse_local_path(
            text, f"--{parameter.name.replace('_', '-')}" if is_option else option.metavar
        )

    return list(map(parse, value)) if isinstance(value, list | tuple) else parse(value)


def _value_type(annotation: Any) -> Any:
    return get_args(annotation)[0] if get_origin(annotation) is Annotated else None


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
