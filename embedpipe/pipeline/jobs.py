"""Building one node, in this process or in a worker."""

import os
import shutil
import signal
import threading
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from importlib import import_module
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError
from embedpipe.files import locked, workspace, workspace_lock, write_json
from embedpipe.pipeline.sources import Source
from embedpipe.pipeline.store import Recipe, Result, Store
from embedpipe.privacy import artifact_folder, restrict_folder
from embedpipe.reporting import Code, Reporter
from embedpipe.runtime import Runtime

DESCRIPTION = "description.json"


@dataclass
class Job:
    """What a step's `build` function is handed."""

    name: str
    settings: Mapping[str, Any]
    inputs: Mapping[str, Path]
    out: Path
    scratch: Path  # it is still there after a kill
    runtime: Runtime
    seconds: Mapping[str, float]  # that each input took to build; no fingerprint covers them
    encoded: int = 0
    findings: Reporter = field(default_factory=Reporter)  # about the result, so repeated whenever it is used

    def warn(self, code: Code, message: str) -> None:
        self.findings.warn(code, message)

    def describe(self, message: str) -> None:
        """Tell the user of a choice that was made, whenever the result is used."""
        write_json(self.out / DESCRIPTION, message)

    def inputs_under(self, group: str) -> dict[str, Path]:
        prefix = f"{group}/"
        return {
            name.removeprefix(prefix): path for name, path in self.inputs.items() if name.startswith(prefix)
        }


@dataclass(frozen=True)
class Order:
    """A node whose inputs are all known."""

    recipe: Recipe
    paths: Mapping[str, Path]
    sources: Mapping[str, Source]
    seconds: Mapping[str, float]
    umask: int  # its result is no more readable than the files that it comes from
    is_forced: bool = False


@dataclass(frozen=True)
class Outcome:
    result: Result
    ran: bool
    encoded: int = 0


def build(order: Order, runtime: Runtime) -> Outcome:
    recipe, store = order.recipe, Store(runtime.artifacts)
    runtime = replace(runtime, umask=order.umask)
    artifact_folder(runtime.artifacts, recipe.stage, recipe.name)
    with workspace(store.folder(recipe), runtime.reporter) as scratch:
        if not order.is_forced and (result := store.find(recipe)):  # another run held the lock, and built it
            return Outcome(result, ran=False)
        job = Job(recipe.name, recipe.settings, order.paths, scratch / "out", scratch, runtime, order.seconds)
        shutil.rmtree(job.out, ignore_errors=True)
        job.out.mkdir(0o777 & ~order.umask)
        try:
            step, started = import_module(f"embedpipe.pipeline.stages.{recipe.step}"), time.perf_counter()
            step.build(job)
            _check_unchanged(order, scratch)
            result = store.commit(recipe, job.out, job.findings.warnings, time.perf_counter() - started)
            restrict_folder(result.folder, order.umask)
            return Outcome(result, ran=True, encoded=job.encoded)
        finally:
            shutil.rmtree(job.out, ignore_errors=True)


def _check_unchanged(order: Order, scratch: Path) -> None:
    """Or a result would be filed under content that it was not made from."""
    for name, source in order.sources.items():
        if source.digest(order.paths[name]) != order.recipe.inputs[name]:
            for saved in scratch.glob("*.safetensors"):
                saved.unlink()
            raise InputError(f"{order.paths[name]} changed while it was being read. Run the command again.")


def build_in_parallel(orders: Sequence[Order], runtime: Runtime) -> Iterator[tuple[int, Outcome]]:
    """Each order's number and outcome, as they finish.

    The workers never load torch: on macOS, it and LightGBM can share a process only with one thread.
    """
    from joblib import Parallel, delayed
    from joblib.externals.loky.process_executor import TerminatedWorkerError

    threads = max(1, runtime.threads // len(orders))
    silent = replace(runtime, artifacts=runtime.artifacts.absolute(), threads=threads, reporter=_Impatient())
    workers = Parallel(
        min(runtime.threads, max(2, len(orders))),
        backend="loky",
        return_as="generator_unordered",
        batch_size=1,
        initializer=_follow,
        initargs=(os.getpid(),),
    )
    waiting = dict(enumerate(orders))
    try:
        while waiting:
            attempts = [delayed(_attempt)(number, order, silent) for number, order in waiting.items()]
            for number, outcome in workers(attempts):
                if outcome:
                    del waiting[number]
                    yield number, outcome
            for order in waiting.values():  # here, where the user can be told of the wait
                with locked(workspace_lock(Store(runtime.artifacts).folder(order.recipe)), runtime.reporter):
                    pass
    except TerminatedWorkerError:
        raise InputError(
            "A process that was fitting a head was killed, most likely for lack of memory. "
            "Run the command again with fewer --threads."
        ) from None


class _LockedError(Exception):
    pass


class _Impatient(Reporter):
    """A worker has no way to the user's screen, so it does not wait."""

    def waiting(self, message: str) -> None:
        raise _LockedError


def _attempt(number: int, order: Order, runtime: Runtime) -> tuple[int, Outcome | None]:
    """No outcome, if another run is building the node."""
    try:
        return number, build(order, runtime)
    except _LockedError:
        return number, None


def _follow(parent: int) -> None:
    """Leave Ctrl-C to the parent, and do not outlive it: an orphan would hold its node's lock."""

    def watch() -> None:
        while os.getppid() == parent:
            time.sleep(0.2)
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()
