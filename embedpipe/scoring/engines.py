"""Where the chunks of a table are computed: in this process, or on Ray."""

import time
from typing import Any, Protocol

from embedpipe.reporting import Advance
from embedpipe.scoring.processor import ChunkProcessor, InputBatch, Values


class Engine(Protocol):
    """Runs a `ChunkProcessor` on the chunks that no interrupted run has finished."""

    @property
    def chunks_at_once(self) -> int:
        """The number of threads that call `prepare` and `finish`. Several may do so in any order."""

    @property
    def encoded(self) -> int:
        """The number of texts that have gone through an encoder."""

    @property
    def started(self) -> float:
        """The value of `time.perf_counter` when the model was ready."""

    def prepare(self, cells: InputBatch) -> Any: ...

    def finish(self, pending: Any, advance: Advance) -> Values: ...


class LocalEngine:
    def __init__(self, processor: ChunkProcessor) -> None:
        self._processor = processor
        self._encoded_before = processor.encoded  # this loads any encoders
        self.chunks_at_once = processor.chunks_at_once
        self.started = time.perf_counter()

    @property
    def encoded(self) -> int:
        return self._processor.encoded - self._encoded_before

    def prepare(self, cells: InputBatch) -> Any:
        return self._processor.prepare(cells)

    def finish(self, pending: Any, advance: Advance) -> Values:
        return self._processor.finish(pending, advance)
