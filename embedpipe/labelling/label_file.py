"""The file of labels. People and other processes change it too, so every edit starts from what is on disk."""

import re
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, replace
from pathlib import Path
from threading import RLock

from embedpipe.errors import InputError, counted, listing
from embedpipe.files import atomic_file, sync, workspace
from embedpipe.labelling.history import History
from embedpipe.labelling.pool import RESERVED_KEYS, Pool, text_key
from embedpipe.labelling.sheets import open_sheet
from embedpipe.privacy import PRIVATE, restrict
from embedpipe.reporting import Reporter
from embedpipe.tables.documents import join_cells
from embedpipe.tables.gaps import is_spreadsheet_error
from embedpipe.tables.picks import INFORMATIVE, LABEL, PICKED, RANDOM, ROW, SUGGESTION
from embedpipe.tables.table import find_column, name_key

# A spreadsheet may rewrite such a cell as a number, a date, or the result of a formula.
_MAY_BE_REWRITTEN = re.compile(r"(?=.*\d).{1,24}|[=+\-@].*", re.DOTALL)
_VALUE = re.compile(r"(?=.*\d)[\W\d]*(?:E|[AP]M|[^\W\d]{3})?[\W\d]*")  # such as 1.2E+16 or 02-Jan
_QUIET_SECONDS = 0.1


@dataclass(frozen=True)
class Entry:
    """A row of the file that has a text."""

    line: int  # its row of the sheet
    id: str
    text: str
    key: int  # of its text, as the source file has it
    label: str
    picked: str  # empty for a row that someone has added
    is_in_place: bool  # the source file has this text at this id

    @property
    def is_random(self) -> bool:
        return self.picked == RANDOM


@dataclass(frozen=True)
class Pick:
    row: int  # of the pool
    suggestion: str


