"""Starting a Ray cluster on this machine, or joining one."""

import logging
import os
import socket
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, redirect_stdout
from functools import partial
from urllib.parse import urlsplit

from embedpipe.errors import InputError, require_extra
from embedpipe.runtime import Runtime

_CONNECT_TIMEOUT = 18  # seconds
# Even with usage statistics off, Ray sends a report that says so, and probes each cloud's metadata service.
# A proxy with no host makes those requests fail before they open a socket.
_NO_PROXY_HOST = {"http_proxy": "http://", "https_proxy": "http://", "no_proxy": "", "NO_PROXY": ""}
NO_TELEMETRY = {"RAY_USAGE_STATS_ENABLED": "0"} | _NO_PROXY_HOST


@contextmanager
def connect(address: str | None, runtime: Runtime) -> Iterator[None]:
    """Join the cluster at `address`, or start one on this machine, and disconnect at the end."""
    require_extra("--engine ray", package="ray", extra="ray")
    if address:
        _check_address(address)
    else:  # Ray's ports accept work from anyone, so a local cluster listens only on loopback
        os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
    import ray

    init = partial(ray.init, log_to_driver=False, logging_level=logging.CRITICAL)
    runtime.reporter.note(f"Joining Ray at {address}" if address else "Starting Ray")
    with _environment(NO_TELEMETRY):
        if address:
            _init_with_timeout(partial(init, address), address)
        else:
            init("local", num_cpus=runtime.threads, include_dashboard=False)
    with redirect_stdout(None):  # Ray prints its log there when a node is lost
        try:
            yield
        finally:
            ray.shutdown()


def proxy_settings() -> dict[str, str | None]:
    """This process's own values of the variables that keep Ray from reporting. None means unset."""
    return {name: os.environ.get(name) for name in _NO_PROXY_HOST}


def restore_proxies(settings: dict[str, str | None]) -> None:
    """A worker inherits the proxy with no host from Ray, and could not reach S3 through it."""
    if os.environ.get("https_proxy") == _NO_PROXY_HOST["https_proxy"]:
        _set_environment(settings)


def _check_address(address: str) -> None:
    """Raise at once if nothing listens at the address. Ray would retry a closed port for minutes."""
    if address == "auto":
        return
    try:
        url = urlsplit(f"//{address}")
        if "://" in address or not (url.hostname and url.port):
            raise ValueError(address)
        socket.create_connection((url.hostname, url.port), timeout=5).close()
    except ValueError:
        raise InputError(
            f"--address {address} is not HOST:PORT. Give the address that `ray start --head` printed, and "
            "run this command on a node of that cluster."
        ) from None
    except OSError as error:
        raise _no_answer(address, error.strerror or str(error)) from None


def _init_with_timeout(init: Callable[[], object], address: str) -> None:
    """Call `init` in a thread that can be abandoned, because Ray waits forever on a silent port."""
    outcome: Future[object] = Future()

    def attempt() -> None:
        try:
            outcome.set_result(init())
        except Exception as error:  # Ray raises a different type for each kind of failure
            outcome.set_exception(error)

    threading.Thread(target=attempt, daemon=True).start()
    try:
        outcome.result(_CONNECT_TIMEOUT)
    except Exception as error:
        cause = str(error).partition("\n")[0] or f"timed out after {_CONNECT_TIMEOUT} s"
        raise _no_answer(address, cause) from None


def _no_answer(address: str, cause: str) -> InputError:
    return InputError(
        f"--address {address}: no Ray cluster answers there ({cause.rstrip('.')}). Check the address, and "
        "that `ray start` has joined this machine to the cluster. Or leave out --address to start a local "
        "cluster."
    )


@contextmanager
def _environment(changes: dict[str, str]) -> Iterator[None]:
    """Set environment variables inside the block, for this process and those that it starts."""
    before = {name: os.environ.get(name) for name in changes}
    os.environ.update(changes)
    try:
        yield
    finally:
        _set_environment(before)


def _set_environment(values: dict[str, str | None]) -> None:
    for name, value in values.items():
        if value is None:
            os.environ.pop(name, None)  # on Windows, no_proxy and NO_PROXY are one name
        else:
            os.environ[name] = value
