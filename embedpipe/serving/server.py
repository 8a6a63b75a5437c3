"""Listening, in one process or in several, until a signal says to stop."""

import multiprocessing
import os
import signal
import socket
import sys
from collections.abc import Callable
from contextlib import ExitStack, closing
from dataclasses import dataclass, replace
from ipaddress import ip_address
from multiprocessing.connection import Connection, wait
from pathlib import Path
from tempfile import TemporaryDirectory
from threading import Event, Thread

import uvicorn
from threadpoolctl import threadpool_limits

from embedpipe.errors import EmbedpipeError, InputError
from embedpipe.model.manifest import SavedTask, read_manifest
from embedpipe.reporting import Code
from embedpipe.runtime import Runtime
from embedpipe.scoring.options import ScoreOptions
from embedpipe.serving.access import TOKEN_VARIABLE, Access
from embedpipe.serving.app import Service
from embedpipe.serving.metrics import SHARED_FOLDER_VARIABLE, Metrics
from embedpipe.serving.reloading import CurrentModel
from embedpipe.threads import limit_native_threads

_STOP_SIGNALS = signal.SIGINT, signal.SIGTERM
_KEEP_ALIVE_SECONDS = 75  # longer than that of the common load balancers, which must close first


@dataclass(frozen=True)
class _Worker:
    """What a process needs in order to serve."""

    folder: Path
    options: ScoreOptions
    access: Access
    runtime: Runtime
    listener: socket.socket


def serve(
    folder: Path,
    host: str,
    port: int,
    workers: int,
    options: ScoreOptions,
    runtime: Runtime,
    on_ready: Callable[[str], None],
) -> None:
    """`on_ready` gets the URL, once a model can answer. Until then, connections are refused."""
    _check_model(folder, options)
    with closing(_bind(host, port)) as listener:
        address, port, *_ = listener.getsockname()
        access = Access(host, ip_address(address).is_loopback, os.environ.get(TOKEN_VARIABLE, "").strip())
        if not (access.is_on_loopback or access.token):
            runtime.reporter.warn(
                Code.OPEN_SERVER,
                f"--host {host} has no token, so anyone who can reach port {port} of this machine can use "
                f"the model, and read its classes and columns. Set {TOKEN_VARIABLE}, or leave out --host.",
            )
        url = f"http://[{address}]:{port}" if ":" in address else f"http://{address}:{port}"
        # The cache is left out, as its index would grow in memory, and a hit would show in the time taken.
        runtime = replace(runtime, use_cache=False, threads=max(1, runtime.threads // workers))
        worker = _Worker(folder.absolute(), options, access, runtime, listener)
        if workers == 1:
            _serve(worker, lambda: on_ready(url))
        else:
            _supervise(worker, workers, lambda: on_ready(url))


def _check_model(folder: Path, options: ScoreOptions) -> None:
    manifest = read_manifest(folder)
    manifest.verify(folder)
    name = max(manifest.tasks, key=lambda name: bool(manifest.tasks[name].student))  # one student is enough
    saved = SavedTask(folder, manifest, name)
    options.check(saved.task, saved.place)


def _bind(host: str, port: int) -> socket.socket:
    try:
        addresses = socket.getaddrinfo(host, port, type=socket.SOCK_STREAM, proto=socket.IPPROTO_TCP)
        family, kind, protocol, _, address = min(addresses)  # IPv4 first, as in most clients' URLs
        with ExitStack() as on_error:
            listener = on_error.enter_context(socket.socket(family, kind, protocol))
            if sys.platform != "win32":  # there, it would let a second server share the port
                listener.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            listener.bind(address)
            on_error.pop_all()
    except (OSError, UnicodeError) as error:
        cause = getattr(error, "strerror", None) or error
        raise InputError(
            f"Cannot listen on --host {host} and --port {port}: {cause}. Choose others."
        ) from None
    return listener


def _serve(worker: _Worker, on_ready: Callable[[], None]) -> None:
    metrics = Metrics()
    current = CurrentModel(worker.folder, worker.options, worker.runtime, metrics)
    # After each small product, the idle threads of BLAS would spin on the encoder's cores.
    threadpool_limits(1, "blas")
    config = uvicorn.Config(
        Service(current, worker.access, metrics, worker.runtime.reporter).app(),
        access_log=False,  # a client may put a text in a URL
        log_level="error",
        lifespan="off",
        ws="none",
        proxy_headers=False,
        server_header=False,
        timeout_keep_alive=_KEEP_ALIVE_SECONDS,
    )
    server = uvicorn.Server(config)
    # uvicorn finishes the requests in flight, and then raises the signal again, which must be no error.
    for number in _STOP_SIGNALS:
        signal.signal(number, server.handle_exit)
    worker.listener.listen(config.backlog)
    stopped = Event()
    follower = Thread(target=current.follow, args=(stopped,))
    follower.start()
    try:
        on_ready()
        server.run([worker.listener])
    finally:
        stopped.set()
        follower.join()


def _supervise(worker: _Worker, count: int, on_ready: Callable[[], None]) -> None:
    """The workers share the listening socket. If one ends by itself, all do, so that the failure is seen."""
    context = multiprocessing.get_context("spawn")
    ready, says_ready = context.Pipe(duplex=False)
    processes = [context.Process(target=_work, args=(worker, says_ready)) for _ in range(count)]
    is_stopping = Event()

    def stop(*_: object) -> None:
        is_stopping.set()
        for process in processes:
            if process.pid:
                process.terminate()

    with TemporaryDirectory(prefix="embedpipe-") as counters:
        os.environ[SHARED_FOLDER_VARIABLE] = counters
        limit_native_threads(worker.runtime.threads)
        try:
            signal.signal(signal.SIGINT, signal.SIG_IGN)  # the workers inherit this until they can handle it
            for process in processes:
                process.start()
            for number in _STOP_SIGNALS:
                signal.signal(number, stop)
            sentinels = [process.sentinel for process in processes]
            if ready in wait([ready, *sentinels]):
                if error := ready.recv():
                    raise InputError(error)
                on_ready()
            wait(sentinels)
            if not is_stopping.is_set():
                raise InputError(
                    "A worker ended by itself, most likely for lack of memory. Use fewer --workers."
                )
        finally:
            stop()
            for process in processes:
                if process.pid:
                    process.join()


def _work(worker: _Worker, says_ready: Connection) -> None:
    def stop_with_parent() -> None:
        parent = multiprocessing.parent_process()
        assert parent is not None
        parent.join()
        os.kill(os.getpid(), signal.SIGTERM)

    Thread(target=stop_with_parent, daemon=True).start()
    try:
        _serve(worker, lambda: says_ready.send(""))
    except EmbedpipeError as error:
        says_ready.send(str(error))
