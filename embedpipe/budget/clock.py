"""A deadline that stops work the way Ctrl-C does, which every stage is built to survive."""

import signal
import threading
import time
from _thread import interrupt_main
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field

_SHARE_TO_WORK, _SECONDS_TO_FINISH, _SECONDS_TO_UNWIND = 0.98, 2.0, 3.0


class OutOfTime(BaseException):
    """It is no Exception, so that no library takes it for an error of its own."""


@dataclass(frozen=True)
class Clock:
    seconds: float
    started: float = field(default_factory=time.monotonic)

    @property
    def spent(self) -> float:
        return time.monotonic() - self.started

    @property
    def left(self) -> float:
        """For work. The rest is kept for saving the model."""
        return _SHARE_TO_WORK * self.seconds - _SECONDS_TO_FINISH - self.spent

    @contextmanager
    def enforced(self) -> Iterator[None]:
        def stop(*_: object) -> None:
            raise KeyboardInterrupt if self.left > 0 else OutOfTime

        def watch() -> None:
            """It insists, as an exception that lands in a finaliser is lost."""
            while not is_over.wait(min(self.left, 3600) if self.left > 0 else _SECONDS_TO_UNWIND):
                if self.left <= 0:
                    interrupt_main()

        if self.left <= 0:
            raise OutOfTime
        is_over, watcher = threading.Event(), threading.Thread(target=watch, daemon=True)
        usual = signal.signal(signal.SIGINT, stop)
        try:
            watcher.start()
            yield
        finally:
            try:
                is_over.set()
                watcher.join()
            finally:
                signal.signal(signal.SIGINT, usual)
