"""Starting a Ray cluster on this machine, or joining one."""

import logging
import os
import socket
from collections.abc import Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from functools import partial
from threading import Thread
from typing import Any
from urllib.parse import urlsplit

from embedpipe.errors import InputError
from embedpipe.runtime import Runtime

_SECONDS_TO_JOIN = 18
# With its usage statistics off, Ray still reports that they are, and asks each cloud's metadata service
# whether it is there. Under a proxy with no host, those requests fail before they open a socket.
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0", "http_proxy": "http://", "https_proxy": "http://"}
NO_TELEMETRY |= {"no_proxy": "", "NO_PROXY": ""}


@contextmanager
def joined(address: str | None, runtime: Runtime) -> Iterator[None]:
    if address:
        _knock(address)
    else:  # its ports take work from anyone, so they stay on loopback
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    init = partial(ray.init, log_to_driver=False, logging_level=logging.CRITICAL)
    runtime.reporter.note(f"Joining Ray at {address}" if address else "Starting Ray")
    with _environment(NO_TELEMETRY):
        if address:
            _join(partial(init, address), address)
        else:
            init("local", num_cpus=runtime.threads, include_dashboard=False)
    with redirect_stdout(None):  # Ray prints its log there when a node is lost
        try:
            yield
        finally:
            ray.shutdown()


def _knock(address: str) -> None:
    """Ray would try a closed port for minutes."""
    if address == "auto":
        return
    try:
        place = urlsplit(f"//{address}")
        if "://" in address or not (place.hostname and place.port):
            raise ValueError(address)
        socket.create_connection((place.hostname, place.port), timeout=5).close()
    except ValueError:
        raise InputError(
            f"--address {address} is not HOST:PORT. Give the one that `ray start --head` printed, and run "
            "this command on a node of that cluster."
        ) from None
    except OSError as error:
        raise _no_answer(address, error.strerror or str(error)) from None


def _join(init: Any, address: str) -> None:
    """In a thread that can be left behind, as Ray has no time limit for a port that stays silent."""
    outcome: Future[None] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(init())
        except Exception as error:  # each way to fail has an error of its own
            outcome.set_exception(error)

    Thread(target=attempt, daemon=True).start()
    try:
        outcome.result(_SECONDS_TO_JOIN)
    except Exception as error:
        raise _no_answer(address, str(error).partition("\n")[0] or f"not in {_SECONDS_TO_JOIN} s") from None


def _no_answer(address: str, cause: str) -> InputError:
    return InputError(
        f"--address {address}: no Ray cluster answers there ({cause.rstrip('.')}). Check the address, and "
        "that `ray start` has made this machine a node of it. Without --address, one is started here."
    )


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    """For the processes that start meanwhile."""
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        for name, value in before.items():
            if value is None:
                os.environ.pop(name, None)  # on Windows, no_proxy and NO_PROXY are one name
            else:
                os.environ[name] = value
