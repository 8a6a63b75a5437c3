"""A pool of Ray actors that each hold the model, and that survives the loss of some."""

import time
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from dataclasses import dataclass
from queue import Empty, SimpleQueue
from threading import Lock
from typing import Any, Self, TypeVar

import ray
from ray.exceptions import RayError, RayTaskError

from embedpipe import __version__
from embedpipe.errors import EmbedpipeError, InputError, counted
from embedpipe.runtime import Runtime
from embedpipe.scoring.cluster import proxy_settings
from embedpipe.scoring.processor import ModelBundle
from embedpipe.scoring.ray_worker import Actor, ActorConfig

_MAX_ATTEMPTS = 3
_MAX_CORES_PER_GPU = 4
_START_TIMEOUT = 600  # seconds with no actor at all
_POLL_SECONDS = 0.5
Result = TypeVar("Result")


@dataclass(frozen=True)
class Reservation:
    """The number of actors, and the resources that each reserves."""

    actors: int
    gpus: int
    cores: int

    @classmethod
    def of(cls, nodes: Sequence[Mapping[str, float]], device: str) -> Self:
        """Plan an actor for each GPU, or else for each core, given the resources of each node."""
        gpu_nodes = [node for node in nodes if node.get("GPU", 0) >= 1]
        if gpu_nodes and device != "cpu":
            # All actors reserve the same, so they must fit the node with the fewest cores per GPU.
            cores_per_gpu = min(int(node.get("CPU", 0)) // int(node["GPU"]) for node in gpu_nodes)
            gpus = sum(int(node["GPU"]) for node in gpu_nodes)
            return cls(actors=gpus, gpus=1, cores=min(cores_per_gpu, _MAX_CORES_PER_GPU))
        if device not in ("auto", "cpu"):
            raise InputError(
                f"The Ray cluster offers no GPU for --device {device}. Leave the option out, or add a node "
                "with a GPU."
            )
        cores = sum(int(node.get("CPU", 0)) for node in nodes)
        if not cores:
            raise InputError("The Ray cluster offers no CPU. Add a node with `ray start --address`.")
        return cls(actors=cores, gpus=0, cores=1)


def reservation_for(device: str) -> Reservation:
    return Reservation.of([node["Resources"] for node in ray.nodes() if node["Alive"]], device)


class ActorPool:
    """Each call goes to the next actor that is free, from a thread that waits for it.

    Ray can restart an actor by itself, but holds its calls until it has the resources to do so, and after the
    loss of a node there are none. So a replacement joins the pool only once it is ready.
    """

    def __init__(self, bundle: ModelBundle, reservation: Reservation, runtime: Runtime) -> None:
        self.size = reservation.actors
        self.started = time.perf_counter()  # until the first actor is ready
        self._reporter = runtime.reporter
        self._reporter.note(f"Loading the model in {counted(self.size, 'actor')}")
        self._config = ActorConfig(
            files=ray.put({name: path.read_bytes() for name, path in bundle.files.items()}),
            load=bundle.load,
            version=__version__,
            threads=max(1, reservation.cores),
            device="auto" if reservation.gpus else "cpu",
            proxies=proxy_settings(),
        )
        self._actor_class = ray.remote(num_cpus=reservation.cores, num_gpus=reservation.gpus)(Actor)
        self._threads = ThreadPoolExecutor(self.size)
        self._free: SimpleQueue[Any] = SimpleQueue()
        self._lock = Lock()
        self._actors: list[Any] = []
        self._loaded: list[Any] = []
        self._ready = 0
        self._has_started = False
        self._is_closed = False
        for _ in range(self.size):
            self._add_actor()

    def submit(self, function: Callable[..., Result], *arguments: object) -> Future[Result]:
        """Have an actor call `function(processor, runtime, *arguments)`."""
        return self._threads.submit(self._call, function, arguments)

    def close(self) -> None:
        with self._lock:
            self._is_closed = True
        self._threads.shutdown(wait=False, cancel_futures=True)
        for actor in self._actors:
            ray.kill(actor)
        self._threads.shutdown()  # a thread that called Ray during its shutdown would end the process

    def _add_actor(self) -> None:
        def join(loading: Future[None]) -> None:  # even if it failed, so that a call finds out why
            with self._lock:
                if not self._has_started:
                    self.started = time.perf_counter()
                self._has_started = True
                self._ready += 1
                if not loading.exception():
                    self._loaded.append(actor)
            self._free.put(actor)

        with self._lock:
            if self._is_closed:
                raise CancelledError
            actor = self._actor_class.remote(self._config)
            self._actors.append(actor)
        actor.load.remote().future().add_done_callback(join)

    def _free_actor(self) -> Any:
        deadline = time.monotonic() + _START_TIMEOUT
        while not self._is_closed:
            try:
                return self._free.get(timeout=_POLL_SECONDS)
            except Empty:
                if self._ready:
                    deadline = time.monotonic() + _START_TIMEOUT
                elif time.monotonic() > deadline:
                    raise InputError(
                        "Ray started no actor in time, most likely because other jobs hold the cores or "
                        "GPUs. Check `ray status`, then run the same command to resume."
                    ) from None
        raise CancelledError

    def _call(self, function: Callable[..., Result], arguments: Sequence[object]) -> Result:
        for attempt in range(_MAX_ATTEMPTS):
            actor = self._free_actor()
            while attempt and self._has_died_while_free(actor):  # a lost node takes many actors with it
                self._replace(actor)
                actor = self._free_actor()
            try:
                result, warnings = ray.get(actor.call.remote(function, *arguments))
            except RayError as error:
                if isinstance(error, RayTaskError) and isinstance(error.cause, EmbedpipeError | OSError):
                    self._free.put(actor)
                    raise error.cause from None
                cause = str(error).strip().splitlines()[-1].rstrip(".")
                self._replace(actor)
                continue
            self._free.put(actor)
            with self._lock:
                for notice in warnings:
                    self._reporter.warn(notice.code, notice.message)
            return result
        raise InputError(
            f"Ray failed {_MAX_ATTEMPTS} times at the same rows ({cause}). Check that every node has this "
            "version of embedpipe and enough memory for the model, then run the same command to resume."
        )

    def _has_died_while_free(self, actor: Any) -> bool:
        if actor in self._loaded:  # one that dies as it loads must count, or there would be no end
            try:
                ray.get(actor.__ray_ready__.remote())
            except RayError:
                return True
        return False

    def _replace(self, actor: Any) -> None:
        ray.kill(actor)
        with self._lock:
            self._ready -= 1
        self._add_actor()
        self._reporter.note("A Ray worker was lost. The other workers take over its rows.")