class LabelFile:
    """Apart from `current_entries`, use it only inside `opened`."""

    def __init__(self, path: Path, pool: Pool, umask: int, reporter: Reporter) -> None:
        self.name = str(path)
        self._path = path.resolve()  # a link must stay a link
        self._pool = pool
        self._umask = umask
        self._reporter = reporter
        self._header = [ROW, *pool.columns, SUGGESTION, LABEL, PICKED]
        self._signature: object = "not read"
        self._lock = RLock()
        self.entries: list[Entry] = []
        self.history = History()

    @contextmanager
    def opened(self) -> Iterator["LabelFile"]:
        """Shut out other threads and processes, and bring `entries` up to date."""
        self._path.parent.mkdir(parents=True, exist_ok=True)
        with self._lock, workspace(self._path, self._reporter) as folder:
            restrict(folder, PRIVATE)
            self._draft_folder = folder
            try:
                if self._signature != _signature(self._path):
                    self._read()
                yield self
            except BaseException:
                self._signature = "not read"  # the sheet may hold an edit that was not saved
                raise

    def current_entries(self) -> list[Entry]:
        """The rows as they are on disk now."""
        with self._lock:
            if self._signature == _signature(self._path):
                return list(self.entries)
            with self.opened():
                return list(self.entries)

    def add(self, picks: Sequence[Pick]) -> None:
        if picks:
            self._append(picks)
            self.history.rounds.append([self._pool.keys[pick.row] for pick in picks])
            self._save()

    def set_label(self, key: int, label: str) -> None:
        """Write a label, or remove one."""
        self._set_label(key, label)
        self.history.answers.pop(key, None)
        if label:
            self.history.answers[key] = label
        self._save()

    def label_of(self, key: int) -> str | None:
        """None if the file has no such text."""
        labels = [entry.label for entry in self.entries if entry.key == key]
        return max(labels, key=bool, default=None)

    def offered(self) -> list[int]:
        """The keys of the texts that are in the file or were deleted from it, the earliest first."""
        present = self._labels()
        known = self.history.keys_seen(present)
        # The file's order would not do, as it may be sorted by label.
        return [*sorted(present.keys() - set(known), key=lambda key: key % 2**32), *known]

    def _labels(self) -> dict[int, str]:
        return {entry.key: entry.label for entry in sorted(self.entries, key=lambda entry: bool(entry.label))}

    def _read(self) -> None:
        _wait_until_saved(self._path)
        self._signature = _signature(self._path)
        self._sheet = open_sheet(self._path, self._header)
        is_new = not any(map(any, self._sheet.rows))
        if is_new and self.entries:
            raise InputError(f"{self.name} has been moved or emptied. Put it back, or start `label` again.")
        if is_new:
            for column, name in enumerate(self._header):
                self._sheet.set(0, column, name)
        header_line = self._sheet.header_row(self._header) or 0
        names = self._sheet.rows[header_line]
        present = [name for name in self._header if name_key(name) in map(name_key, names)]
        # Some people delete the suggestions, so as not to be swayed by them.
        if missing := [name for name in self._header if name not in (*present, SUGGESTION)]:
            raise InputError(
                f"--out {self.name} exists, and has no column {listing(missing)}, so it is left as it is. "
                "If `label` wrote it, restore those headings, and pass the same --text. If not, choose "
                "another name."
            )
        self._columns = {name: find_column(names, name, self.name) for name in present}
        lines = range(header_line + 1, len(self._sheet.rows))
        self.entries = [entry for line in lines if (entry := self._entry(line))]
        self.history = History() if is_new else History.load(History.path_for(self._path))
        self._restore_answers()

    def _entry(self, line: int) -> Entry | None:
        row = self._sheet.rows[line]
        cells = {
            name: row[column].strip() if column < len(row) else "" for name, column in self._columns.items()
        }
        (text,) = join_cells([[cells[name]] for name in self._pool.columns])
        picked = cells[PICKED].casefold()
        if not text or picked == PICKED:  # the header comes again where two files were joined
            return None
        if picked not in (RANDOM, INFORMATIVE, ""):
            raise InputError(
                f"{self.name}, row {line + 1:,}: the column {PICKED!r} holds {picked[:40]!r}, where "
                f"`label` wrote {RANDOM} or {INFORMATIVE}. If that is a label, move it to {LABEL!r}."
            )
        key, is_in_place = self._locate(cells[ROW], text)
        label = "" if is_spreadsheet_error(cells[LABEL]) else cells[LABEL]
        return Entry(line, cells[ROW], text, key, label, picked, is_in_place or not picked)

    def _locate(self, name: str, text: str) -> tuple[int, bool]:
        """Return the key of a row's text in the source file, and whether it is still where `name` says."""
        pool = self._pool
        key = text_key(text, pool.seed)
        rows = pool.rows_of_id.get(name) or pool.rows_of_id.get(name.removesuffix(".0"), [])
        if any(pool.keys[row] == key for row in rows):
            return key, True
        if key in pool.row_of_key:  # a spreadsheet turns the id 007 into 7, and rounds a long one
            own_id = pool.ids[pool.row_of_key[key]]
            return key, pool.has_ids and bool(_MAY_BE_REWRITTEN.fullmatch(own_id)) and not _is_plain(own_id)
        is_a_value = (len(text) < 25 and _VALUE.fullmatch(text)) or is_spreadsheet_error(text)
        if is_a_value and len(rows) == 1 and _MAY_BE_REWRITTEN.fullmatch(pool.texts[rows[0]]):
            return pool.keys[rows[0]], True
        return key, False

    def _restore_answers(self) -> None:
        present = self._labels()
        lost = self.history.overwritten_answers(present)
        lost = {key: label for key, label in lost.items() if key in present or key in self._pool.row_of_key}
        if not lost:
            return
        self._append([Pick(self._pool.row_of_key[key], "") for key in lost if key not in present])
        for key, label in lost.items():
            self._set_label(key, label)
        self._save()
        self._reporter.waiting(
            f"{self.name}: put back {counted(len(lost), 'label')} from the page, which an older copy of the "
            "file had overwritten"
        )

    def _append(self, picks: Sequence[Pick]) -> None:
        pool = self._pool
        rows = self._sheet.rows
        width = max(map(len, rows))
        # Other columns do not count, because a formula may have been filled far down.
        filled = (
            line
            for line, row in enumerate(rows)
            if any(row[column] for column in self._columns.values() if column < len(row))
        )
        for line, pick in enumerate(picks, max(filled) + 1):
            picked = RANDOM if pool.keys[pick.row] < RESERVED_KEYS else INFORMATIVE
            cells = {ROW: pool.ids[pick.row], SUGGESTION: pick.suggestion, LABEL: "", PICKED: picked}
            cells |= {name: column[pick.row] for name, column in zip(pool.columns, pool.cells, strict=True)}
            if line == len(rows):
                self._sheet.set(line, width - 1, "")
            for name, column in self._columns.items():
                self._sheet.set(line, column, cells[name])
            self.entries.append(
                Entry(line, cells[ROW], pool.texts[pick.row], pool.keys[pick.row], "", picked, True)
            )

    def _set_label(self, key: int, label: str) -> None:
        for index, entry in enumerate(self.entries):
            if entry.key == key:
                self._sheet.set(entry.line, self._columns[LABEL], label)
                self.entries[index] = replace(entry, label=label)

    def _save(self) -> None:
        path = self._path
        # Excel and LibreOffice keep these beside a file that they have open. Excel shortens a long name.
        names = f"~${path.name}", f"~${path.name[1:]}", f"~${path.name[2:]}", f".~lock.{path.name}#"
        for marker in filter(Path.exists, map(path.with_name, names)):
            raise InputError(
                f"{self.name} is open in a spreadsheet, and is left as it is. Save and close it, and "
                f"try again. If it is not open, delete {marker}."
            )
        try:
            with atomic_file(path, self._draft_folder, self._umask) as draft:
                self._sheet.save(draft)
                sync(draft)  # now, so that no time passes between this check and the rename
                if self._signature != _signature(path):
                    raise InputError(f"{self.name} has just been saved by another program. Try again.")
        except PermissionError:
            raise InputError(
                f"{self.name} cannot be replaced, and is left as it is. Close it in other programs, or "
                "check its permissions, and try again."
            ) from None
        self._signature = _signature(path)
        self.history.save(History.path_for(path), self._umask)


def _is_plain(name: str) -> bool:
    """Whether an id is a whole number that a spreadsheet keeps as it is."""
    return bool(re.fullmatch(r"[1-9]\d{0,10}", name))


def _wait_until_saved(path: Path) -> None:
    """Some programs save a file in place, and a part of it must not be taken for the whole."""
    with suppress(FileNotFoundError):
        while 0 <= time.time() - path.stat().st_mtime < _QUIET_SECONDS:
            time.sleep(_QUIET_SECONDS / 4)


def _signature(path: Path) -> object:
    """It changes whenever the file does."""
    if not path.exists():
        return None
    status = path.stat()
    return status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
