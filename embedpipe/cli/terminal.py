"""Printing results to standard output, and progress, warnings and errors to standard error."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated

from typer import Option

from embedpipe.errors import GateError
from embedpipe.reporting import Advance, Code, Notice, Reporter

_PANEL = "Output"


@dataclass
class Terminal(Reporter):
    """The reporter of the command line. Its fields are options of every command."""

    as_json: Annotated[
        bool, Option("--json", help="Print the result as one JSON object.", rich_help_panel=_PANEL)
    ] = False
    quiet: Annotated[
        bool, Option("--quiet", help="Hide progress, but still show warnings.", rich_help_panel=_PANEL)
    ] = False
    fail_on: Annotated[
        list[Code] | None,
        Option(
            metavar="CODE",
            help="Treat a warning with this code as an error: exit with code 3 and leave --out unchanged.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__init__()
        self.draws_bars = sys.stderr.isatty() and not self.quiet

    def show_warning(self, notice: Notice) -> None:
        if notice.code in (self.fail_on or ()):
            raise GateError(f"--fail-on {notice.code}: {notice.message}")
        self._write_to_stderr(f"Warning ({notice.code}): {notice.message}")

    def note(self, message: str) -> None:
        if not self.quiet:
            self._write_to_stderr(message)

    def waiting(self, message: str) -> None:
        self._write_to_stderr(message)

    @contextmanager
    def progress(self, label: str, total: int) -> Iterator[Advance]:
        if not self.draws_bars:
            self.note(label)
            yield lambda units: None
            return
        from rich import progress
        from rich.console import Console

        columns = (
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.MofNCompleteColumn(),
            progress.TimeRemainingColumn(elapsed_when_finished=True),
        )
        with progress.Progress(*columns, console=Console(stderr=True), refresh_per_second=4) as bars:
            bar = bars.add_task(label, total=total)
            yield lambda units: bars.advance(bar, units)
            bars.update(bar, completed=total)

    def result(self, data: Mapping[str, object], lines: Iterable[str]) -> None:
        """Print `data` with --json, and otherwise `lines`."""
        if self.as_json:
            warnings = [asdict(notice) for notice in self.warnings]
            lines = [json.dumps({**data, "warnings": warnings}, indent=2)]
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()

    def error(self, message: str, results: Mapping[str, object] | None = None) -> None:
        self._write_to_stderr(f"Error: {message}")
        self.result({**(results or {}), "error": message}, [])

    def _write_to_stderr(self, line: str) -> None:
        try:
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()
        except OSError:  # the reader has closed the pipe
            discard_standard_error()


def discard_standard_error() -> None:
    """Point standard error at the null device."""
    null_device = os.open(os.devnull, os.O_WRONLY)
    os.dup2(null_device, 2)
    os.set_inheritable(2, True)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Format rows as indented, aligned columns. Control characters in a cell are escaped."""
    from rich.cells import cell_len, set_cell_size

    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [f"  {'  '.join(map(set_cell_size, row, widths))}".rstrip() for row in rows]
