"""The engine that distributes a table's rows to actors, through Ray Data."""

import logging
import math
import time
import warnings
from collections.abc import Generator, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
import ray
from ray.data import ActorPoolStrategy, DataContext, exceptions, read_datasource
from ray.exceptions import GetTimeoutError, RayError

from embedpipe import __version__
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Advance
from embedpipe.runtime import Runtime
from embedpipe.scoring.processor import InputBatch, InputColumns, ModelBundle, Values
from embedpipe.scoring.ray_worker import Actor, ActorConfig, BatchResult, BatchSource, RowPosition, from_block
from embedpipe.tables.table import ROWS_PER_CHUNK

_BATCHES_PER_ACTOR = 16  # with fewer, most actors would sit idle during the last batch
_MIN_BATCH_SIZE = 64  # rows
_MAX_CONSECUTIVE_FAILURES = 3
_MAX_CORES_PER_GPU = 4
# Older versions of Ray Data lack the second error, and time out only while their actors start.
_TIMEOUT_ERRORS = GetTimeoutError, getattr(exceptions, "ExecutionTimeoutError", GetTimeoutError)


@dataclass(frozen=True)
class ActorPool:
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


class RayEngine:
    """Runs one Ray dataset over the table, and joins its results into chunks as they are asked for."""

    chunks_at_once = 1

    def __init__(self, source: InputColumns, bundle: ModelBundle, runtime: Runtime) -> None:
        self._source = source
        self._bundle = bundle
        self._runtime = runtime
        self._results: Generator[BatchResult, None, None] | None = None
        self._has_results = False
        self.encoded = 0
        self.started = time.perf_counter()

    def prepare(self, chunk_index: int, cells: InputBatch) -> tuple[int, int]:
        return chunk_index, len(cells)

    def finish(self, pending: tuple[int, int], advance: Advance) -> Values:
        chunk_index, rows = pending
        if not self._results:
            self._results = self._run_with_retries(RowPosition(chunk_index, 0))
        # The results of earlier chunks are skipped, because the journal already has them.
        results = (result for result in self._results if result.start.chunk >= chunk_index)
        batches = []
        row = 0
        while row != rows:
            result = next(results, None)
            if not result or result.start != RowPosition(chunk_index, row):
                name = self._source.table.name
                raise InputError(f"{name} changed while it was being read. Run the command again.")
            batches.append(result.values)
            advance(result.end.row - row)
            row = result.end.row
        return {name: np.concatenate([batch[name] for batch in batches]) for name in batches[0]}

    def close(self) -> None:
        if self._results:
            self._results.close()

    def _run_with_retries(self, start: RowPosition) -> Generator[BatchResult, None, None]:
        """Yield the results in order. If a worker is lost, a new pool resumes at the first missing row.

        Ray can restart an actor by itself, but it waits for free resources to do so, and after the loss of a
        node there are none.
        """
        failures = 0
        while True:
            try:
                for result in self._run_dataset(start):
                    self._record(result)
                    start = result.end
                    failures = 0
                    yield result
                return
            except _TIMEOUT_ERRORS:
                raise InputError(
                    "Ray timed out, most likely because other jobs hold the cores or GPUs that the actors "
                    "need. Check `ray status`, then run the same command to resume."
                ) from None
            except RayError as error:
                failures += 1
                if failures == _MAX_CONSECUTIVE_FAILURES:
                    cause = str(error).strip().splitlines()[-1].rstrip(".")
                    raise InputError(
                        f"Ray failed {failures} times at the same rows ({cause}). Check that every node has "
                        "this version of embedpipe and enough memory for the model, then run the same "
                        "command to resume."
                    ) from None
                self._runtime.reporter.note("A Ray worker was lost. The other workers take over its rows.")

    def _record(self, result: BatchResult) -> None:
        """Pass on a batch's error and warnings, and update the counts."""
        if result.error:
            raise InputError(f"A Ray worker stopped: {result.error}")
        if not self._has_results:
            self._has_results = True
            self.started = time.perf_counter() - result.seconds
        for notice in result.warnings:
            self._runtime.reporter.warn(notice.code, notice.message)
        self.encoded += result.encoded

    def _run_dataset(self, start: RowPosition) -> Iterator[BatchResult]:
        rows = self._source.table.rows
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        pool = ActorPool.of(nodes, self._runtime.device)
        batch_size = min(max(rows // (_BATCHES_PER_ACTOR * pool.actors), _MIN_BATCH_SIZE), ROWS_PER_CHUNK)
        actors = min(pool.actors, math.ceil(rows / batch_size))
        self._runtime.reporter.note(f"Loading the model in {counted(actors, 'actor')}")
        config = ActorConfig(
            files=ray.put({name: path.read_bytes() for name, path in self._bundle.files.items()}),
            load=self._bundle.load,
            version=__version__,
            threads=max(1, pool.cores),
            device="auto" if pool.gpus else "cpu",
        )
        _configure(DataContext.get_current())
        batches = read_datasource(
            BatchSource(self._source, start, batch_size), override_num_blocks=1, num_cpus=0
        )
        results = batches.map_batches(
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
        return map(from_block, results.iter_batches(batch_size=1, batch_format="pyarrow", prefetch_batches=0))


def _configure(context: DataContext) -> None:
    context.execution_options.preserve_order = True
    # With the smallest block size, each batch is sent as soon as it is read.
    context.target_max_block_size = 1
    context.target_min_block_size = 1
    context.enable_progress_bars = False
    context.print_on_execution_start = False
    warnings.filterwarnings("ignore", "`ray_remote_args` is deprecated")  # the only way to pass max_restarts
    logging.getLogger("ray.data").setLevel(logging.CRITICAL)
