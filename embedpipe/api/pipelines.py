"""`embedpipe.run`."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

from embedpipe.api.context import PathLike, as_path, python_call, runtime_for, warnings_of
from embedpipe.api.flags import pipeline_spellings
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
    """Train and evaluate the model that a pipeline describes, as `embedpipe run` does.

    A stage whose inputs and settings have not changed is read from the cache.

    Parameters
    ----------
    pipeline : str, path-like or dict
        A pipeline file, or a dict with the same keys. Paths in a dict are relative to the working directory.
    settings : dict, optional
        Pipeline keys to override, such as `{"heads.forest.trees": 300}`.
    out : str or path-like, optional
        The folder to save the model in. Its review folder is written next to it. Without `out`, the model
        stays in the artifacts folder.
    overwrite : bool, default=False
        Whether a model that does not beat the baseline may replace one at `out` that did.
    artifacts : str or path-like, optional
        The folder for the embedding cache and stage results. The default is `$EMBEDPIPE_ARTIFACTS`, or else
        `artifacts` in the working directory.
    device : str, default="auto"
        Where the encoder runs: "auto", "cpu", "cuda", "cuda:1" or "mps".
    threads : int, optional
        The number of CPU threads, by default all cores. It sets torch's threads for the whole process.

    Returns
    -------
    dict
        What `embedpipe run --json` prints: `model` and `report` (paths), `tasks` (each task's `metrics`,
        `intervals` and more), `stages` (each "ran" or "cached"), `encoded` (the number of texts that were
        encoded), `gates` and `warnings`.

    Raises
    ------
    InputError
        If the pipeline, a file or an argument cannot be used.
    GateError
        If the new model may not replace the one at `out`.

    Examples
    --------
    >>> import embedpipe
    >>> task = {"train": "tickets.csv", "text": "text", "label": "team"}
    >>> result = embedpipe.run({"tasks": {"team": task}}, out="model")
    >>> sorted(result["tasks"]["team"]["metrics"])
    ['accuracy', 'macro_f1']
    """
    with python_call(pipeline_spellings(), pipeline, settings) as log:
        overrides = list((settings or {}).items())
        if isinstance(pipeline, Mapping):
            config = pipeline_file.validate(dict(pipeline), Path(), "The pipeline", overrides, log)
        else:
            log.add_user_values(as_path(pipeline))
            config = pipeline_file.load(as_path(pipeline), overrides, log)
        destination = as_path(out) if out else None
        log.add_user_values(destination, config.model_dump())
        log.spellings = pipeline_spellings(_only_name(config.tasks), _only_name(config.encoders))
        if destination:
            check_destination(destination)

        finished = Run(config, runtime_for(artifacts, device, threads, log)).complete()
        gates = Gates(destination, overwrite=overwrite).install(finished, log) if destination else []
        return {**finished.summary(destination or finished.model, gates), "warnings": warnings_of(log)}


def _only_name(tables: Mapping[str, object]) -> str:
    """Return the name of the only task or encoder, or a placeholder if there are several."""
    return next(iter(tables)) if len(tables) == 1 else "NAME"
