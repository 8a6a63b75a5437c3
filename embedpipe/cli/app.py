"""The command line. A command imports its heavy libraries when it runs, so that --help is quick."""

import atexit
import gc
import io
import os
import signal
import sys
from collections.abc import Callable
from typing import Annotated, NoReturn

import typer

from embedpipe import __version__
from embedpipe.cli import apply, cache, demo, generate, match, plan, stages, sweep, test, tokenizer, train
from embedpipe.cli.command import MISTAKE, command
from embedpipe.cli.terminal import Terminal, discard_standard_error
from embedpipe.errors import InputError


def _show_version(asked: bool) -> None:
    if asked:
        typer.echo(f"embedpipe {__version__}")
        raise typer.Exit


def _root(
    version: Annotated[
        bool, typer.Option("--version", help="Show the version.", callback=_show_version, is_eager=True)
    ] = False,
) -> None:
    """From a labelled table of texts or text pairs to a trustworthy model and a scored file."""


def build_app() -> typer.Typer:
    app = typer.Typer(callback=_root, no_args_is_help=True, pretty_exceptions_enable=False)
    for everyday in train.train, apply.score, test.test, apply.encode, match.match, demo.demo:
        app.command(rich_help_panel="Everyday work")(command(everyday))
    for whole in train.init, stages.run, stages.status, sweep.sweep:
        app.command(rich_help_panel="Stages")(command(whole))
    for name, (stage, purpose) in stages.stage_commands().items():
        app.command(name, help=purpose, rich_help_panel="Stages")(command(stage))
    upkeep = _group(
        "Inspect, verify, compact or prune the embedding cache.",
        cache.info,
        cache.verify,
        cache.compact,
        cache.prune,
    )
    app.add_typer(upkeep, name="cache", rich_help_panel="Cache")
    app.command(rich_help_panel="Toolbox")(command(generate.generate))
    tokenizers = _group("Train a tokenizer, or see how one fits a file.", tokenizer.train, tokenizer.inspect)
    app.add_typer(tokenizers, name="tokenizer", rich_help_panel="Toolbox")
    plans = _group(
        "Work out sizes, losses, compute budgets and run times.", plan.size, plan.loss, plan.optimal, plan.run
    )
    app.add_typer(plans, name="plan", rich_help_panel="Toolbox")
    return app


def _group(purpose: str, *functions: Callable[..., None]) -> typer.Typer:
    group = typer.Typer(help=purpose, no_args_is_help=True)
    for function in functions:
        group.command()(command(function))
    return group


def main() -> None:
    _prepare_streams()
    # Imports make many lasting objects, and walking over them would take an eighth of a short run.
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
    """Neither an ASCII locale nor a closed standard error may fail a job."""
    if sys.getfilesystemencoding() == "ascii" and os.environ.get("PYTHONUTF8") != "1":
        # Only Python's UTF-8 mode reads arguments and file names rightly then, and it is set at the start.
        os.execve(sys.executable, [sys.executable, *sys.orig_argv[1:]], os.environ | {"PYTHONUTF8": "1"})
    if sys.stderr is None:
        discard_standard_error()  # or the next file to be opened would take its place
        sys.stderr = os.fdopen(2, "w", encoding="utf-8", errors="backslashreplace")
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")


def _run() -> None:
    """These signals would end the process at once, and leave temporary copies of the user's texts behind."""
    for number in signal.SIGTERM, getattr(signal, "SIGHUP", signal.SIGTERM):
        if signal.getsignal(number) is signal.SIG_DFL:  # under nohup it is ignored, and stays so
            signal.signal(number, _exit)
    build_app()(prog_name="embedpipe")


def _exit(number: int, _frame: object) -> NoReturn:
    signal.signal(number, signal.SIG_IGN)  # a closing terminal sends it twice
    sys.exit(128 + number)


def _under_torchrun() -> None:
    from embedpipe.pipeline import torchrun

    is_first = torchrun.join()
    try:
        _run() if is_first else torchrun.assist()
    except InputError as error:
        Terminal().error(str(error))
        sys.exit(MISTAKE)
    finally:
        torchrun.leave()
