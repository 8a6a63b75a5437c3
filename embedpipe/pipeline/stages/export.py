"""Export: gather the model folder."""

import tomllib

from embedpipe.config.settings import Pipeline, Task
from embedpipe.digests import digest_files
from embedpipe.evaluation.report import render
from embedpipe.files import files_under, link_or_copy, read_json
from embedpipe.model.manifest import (
    PIPELINE,
    REPORT,
    STEPS,
    Columns,
    Manifest,
    Member,
    StoredEncoder,
    StoredTask,
)
from embedpipe.pipeline.jobs import Job


def build(job: Job) -> None:
    folder, text = job.out / "model", job.settings["pipeline"]
    pipeline = Pipeline.model_validate(tomllib.loads(text))
    encoders = {}
    for name, frozen in job.inputs_under("encoders").items():
        for file in files_under(frozen):
            link_or_copy(frozen / file, folder / "encoders" / name / file)
        spec = read_json(job.inputs[f"specs/{name}"])
        encoders[name] = StoredEncoder(path=f"encoders/{name}", source=pipeline.encoders[name].model, **spec)
    tasks = {name: _store_task(name, task, job) for name, task in pipeline.tasks.items()}
    files = digest_files(folder, files_under(folder))
    Manifest(embedpipe=job.settings["embedpipe"], encoders=encoders, tasks=tasks, files=files).save(folder)
    results = {name: read_json(path) for name, path in job.inputs_under("results").items()}
    training = {name: read_json(path / "epochs.json") for name, path in job.inputs_under("training").items()}
    if training:
        with (folder / STEPS).open("wb") as steps:
            steps.writelines(
                (path / "steps.jsonl").read_bytes() for path in job.inputs_under("training").values()
            )
    (folder / PIPELINE).write_text(text, encoding="utf-8")
    (folder / REPORT).write_text(render(results, training, text), encoding="utf-8")


def _store_task(name: str, task: Task, job: Job) -> StoredTask:
    results = read_json(job.inputs[f"results/{name}"])
    members = [
        Member(path=f"heads/{name}/{member['name']}.safetensors", **member) for member in results["members"]
    ]
    for member in members:
        fitted = job.inputs[f"heads/{name}/{member.name}"] / "head.safetensors"
        link_or_copy(fitted, job.out / "model" / member.path)
    columns = Columns(
        names=task.pair or task.text, is_pair=bool(task.pair), label=task.label, no_header=task.no_header
    )
    return StoredTask(
        kind=results["kind"],
        classes=results["classes"],
        columns=columns,
        members=members,
        metrics=results["metrics"],
    )
