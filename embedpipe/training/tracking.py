"""Logging each step's metrics to a local file, and to the tracking services that a pipeline names."""

import json
import os
import secrets
import time
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

from embedpipe.errors import InputError, require_extra
from embedpipe.training.records import StepLogger, StepMetrics


@dataclass(frozen=True)
class TrackedRun:
    """What a tracking service is told about a training run."""

    name: str
    settings: Mapping[str, object]
    folder: Path  # for a service's own files


@contextmanager
def tracked(
    run: TrackedRun, file: Path, saved_step: int, services: Mapping[str, str]
) -> Iterator[StepLogger]:
    """Yield a logger that writes to `file` and to each service.

    `services` maps a service to the project to log to. `saved_step` is the step that training resumes from.
    """
    with ExitStack() as stack:
        loggers = [stack.enter_context(_file_logger(run, file, saved_step))]
        for service, project in services.items():
            require_extra(f"tracking.{service}", package=service, extra=service)
            loggers.append(stack.enter_context(_SERVICES[service](run, project)))

        def log(step: int, metrics: StepMetrics) -> None:
            for logger in loggers:
                logger(step, metrics)

        yield log


@contextmanager
def _file_logger(run: TrackedRun, path: Path, saved_step: int) -> Iterator[StepLogger]:
    """Append a line of JSON for each step. Steps after `saved_step` run again, so their lines go."""
    with path.open("a+b", buffering=0) as file:
        file.truncate(_size_up_to(saved_step, path))

        def log(step: int, metrics: StepMetrics) -> None:
            line = json.dumps({"run": run.name, "step": step, **metrics})
            file.write(f"{line}\n".encode())

        yield log


def _size_up_to(step: int, path: Path) -> int:
    """Return the number of bytes in the log's complete lines, up to and including `step`."""
    size = 0
    for line in path.read_bytes().splitlines(keepends=True):
        if not line.endswith(b"\n") or json.loads(line)["step"] > step:
            break
        size += len(line)
    return size


@contextmanager
def _mlflow_logger(run: TrackedRun, experiment: str) -> Iterator[StepLogger]:
    os.environ.setdefault("MLFLOW_DISABLE_TELEMETRY", "true")
    os.environ.setdefault("MLFLOW_SUPPRESS_PRINTING_URL_TO_STDOUT", "true")  # the URL would break --json
    import mlflow
    from mlflow.entities import Metric, Param

    # Unlike mlflow's global functions, a client does not change the caller's active run or experiment.
    try:
        client = mlflow.MlflowClient()
        existing = client.get_experiment_by_name(experiment)
        experiment_id = existing.experiment_id if existing else client.create_experiment(experiment)
        run_id = client.create_run(experiment_id, run_name=run.name).info.run_id
    except Exception as error:  # each kind of store raises different errors
        raise InputError(f"tracking.mlflow: {error}. Check MLFLOW_TRACKING_URI.") from error

    def log(step: int, metrics: StepMetrics) -> None:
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
def _wandb_logger(run: TrackedRun, project: str) -> Iterator[StepLogger]:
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
            # These two keep this run separate from the caller's own, which WANDB_RUN_ID may name.
            id=secrets.token_hex(4),
            reinit="create_new",
        )
    except wandb.Error as error:
        raise InputError(f"tracking.wandb: {error} Check the name, and log in or work offline.") from error
    with session:
        yield lambda step, metrics: session.log(dict(metrics), step)


_SERVICES = {"mlflow": _mlflow_logger, "wandb": _wandb_logger}
