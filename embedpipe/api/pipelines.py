"""`embedpipe.run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from embedpipe.api.context import PathLike, as_path, runtime_for, warnings_of
from embedpipe.config import pipeline_file
from embedpipe.gates.replacing import Gates
from embedpipe.model.install import check_destination
from embedpipe.pipeline.runner import Run


def run(
    pipeline: PathLike | Mapping[str, Any],
    *,
    settings: Mapping[str, Any] | None = None,
    out: PathLike | None = None,
    overwrite: bool = False,
    artifacts: PathLike | None = None,
    device: str = "auto",
    threads: int | None = None,
) -> dict[str, Any]:
    """Run a pipeline file, or a dict of its keys. Return what `embedpipe run --json` prints.

    `settings` overrides keys, as in `{"heads.forest.trees": 300}`. The model is copied to `out`, if given.
    One that does not beat the baseline replaces one that did only with `overwrite`.
    """
    overrides = list((settings or {}).items())
    if isinstance(pipeline, Mapping):
        checked = pipeline_file.validate(pipeline_file.plain(pipeline), Path(), "The pipeline", overrides)
    else:
        checked = pipeline_file.load(as_path(pipeline), overrides)
    if out:
        check_destination(as_path(out))
    runtime = runtime_for(artifacts, device, threads)
    done = Run(checked, runtime).complete()
    gates = Gates(as_path(out), overwrite=overwrite).install(done, runtime.reporter) if out else {}
    return done.summary(as_path(out or done.model)) | gates | {"warnings": warnings_of(runtime.reporter)}
