"""Choosing where a file's chunks are worked on."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import dataclass

from embedpipe.errors import require_extra
from embedpipe.runtime import Runtime
from embedpipe.scoring.work import Engine, InputColumns, LocalEngine, ModelBundle, Work

StartEngine = Callable[[InputColumns, Work, ModelBundle], Engine]


@dataclass(frozen=True)
class OnRay:
    address: str | None  # of a cluster; with none, one is started on this machine


@contextmanager
def engines(ray: OnRay | None, runtime: Runtime) -> Iterator[StartEngine]:
    if not ray:
        yield lambda source, work, bundle: LocalEngine(work)
        return
    require_extra("--engine ray", package="ray", extra="ray")
    from embedpipe.scoring.cluster import joined

    with joined(ray.address, runtime), ExitStack() as started:
        from embedpipe.scoring.ray_engine import RayEngine

        yield lambda source, work, bundle: started.enter_context(closing(RayEngine(source, bundle, runtime)))
