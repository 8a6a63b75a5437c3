"""The command line. A command imports its heavy libraries when it runs, so that --help is quick."""

import os
import sys
from typing import Annotated

import typer

from embedpipe import __version__
from embedpipe.cli import apply, cache, demo, stages, sweep, test, train
from embedpipe.cli.command import command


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
    for everyday in train.train, apply.score, test.test, apply.encode, demo.demo:
        app.command(rich_help_panel="Everyday work")(command(everyday))
    for whole in train.init, stages.run, stages.status, sweep.sweep:
        app.command(rich_help_panel="Stages")(command(whole))
    for name, (stage, purpose) in stages.stage_commands().items():
        app.command(name, help=purpose, rich_help_panel="Stages")(command(stage))
    upkeep = typer.Typer(help="Inspect, verify, compact or prune the embedding cache.", no_args_is_help=True)
    for chore in cache.info, cache.verify, cache.compact, cache.prune:
        upkeep.command()(command(chore))
    app.add_typer(upkeep, name="cache", rich_help_panel="Cache")
    return app


def main() -> None:
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")
    os.environ.setdefault("HF_HUB_VERBOSITY", "error")
    if not sys.stderr.isatty() or "--quiet" in sys.argv:
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
    build_app()(prog_name="embedpipe")
