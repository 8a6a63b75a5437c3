"""Following a model folder, so that a new model takes over from the old one with no request lost."""

import ctypes
import gc
import sys
from contextlib import suppress
from pathlib import Path
from threading import Event

from embedpipe.errors import EmbedpipeError, first_line
from embedpipe.model.manifest import read_manifest
from embedpipe.runtime import Runtime
from embedpipe.scoring.options import ScoreOptions
from embedpipe.serving.metrics import Metrics
from embedpipe.serving.served_model import ServedModel

_POLL_SECONDS = 0.5


class CurrentModel:
    """A request takes `model` once, and is answered by that one even if another takes over meanwhile."""

    def __init__(self, folder: Path, options: ScoreOptions, runtime: Runtime, metrics: Metrics) -> None:
        self._folder = folder
        self._options = options
        self._runtime = runtime
        self._metrics = metrics
        self._seen = self._listing()
        self.model = ServedModel(folder, options, runtime)
        _release_memory()

    def follow(self, stopped: Event) -> None:
        """Run in a thread. A folder that could not be loaded is tried again whenever its files change."""
        while not stopped.wait(_POLL_SECONDS):
            if (listing := self._listing()) != self._seen:
                self._seen = listing
                self._reload()
                if not stopped.wait(_POLL_SECONDS):  # the old model's last requests are answered meanwhile
                    _release_memory()

    def _listing(self) -> list[tuple[Path, int, int, int]] | None:
        with suppress(OSError):  # a file went while the folder was listed
            statuses = ((path, path.stat()) for path in sorted(self._folder.rglob("*")))
            return [(path, status.st_ino, status.st_size, status.st_ctime_ns) for path, status in statuses]
        return None

    def _reload(self) -> None:
        reporter = self._runtime.reporter
        try:
            if read_manifest(self._folder).digest == self.model.manifest.digest:
                return
            self.model = ServedModel(self._folder, self._options, self._runtime)
        except Exception as error:  # whatever is wrong with the new model, the old one must go on
            cause = str(error) if isinstance(error, EmbedpipeError) else first_line(error)
            reporter.waiting(f"The earlier model is still served, because the new one did not load. {cause}")
            self._metrics.reloads.labels("failed").inc()
            return
        self._metrics.reloads.labels("loaded").inc()
        reporter.note(f"Now serving the model {self.model.manifest.digest}")
        has_student = any(share is not None for share in self.model.escalated_shares.values())
        if self._options.wants_student and not has_student:
            reporter.waiting("The new model has no student, so the full model answers every row.")


def _release_memory() -> None:
    """Without this, glibc would keep the pages of earlier models."""
    gc.collect()
    if sys.platform == "linux" and hasattr(libc := ctypes.CDLL(None), "malloc_trim"):
        libc.malloc_trim(0)
