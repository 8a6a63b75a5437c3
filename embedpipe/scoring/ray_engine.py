"""The engine that hands a table's rows to actors, through Ray Data."""

import logging
import time
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import ray
from ray.data import ActorPoolStrategy, DataContext, exceptions, read_datasource
from ray.exceptions import GetTimeoutError, RayError

from embedpipe import __version__
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.ray_worker import Actor, ActorConfig, Done, Pieces, Place, unpacked
from embedpipe.scoring.work import Cells, InputColumns, ModelBundle, Values
from embedpipe.tables.table import ROWS_PER_CHUNK

_PIECES_AN_ACTOR, _LEAST_PIECE = 16, 64  # with fewer, most actors would wait for the last piece
_MOST_FAILURES_IN_A_ROW = 3
_MOST_CORES_A_GPU = 4
# Older versions of Ray Data time out only while their actors start.
_TIMEOUTS = GetTimeoutError, getattr(exceptions, "ExecutionTimeoutError", GetTimeoutError)


@dataclass(frozen=True)
class ActorPool:
    """An actor for each GPU, or else for each core."""

    actors: int
    gpus: int  # that one actor reserves
    cores: int

    @classmethod
    def of(cls, nodes: Sequence[Mapping[str, float]], device: str) -> "ActorPool":
        """An actor lives on one node, so it must fit the one with the fewest cores for each GPU."""
        with_gpus = [node for node in nodes if node.get("GPU", 0) >= 1]
        if with_gpus and device != "cpu":
            cores_a_gpu = min(int(node.get("CPU", 0)) // int(node["GPU"]) for node in with_gpus)
            return cls(sum(int(node["GPU"]) for node in with_gpus), 1, min(cores_a_gpu, _MOST_CORES_A_GPU))
        cores = sum(int(node.get("CPU", 0)) for node in nodes)
        if device not in ("auto", "cpu"):
            raise InputError(
                f"The Ray cluster offers no GPU for --device {device}. Leave it out, or add one."
            )
        if not cores:
            raise InputError("The Ray cluster offers no CPU. Add a node, with `ray start --address`.")
        return cls(cores, 0, 1)


class RayEngine:
    chunks_at_once = 1

    def __init__(self, source: InputColumns, bundle: ModelBundle, runtime: Runtime) -> None:
        self._source, self._cargo, self._runtime = source, bundle, runtime
        self._results: Generator[Done, None, None] | None = None
        self.encoded, self.started, self._has_results = 0, time.perf_counter(), False

    def prepare(self, number: int, cells: Cells) -> tuple[int, int]:
        return number, len(cells)

    def finish(self, pending: tuple[int, int], advance: Advance) -> Values:
        (number, rows), parts, row = pending, [], 0
        self._results = self._results or self._run((number, 0))
        while row != rows:
            # An earlier piece is of a chunk that the journal has.
            done = next((each for each in self._results if each.place[0] >= number), None)
            if not done or done.place != (number, row):
                name = self._source.table.name
                raise InputError(f"{name} changed while it was being read. Run the command again.")
            parts.append(done.values)
            advance(done.end[1] - row)
            row = done.end[1]
        return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

    def close(self) -> None:
        if self._results:
            self._results.close()

    def _run(self, first: Place) -> Generator[Done, None, None]:
        """When a worker is lost, a new pool on the nodes that are left goes on from the first missing row.

        Ray would bring an actor back by itself, but waits for room to do so, which a lost node takes with it.
        """
        failures = 0
        while True:
            try:
                for done in self._dataset(first):
                    self._account(done)
                    first, failures = done.end, 0
                    yield done
                return
            except _TIMEOUTS:
                raise InputError(
                    "Ray timed out, most likely as other jobs hold the cores or GPUs that the actors need. "
                    "See `ray status`. Then the same command goes on from the rows that are done."
                ) from None
            except RayError as error:
                cause = str(error).strip().splitlines()[-1].rstrip(".")
                if (failures := failures + 1) == _MOST_FAILURES_IN_A_ROW:
                    raise InputError(
                        f"Ray failed {failures} times at the same rows ({cause}). Check that every node has "
                        "this embedpipe, and memory for the model. Then the same command goes on from there."
                    ) from None
                self._runtime.reporter.note("A Ray worker was lost. Its rows go to the others.")

    def _account(self, done: Done) -> None:
        if done.error:
            raise InputError(f"A Ray worker stopped: {done.error}")
        if not self._has_results:
            self.started, self._has_results = time.perf_counter() - done.seconds, True
        for notice in done.warnings:
            self._runtime.reporter.warn(notice.code, notice.message)
        self.encoded += done.encoded

    def _dataset(self, first: Place) -> Iterator[Done]:
        bundle, rows = self._cargo, self._source.table.rows
        pool = ActorPool.of(
            [node["Resources"] for node in ray.nodes() if node["Alive"]], self._runtime.device
        )
        size = min(max(rows // (_PIECES_AN_ACTOR * pool.actors), _LEAST_PIECE), ROWS_PER_CHUNK)
        actors = min(pool.actors, -(-rows // size))
        self._runtime.reporter.note(f"Loading the model in {counted(actors, 'actor')}")
        files = ray.put({name: path.read_bytes() for name, path in bundle.files.items()})
        config = ActorConfig(
            files, bundle.load, __version__, max(1, pool.cores), "auto" if pool.gpus else "cpu"
        )
        _configure(DataContext.get_current())
        pieces = read_datasource(Pieces(self._source, first, size), override_num_blocks=1, num_cpus=0)
        results = pieces.map_batches(
            Actor,
            fn_constructor_args=[config],
            compute=ActorPoolStrategy(size=actors),
            batch_size=1,
            batch_format="pyarrow",
            num_cpus=pool.cores,
            num_gpus=pool.gpus,
            max_restarts=0,
            max_task_retries=0,
        )
        return map(unpacked, results.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0))


def _configure(context: DataContext) -> None:
    context.execution_options.preserve_order = True
    context.target_max_block_size = context.target_min_block_size = 1  # a piece goes on once it is read
    context.enable_progress_bars = context.print_on_execution_start = False
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # max_restarts has no other way in
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
