"""A deadline that stops work the way Ctrl-C does, which every stage is built to survive."""

import signal
import threading
import time
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_WORKING_SHARE = 0.98  # of the budget
_SECONDS_TO_SAVE = 2.0  # reserved for saving the model
_SECONDS_BETWEEN_INTERRUPTS = 3.0
_MAX_WAIT_SECONDS = 3600  # a much longer wait would overflow the system's timer


class OutOfTime(BaseException):
    """The deadline has passed. This is not an Exception, so that no library catches it by accident."""


@dataclass(frozen=True)
class Clock:
    """A time budget of `seconds`, which began at the monotonic time `started`."""

    seconds: float
    started: float = field(default_factory=time.monotonic)

    @property
    def elapsed(self) -> float:
        return time.monotonic() - self.started

    @property
    def remaining(self) -> float:
        """The seconds left for work, after some are reserved for saving the model."""
        return _WORKING_SHARE * self.seconds - _SECONDS_TO_SAVE - self.elapsed

    @contextmanager
    def enforced(self) -> Iterator[None]:
        """Raise OutOfTime inside the block when the deadline passes."""
        if self.remaining <= 0:
            raise OutOfTime
        finished = threading.Event()
        watcher = threading.Thread(target=self._interrupt_at_deadline, args=(finished,), daemon=True)
        previous_handler = signal.signal(signal.SIGINT, self._handle_interrupt)
        try:
            watcher.start()
            yield
        finally:
            try:
                finished.set()
                watcher.join()
            finally:
                signal.signal(signal.SIGINT, previous_handler)

    def _handle_interrupt(self, *_: object) -> None:
        raise KeyboardInterrupt if self.remaining > 0 else OutOfTime

    def _interrupt_at_deadline(self, finished: threading.Event) -> None:
        """Interrupt the main thread repeatedly, because an exception raised in a finaliser is lost."""
        while True:
            remaining = self.remaining
            timeout = min(remaining, _MAX_WAIT_SECONDS) if remaining > 0 else _SECONDS_BETWEEN_INTERRUPTS
            if finished.wait(timeout):
                return
            if self.remaining <= 0:
                interrupt_main()
