"""Where each step's measurements go: a local file, and the services that a pipeline names."""

import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from itertools import takewhile
from pathlib import Path
from typing import Any

from embedpipe.errors import InputError, require_extra
from embedpipe.training.loop import Log


@dataclass(frozen=True)
class TrackedRun:
    name: str
    settings: Mapping[str, Any]
    folder: Path  # for a service's own files


@contextmanager
def tracked(run: TrackedRun, file: Path, saved_step: int, services: Mapping[str, str]) -> Iterator[Log]:
    with ExitStack() as stack:
        logs = [stack.enter_context(_local(run, file, saved_step))]
        for service, project in services.items():
            require_extra(f"tracking.{service}", package=service, extra=service)
            logs.append(stack.enter_context(_SERVICES[service](run, project)))

        def log(step: int, metrics: Mapping[str, float]) -> None:
            for each in logs:
                each(step, metrics)

        yield log


@contextmanager
def _local(run: TrackedRun, path: Path, saved_step: int) -> Iterator[Log]:
    """The steps after the last save are taken again, so their lines go."""

    def is_saved(line: bytes) -> bool:
        return line.endswith(b"\n") and json.loads(line)["step"] <= saved_step

    with path.open("a+b", buffering=0) as file:
        file.truncate(sum(map(len, takewhile(is_saved, path.read_bytes().splitlines(keepends=True)))))

        def log(step: int, metrics: Mapping[str, float]) -> None:
            file.write(f"{json.dumps({'run': run.name, 'step': step, **metrics})}\n".encode())

        yield log


@contextmanager
def _mlflow(run: TrackedRun, experiment: str) -> Iterator[Log]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # it would spoil --json
    import mlflow
    from mlflow.entities import Metric, Param

    # Unlike mlflow's functions, a client leaves the caller's own run and experiment as they are.
    try:
        client = mlflow.MlflowClient()
        found = client.get_experiment_by_name(experiment)
        experiment_id = found.experiment_id if found else client.create_experiment(experiment)
        run_id = client.create_run(experiment_id, run_name=run.name).info.run_id
    except Exception as error:  # each kind of store has errors of its own
        raise InputError(f"tracking.mlflow: {error}. Check MLFLOW_TRACKING_URI.") from error

    def log(step: int, metrics: Mapping[str, float]) -> None:
        milliseconds = int(time.time() * 1000)
        entries = [Metric(name, value, milliseconds, step) for name, value in metrics.items()]
        client.log_batch(run_id, entries, synchronous=False)

    status = "FAILED"
    try:
        client.log_batch(run_id, params=[Param(key, str(value)) for key, value in run.settings.items()])
        yield log
        mlflow.flush_async_logging()
        status = "FINISHED"
    finally:
        client.set_terminated(run_id, status)


@contextmanager
def _wandb(run: TrackedRun, project: str) -> Iterator[Log]:
    os.environ.setdefault("WANDB_ERROR_REPORTING", "false")
    import wandb

    settings = wandb.Settings(silent=True, console="off")
    try:
        session = wandb.init(
            project=project,
            name=run.name,
            config=dict(run.settings),
            dir=run.folder,
            settings=settings,
            # These two keep it apart from a run of the caller's own, which WANDB_RUN_ID may name.
            id=secrets.token_hex(4),
            reinit="create_new",
        )
    except wandb.Error as error:
        raise InputError(f"tracking.wandb: {error} Check the name, and log in or work offline.") from error
    with session:
        yield lambda step, metrics: session.log(dict(metrics), step)


_SERVICES = {"mlflow": _mlflow, "wandb": _wandb}
