"""Export: gather the model folder, which holds no text, and its review folder, which does."""

import shutil
import tomllib
from datetime import date
from pathlib import Path, PurePath
from typing import Any

import pyarrow as pa

from embedpipe.config import local_paths
from embedpipe.config.settings import Pipeline
from embedpipe.config.task import Task
from embedpipe.digests import digest_file, digest_files
from embedpipe.encoder.versions import ENGINE_VERSION
from embedpipe.evaluation.report.page import render
from embedpipe.features.blocks import EXTRAS, LEXICAL, encoders_of
from embedpipe.files import files_under, link_or_copy, read_json, write_json
from embedpipe.model.manifest import (
    PIPELINE,
    REPORT,
    STEPS,
    Columns,
    Evidence,
    Manifest,
    StoredEncoder,
    StoredTask,
)
from embedpipe.pipeline.blend import Blend
from embedpipe.pipeline.jobs import Job
from embedpipe.review import SUSPECTS, Review, review_folder, training_rows_file
from embedpipe.tables.corrections import AS_LISTED
from embedpipe.tables.writing import write_for_people

_CHARACTERS_LISTED = 30_000  # a spreadsheet's cell holds little more


def build(job: Job) -> None:
    folder, pipeline = job.out / "model", Pipeline.model_validate(tomllib.loads(job.settings["pipeline"]))
    tasks = {name: _store_task(name, task, job) for name, task in pipeline.tasks.items()}
    encoders = {
        name: _store_encoder(name, encoder.model, job)
        for name, encoder in pipeline.encoders.items()
        if any(name in task.windows for task in tasks.values())
    }
    files = digest_files(folder, files_under(folder))
    Manifest(embedpipe=job.settings["embedpipe"], encoders=encoders, tasks=tasks, files=files).save(folder)
    if trainings := job.inputs_under("training"):
        with (folder / STEPS).open("wb") as steps:
            steps.writelines((path / "steps.jsonl").read_bytes() for path in trainings.values())
    text, paths = local_paths.hide(job.settings["pipeline"])
    (folder / PIPELINE).write_text(text, encoding="utf-8")

    review = review_folder(folder)
    _store_rows(job, pipeline, review)
    _list_suspects(job, pipeline, review / SUSPECTS)
    full_report, report = render(
        {name: _findings(name, job) | _origin(name, pipeline, task) for name, task in tasks.items()},
        {name: read_json(path / "epochs.json") for name, path in trainings.items()},
        job.settings["warnings"],
        text,
        date.today(),
    )
    (folder / REPORT).write_text(report, encoding="utf-8")
    (review / REPORT).write_text(full_report, encoding="utf-8")
    Review(digest_files(review, files_under(review)), paths=paths).save(review)


