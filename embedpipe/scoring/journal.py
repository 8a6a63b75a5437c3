"""The finished chunks of a job, kept until its output is whole.

It holds values, not output rows, so it serves every output format, and a change of --keep or --top-k too.
"""

from pathlib import Path
from zipfile import BadZipFile

import numpy as np

from embedpipe.errors import counted
from embedpipe.files import atomic_file
from embedpipe.reporting import Reporter
from embedpipe.scoring.work import Values


class Journal:
    def __init__(self, folder: Path, job: str, reporter: Reporter) -> None:
        self._folder, self._job = folder, job
        saved = set(folder.glob("*.npz"))
        if ours := set(folder.glob(f"{job}-*.npz")):
            reporter.note(f"Resuming after {counted(len(ours), 'finished chunk')}")
        elif saved:
            reporter.note("Starting again, as the input or the model is not that of the interrupted run")
        for path in saved - ours:
            path.unlink()

    def read(self, number: int) -> Values | None:
        try:
            with np.load(self._path(number)) as arrays:  # a zip file, so its checksums are verified
                return dict(arrays)
        except (OSError, BadZipFile, ValueError, KeyError, EOFError, RuntimeError):
            return None

    def write(self, number: int, values: Values) -> None:
        with atomic_file(self._path(number)) as draft, draft.open("wb") as file:
            np.savez(file, allow_pickle=False, **values)

    def clear(self) -> None:
        for path in self._folder.glob("*.npz"):
            path.unlink()

    def _path(self, number: int) -> Path:
        return self._folder / f"{self._job}-{number}.npz"
