"""Building one node, in this process or in a worker."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.files import locked, workspace, workspace_lock
from embedpipe.pipeline.files import File, Inputs, Value
from embedpipe.pipeline.nodes import step_function
from embedpipe.pipeline.results import DESCRIPTION
from embedpipe.pipeline.sources import Source
from embedpipe.pipeline.store import Recipe, Result, Store
from embedpipe.privacy import artifact_folder, restrict_folder
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime


@dataclass
class Job:
    """What a step's function gets, besides its settings."""

    name: str
    inputs: Inputs
    out: Path
    scratch: Path  # it survives a kill, so that the step can resume
    runtime: Runtime
    encoded: int = 0
    findings: Reporter = field(default_factory=Reporter)  # stored with the result, and repeated on each use

    def save(self, file: File[Value], value: Value) -> None:
        path = self.out / file.name
        path.parent.mkdir(parents=True, exist_ok=True)
        file.save(value, path)

    def warn(self, code: Code, message: str) -> None:
        self.findings.warn(code, message)

    def describe(self, message: str) -> None:
        """Tell the user about a choice that the step made, each time its result is used."""
        self.save(DESCRIPTION, message)


@dataclass(frozen=True)
class BuildRequest:
    """A node whose inputs all exist."""

    recipe: Recipe
    settings: Mapping[str, object]  # as the step takes them; the recipe has them as JSON
    inputs: Inputs
    sources: Mapping[str, Source]
    umask: int  # so that its result is no more readable than the files that it comes from
    is_forced: bool = False


@dataclass(frozen=True)
class Outcome:
    result: Result
    ran: bool
    encoded: int = 0


def build(request: BuildRequest, runtime: Runtime) -> Outcome:
    recipe = request.recipe
    store = Store(runtime.artifacts)
    runtime = replace(runtime, umask=request.umask)
    artifact_folder(runtime.artifacts, recipe.stage, recipe.name)
    with workspace(store.folder(recipe), runtime.reporter) as scratch:
        if not request.is_forced and (result := store.find(recipe)):  # another run has just built it
            return Outcome(result, ran=False)
        job = Job(recipe.name, request.inputs, scratch / "out", scratch, runtime)
        shutil.rmtree(job.out, ignore_errors=True)
        job.out.mkdir(0o777 & ~request.umask)
        try:
            step = step_function(recipe.step)
            started = time.perf_counter()
            step(job, **request.settings)
            _check_unchanged(request, scratch)
            result = store.commit(recipe, job.out, job.findings.warnings, time.perf_counter() - started)
            restrict_folder(result.folder, request.umask)
            return Outcome(result, ran=True, encoded=job.encoded)
        finally:
            shutil.rmtree(job.out, ignore_errors=True)


def _check_unchanged(request: BuildRequest, scratch: Path) -> None:
    """Without this check, a result could be stored under the digest of content that it was not made from."""
    for name, source in request.sources.items():
        path = request.inputs.path(name)
        if source.digest(path) != request.recipe.inputs[name]:
            for checkpoint in scratch.glob("*.safetensors"):
                checkpoint.unlink()
            raise InputError(f"{path} changed while it was being read. Run the command again.")


def build_in_parallel(
    requests: Sequence[BuildRequest], runtime: Runtime, meanwhile: Callable[[], None]
) -> Iterator[tuple[int, Outcome]]:
    """Yield each request's index and outcome, as they finish. `meanwhile` runs while the workers are busy.

    The workers never load torch: on macOS, it and LightGBM can share a process only with one thread.
    """
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    worker_runtime = replace(
        runtime,
        artifacts=runtime.artifacts.absolute(),
        threads=max(1, runtime.threads // len(requests)),
        reporter=_NeverWaits(),
    )
    workers = Parallel(
        min(runtime.threads, max(2, len(requests))),
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        initializer=_exit_with_parent,
        initargs=(os.getpid(),),
    )
    waiting = dict(enumerate(requests))
    try:
        while waiting:
            attempts = [
                delayed(_attempt)(index, request, worker_runtime) for index, request in waiting.items()
            ]
            outcomes = workers(attempts)
            meanwhile()
            for index, outcome in outcomes:
                if outcome:
                    del waiting[index]
                    yield index, outcome
            for request in waiting.values():  # wait for the locks here, where the user can be told
                with locked(
                    workspace_lock(Store(runtime.artifacts).folder(request.recipe)), runtime.reporter
                ):
                    pass
    except TerminatedWorkerError:
        raise InputError(
            "A process that was fitting a head was killed, most likely for lack of memory. "
            "Run the command again with fewer --threads."
        ) from None


class _LockedError(Exception):
    pass


class _NeverWaits(Reporter):
    """A worker cannot tell the user that it is waiting for a lock, so it gives up."""

    def waiting(self, message: str) -> None:
        raise _LockedError


def _attempt(index: int, request: BuildRequest, runtime: Runtime) -> tuple[int, Outcome | None]:
    """The outcome is None if another run is building the node."""
    try:
        return index, build(request, runtime)
    except _LockedError:
        return index, None


def _exit_with_parent(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it: an orphan would hold its node's lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
