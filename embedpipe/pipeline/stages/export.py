"""Export: gather the model folder."""

import tomllib

from embedpipe.config.settings import Pipeline, Task
from embedpipe.digests import digest_files
from embedpipe.evaluation.report import render
from embedpipe.features.blocks import EXTRAS, LEXICAL, encoders_of
from embedpipe.files import files_under, link_or_copy, read_json
from embedpipe.model.ensemble import feeders_of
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
    tasks = {name: _store_task(name, task, job) for name, task in pipeline.tasks.items()}
    encoders = {
        name: _store_encoder(name, encoder.model, job)
        for name, encoder in pipeline.encoders.items()
        if any(name in task.windows for task in tasks.values())
    }
    files = digest_files(folder, files_under(folder))
    Manifest(embedpipe=job.settings["embedpipe"], encoders=encoders, tasks=tasks, files=files).save(folder)
    results = {name: read_json(job.inputs[f"tasks/{name}/results"]) for name in tasks}
    training = {name: read_json(path / "epochs.json") for name, path in job.inputs_under("training").items()}
    if training:
        with (folder / STEPS).open("wb") as steps:
            steps.writelines(
                (path / "steps.jsonl").read_bytes() for path in job.inputs_under("training").values()
            )
    (folder / PIPELINE).write_text(text, encoding="utf-8")
    (folder / REPORT).write_text(render(results, training, text), encoding="utf-8")


def _store_encoder(name: str, source: str, job: Job) -> StoredEncoder:
    frozen, path = job.inputs[f"encoders/{name}"], f"encoders/{name}"
    for file in files_under(frozen):
        link_or_copy(frozen / file, job.out / "model" / path / file)
    return StoredEncoder(path=path, source=source, **read_json(job.inputs[f"specs/{name}"]))


def _store_task(name: str, task: Task, job: Job) -> StoredTask:
    """Only the heads that have weight, and what those read."""
    inputs, folder = job.inputs_under(f"tasks/{name}"), job.out / "model"
    results, blend = read_json(inputs["results"]), read_json(inputs["blend"])
    heads = [Member(path=f"heads/{name}/{each['name']}.safetensors", **each) for each in blend["members"]]
    members = [head for head in heads if head.weight]
    feeders = [head for head in feeders_of(members, heads) if not head.weight]
    for head in members + feeders:
        link_or_copy(inputs[f"heads/{head.name}"] / "head.safetensors", folder / head.path)
    blocks, lexicon = [block for head in members + feeders for block in head.blocks], ""
    if set(blocks) & set(LEXICAL):
        link_or_copy(inputs["lexicon"], folder / (lexicon := f"lexicons/{name}.safetensors"))
    return StoredTask(
        kind=results["kind"],
        classes=results["classes"],
        columns=Columns(
            names=task.pair or task.text, is_pair=bool(task.pair), label=task.label, no_header=task.no_header
        ),
        members=members,
        feeders=feeders,
        lexicon=lexicon,
        extras=read_json(inputs["extras"]) if EXTRAS in blocks else [],
        windows={encoder: read_json(inputs[f"windows/{encoder}"]) for encoder in encoders_of(blocks)},
        decision=blend["decision"],
        metrics=results["metrics"],
    )
