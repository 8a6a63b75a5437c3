"""The command line. A command imports its heavy libraries when it runs, so that --help is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable, Sequence
from typing import Annotated, NoReturn

import typer

from embedpipe import __version__
from embedpipe.cli import (
    apply,
    cache,
    demo,
    generate,
    label,
    match,
    plan,
    serve,
    stages,
    sweep,
    test,
    tokenizer,
    train,
)
from embedpipe.cli.command import EXIT_INPUT_ERROR, command
from embedpipe.cli.terminal import Terminal, discard_standard_error
from embedpipe.errors import InputError


def _show_version(requested: bool) -> None:
    if requested:
        typer.echo(f"embedpipe {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """From a table of texts or text pairs, labelled or not, to a trustworthy model and a scored file."""


def build_app() -> typer.Typer:
    """Return the application with all its commands, in the panels of `--help`."""
    app = typer.Typer(callback=_root, no_args_is_help=True, pretty_exceptions_enable=False)
    function: Callable[..., None]
    everyday = (
        label.label,
        train.train,
        test.test,
        apply.score,
        serve.serve,
        match.match,
        apply.encode,
        demo.demo,
    )
    for function in everyday:
        app.command(rich_help_panel="Everyday work")(command(function))

    for function in train.init, stages.run, stages.status, sweep.sweep:
        app.command(rich_help_panel="Stages")(command(function))
    for name, (stage, description) in stages.stage_commands().items():
        app.command(name, help=description, rich_help_panel="Stages")(command(stage))

    cache_group = _group(
        "Inspect, verify, compact or prune the embedding cache.",
        [cache.info, cache.verify, cache.compact, cache.prune],
    )
    app.add_typer(cache_group, name="cache", rich_help_panel="Cache")

    app.command(rich_help_panel="Toolbox")(command(generate.generate))
    tokenizer_group = _group(
        "Train a tokenizer, or inspect how one splits the texts of a file.",
        [tokenizer.train, tokenizer.inspect],
    )
    app.add_typer(tokenizer_group, name="tokenizer", rich_help_panel="Toolbox")
    plan_group = _group(
        "Estimate model sizes, losses, compute budgets and run times.",
        [plan.size, plan.loss, plan.optimal, plan.run],
    )
    app.add_typer(plan_group, name="plan", rich_help_panel="Toolbox")
    return app


def _group(description: str, functions: Sequence[Callable[..., None]]) -> typer.Typer:
    group = typer.Typer(help=description, no_args_is_help=True)
    for function in functions:
        group.command()(command(function))
    return group


def main() -> None:
    _prepare_streams()
    # Imports create many long-lived objects. Garbage collection would take an eighth of a short run.
    gc.set_threshold(100_000)
    atexit.register(gc.freeze)
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty() or "--quiet" in sys.argv:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    if "TORCHELASTIC_RUN_ID" in os.environ and os.environ.get("WORLD_SIZE", "1") != "1":
        _under_torchrun()
    else:
        _run()


def _prepare_streams() -> None:
    """Make the standard streams usable under an ASCII locale, or with standard error closed."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Arguments and file names now need Python's UTF-8 mode, which can only be set at start-up.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if sys.stderr is None:
        discard_standard_error()  # otherwise the next file that is opened would get its descriptor
        sys.stderr = os.fdopen(2, "w", encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _run() -> None:
    # By default these signals end the process at once, which would leave temporary copies of texts behind.
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_DFL:  # a signal that nohup ignores stays ignored
            signal.signal(number, _exit)
    build_app()(prog_name="embedpipe")


def _exit(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal sends it twice
    sys.exit(128 + number)


def _under_torchrun() -> None:
    """Run the command in the first process. The other processes only help with training."""
    from embedpipe.pipeline import torchrun

    is_first = torchrun.join()
    try:
        if is_first:
            _run()
        else:
            torchrun.assist()
    except InputError as error:
        Terminal().error(str(error))
        sys.exit(EXIT_INPUT_ERROR)
    finally:
        torchrun.leave()
