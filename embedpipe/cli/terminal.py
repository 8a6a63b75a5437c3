"""Results on standard output. Progress, warnings and errors on standard error."""

import json
import os
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass
from typing import Annotated, Any

from typer import Option

from embedpipe.errors import GateError
from embedpipe.reporting import Advance, Code, Notice, Reporter

_PANEL = "Output"


@dataclass
class Terminal(Reporter):
    as_json: Annotated[
        bool, Option("--json", help="Print the result as one JSON object.", rich_help_panel=_PANEL)
    ] = False
    quiet: Annotated[
        bool, Option("--quiet", help="Show no progress. Warnings stay.", rich_help_panel=_PANEL)
    ] = False
    fail_on: Annotated[
        list[Code] | None,
        Option(
            metavar="CODE",
            help="Stop with exit code 3 at a warning with this code, and leave --out as it was.",
            rich_help_panel=_PANEL,
        ),
    ] = None

    def __post_init__(self) -> None:
        super().__init__()
        self.draws_bars = sys.stderr.isatty() and not self.quiet

    def show_warning(self, notice: Notice) -> None:
        if notice.code in (self.fail_on or ()):
            raise GateError(f"--fail-on {notice.code}: {notice.message}")
        self._aside(f"Warning ({notice.code}): {notice.message}")

    def note(self, message: str) -> None:
        if not self.quiet:
            self._aside(message)

    def waiting(self, message: str) -> None:
        self._aside(message)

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

    def result(self, data: Mapping[str, Any], lines: Iterable[str]) -> None:
        """Print `data` for a program, or `lines` for a person."""
        if self.as_json:
            lines = [json.dumps({**data, "warnings": [asdict(notice) for notice in self.warnings]}, indent=2)]
        sys.stdout.writelines(f"{line}\n" for line in lines)
        sys.stdout.flush()

    def error(self, message: str, results: Mapping[str, Any] | None = None) -> None:
        self._aside(f"Error: {message}")
        self.result({**(results or {}), "error": message}, [])

    def _aside(self, line: str) -> None:
        try:
            sys.stderr.write(f"{line}\n")
            sys.stderr.flush()
        except OSError:  # whoever read it has gone
            discard_standard_error()


def discard_standard_error() -> None:
    nowhere = os.open(os.devnull, os.O_WRONLY)
    os.dup2(nowhere, 2)
    os.set_inheritable(2, True)


def aligned(rows: Sequence[Sequence[str]]) -> list[str]:
    """Rows as indented columns. A user's text in them cannot send codes to the terminal."""
    from rich.cells import cell_len, set_cell_size

    rows = [[cell if cell.isprintable() else repr(cell) for cell in row] for row in rows]
    widths = [max(map(cell_len, column)) for column in zip(*rows, strict=True)]
    return [f"  {'  '.join(map(set_cell_size, row, widths))}".rstrip() for row in rows]
