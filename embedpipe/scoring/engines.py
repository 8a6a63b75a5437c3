"""Where the chunks of a table are computed: in this process, or on Ray."""

import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass
from typing import Any, Protocol

from embedpipe.errors import require_extra
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.processor import ChunkProcessor, InputBatch, InputColumns, ModelBundle, Values


class Engine(Protocol):
    """Runs a `Work`. It receives the chunks in order, except those that an interrupted run has finished."""

    @property
    def chunks_at_once(self) -> int:
        """The number of threads that call `prepare` and `finish`. Several may do so in any order."""

    @property
    def encoded(self) -> int:
        """The number of texts that have gone through an encoder."""

    @property
    def started(self) -> float:
        """The value of `time.perf_counter` when the model was ready."""

    def prepare(self, chunk_index: int, cells: InputBatch) -> Any: ...

    def finish(self, pending: Any, advance: Advance) -> Values: ...


class LocalEngine:
    """Runs a `Work` in this process."""

    def __init__(self, processor: ChunkProcessor) -> None:
        self._processor = processor
        self.started = time.perf_counter()
        self.chunks_at_once = processor.chunks_at_once

    @property
    def encoded(self) -> int:
        return self._processor.encoded

    def prepare(self, chunk_index: int, cells: InputBatch) -> Any:
        return self._processor.prepare(cells)

    def finish(self, pending: Any, advance: Advance) -> Values:
        return self._processor.finish(pending, advance)


@dataclass(frozen=True)
class RayOptions:
    address: str | None  # of a cluster to join; None starts one on this machine


EngineFactory = Callable[[InputColumns, ChunkProcessor, ModelBundle], Engine]


@contextmanager
def engine_factory(ray: RayOptions | None, runtime: Runtime) -> Iterator[EngineFactory]:
    """Yield a function that starts the engine.

    Ray is connected first, so that a wrong address fails before a model is loaded.
    """
    if not ray:
        yield lambda source, processor, bundle: LocalEngine(processor)
        return
    require_extra("--engine ray", package="ray", extra="ray")
    from embedpipe.scoring.cluster import connect

    with connect(ray.address, runtime), ExitStack() as stack:
        from embedpipe.scoring.ray_engine import RayEngine

        yield lambda source, processor, bundle: stack.enter_context(
            closing(RayEngine(source, bundle, runtime))
        )