def _store_rows(job: Job, pipeline: Pipeline, review: Path) -> None:
    for task in pipeline.tasks:
        inputs = job.inputs_under(f"tasks/{task}")
        for key, name in ("examples", training_rows_file(task)), ("written", f"model-written/{task}.csv"):
            if key in inputs:
                (review / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(inputs[key], review / name)


def _store_encoder(name: str, source: str, job: Job) -> StoredEncoder:
    frozen, path = job.inputs[f"encoders/{name}"], f"encoders/{name}"
    for file in files_under(frozen):
        link_or_copy(frozen / file, stored := job.out / "model" / path / file)
        if stored.match("*config*.json"):
            _remove_paths(stored)
    spec = read_json(job.inputs[f"specs/{name}"])
    return StoredEncoder(path=path, source=_name_of(source), engine=ENGINE_VERSION, **spec)


def _remove_paths(file: Path) -> None:
    """Some versions of transformers record where a model was loaded from."""
    settings = read_json(file)
    keys = [
        key
        for key in settings
        if key.endswith(("_path", "_file")) and PurePath(str(settings[key])).is_absolute()
    ]
    if keys:
        write_json(file, {key: value for key, value in settings.items() if key not in keys})


def _name_of(encoder: str) -> str:
    """A Hub name as it is, and a folder's own name."""
    return PurePath(encoder).name if PurePath(encoder).is_absolute() else encoder


def _store_task(name: str, task: Task, job: Job) -> StoredTask:
    inputs = job.inputs_under(f"tasks/{name}")
    results, blend = read_json(inputs["results"]), Blend.load(inputs["blend"]).shipped()

    def store(source: Path, path: str) -> str:
        link_or_copy(source, job.out / "model" / path)
        return path

    heads = blend.members(
        lambda head: store(inputs[f"heads/{head}"] / "head.safetensors", f"heads/{name}/{head}.safetensors")
    )
    blocks = blend.every_block
    usual = {encoder: inputs[f"usual/{encoder}"] / "usual.safetensors" for encoder in encoders_of(blocks)}
    watcher = [encoder for encoder in usual if usual[encoder].exists()][:1]  # one is enough to notice drift
    return StoredTask(
        kind=results["kind"],
        classes=results["classes"],
        columns=Columns(
            names=task.pair or task.text,
            is_pair=bool(task.pair),
            label=task.label,
            no_header=task.no_header,
        ),
        labels=read_json(inputs["labels"]),
        members=[head for head in heads if head.weight],
        feeders=[head for head in heads if not head.weight],
        lexicon=store(inputs["lexicon"], f"lexicons/{name}.safetensors") if {*blocks} & {*LEXICAL} else "",
        extras=read_json(inputs["extras"]) if EXTRAS in blocks else [],
        windows={encoder: read_json(inputs[f"windows/{encoder}"]) for encoder in encoders_of(blocks)},
        calibrator=blend.calibrator,
        decision=blend.decision,
        evidence=Evidence(
            record=store(inputs["record"], f"evidence/{name}/record.safetensors"),
            seen=store(inputs["seen"], f"evidence/{name}/seen.safetensors"),
            usual={
                encoder: store(usual[encoder], f"evidence/{name}/usual.safetensors") for encoder in watcher
            },
        ),
        metric=results["metric"],
        positive=read_json(inputs["aim"])["positive"],
        metrics=results["metrics"],
        beats_baseline=results["over_baseline"]["is_clear"] if results["metrics"] else None,
        training_rows=digest_file(inputs["examples"]),
    )


def _list_suspects(job: Job, pipeline: Pipeline, path: Path) -> None:
    """The corrections so far come last, so that one file carries them from each model to the next."""
    lines = [
        {
            "task": task,
            AS_LISTED: line["label"],
            **line,
            **dict(
                zip(("text", "text_2"), (text[:_CHARACTERS_LISTED] for text in line["texts"]), strict=False)
            ),
        }
        for part in ("suspects", "corrections")
        for task in pipeline.tasks
        for line in read_json(job.inputs[f"tasks/{task}/{part}"])
    ]
    names = ["suspicion", *["task"] * (len(pipeline.tasks) > 1), "row", "label", "suggested_label"]
    names += [
        "correct_label",
        "text",
        *["text_2"] * any(task.pair for task in pipeline.tasks.values()),
        AS_LISTED,
    ]
    cells = {name: pa.array([_cell(line.get(name, "")) for line in lines], pa.string()) for name in names}
    write_for_people(pa.table(cells), path)


def _cell(value: object) -> str:
    return f"{value:.6f}" if isinstance(value, float) else str(value)


def _findings(task: str, job: Job) -> dict[str, Any]:
    inputs, prefix = job.inputs_under(f"tasks/{task}"), f"tasks/{task}/heads"
    results, diagnosis, audit = (read_json(inputs[name]) for name in ("results", "diagnosis", "audit"))
    costs = {
        head: {
            "seconds": job.seconds[f"{prefix}/{head}"],
            "bytes": (inputs[f"heads/{head}"] / "head.safetensors").stat().st_size,
        }
        for head in results["weights"]
    }
    return results | diagnosis | audit | {"suspects": read_json(inputs["suspects"]), "costs": costs}


def _origin(name: str, pipeline: Pipeline, stored: StoredTask) -> dict[str, Any]:
    task = pipeline.tasks[name]
    encoders = [
        PurePath(pipeline.encoders[each].model).name
        + (", fine-tuned" if pipeline.encoders[each].finetune else "")
        for each in stored.windows
    ]
    files = {
        "train": ", ".join(PurePath(file).name for file in task.train_files),
        "valid": PurePath(task.valid).name,
    }
    label = ", ".join(task.label_columns)
    return {"origin": files | {"columns": task.pair or task.text, "label": label, "encoders": encoders}}
