"""Export: write the model folder, which holds no text, and its review folder, which does."""

import shutil
import tomllib
from collections.abc import Mapping
from datetime import date
from pathlib import Path, PurePath

import pyarrow as pa

from embedpipe.config import local_paths
from embedpipe.config.settings import Pipeline
from embedpipe.config.task import Task
from embedpipe.digests import digest_file, digest_files
from embedpipe.encoder.versions import ENGINE_VERSION
from embedpipe.errors import InputError
from embedpipe.evaluation.report.content import HeadReport, Measurement, Origin, Report, TaskReport
from embedpipe.evaluation.report.page import render_report
from embedpipe.features.blocks import LEXICAL, encoders_of, is_extra
from embedpipe.files import files_under, link_or_copy, read_json, write_json
from embedpipe.model import PIPELINE, REPORT, TRAINING_LOG
from embedpipe.model.manifest import (
    Evidence,
    Manifest,
    StoredColumns,
    StoredEncoder,
    StoredStudent,
    StoredTask,
)
from embedpipe.pipeline import results
from embedpipe.pipeline.blend import FittedHead
from embedpipe.pipeline.files import Inputs
from embedpipe.pipeline.jobs import Job
from embedpipe.pipeline.results import HEAD, TRAIN
from embedpipe.reporting import Notice
from embedpipe.review import SUSPECTS, Review, review_folder, training_rows_file
from embedpipe.tables.corrections import AS_LISTED
from embedpipe.tables.writing import write_spreadsheet_csv

_MAX_CHARACTERS_LISTED = 30_000  # a spreadsheet's cell holds little more


def export(job: Job, *, pipeline_text: str, embedpipe: str, warnings: list[Notice]) -> None:
    folder = job.out / results.MODEL
    review = review_folder(folder)
    pipeline = Pipeline.model_validate(tomllib.loads(pipeline_text))
    task_inputs = {name: job.inputs.within(f"tasks/{name}") for name in pipeline.tasks}
    measured = {name: job.inputs.within(f"measured/{name}") for name in pipeline.tasks}

    tasks = {
        name: _store_task(name, task, task_inputs[name], measured[name], folder)
        for name, task in pipeline.tasks.items()
    }
    if rescaled := [name for name in tasks if not _has_same_scale(task_inputs[name], measured[name])]:
        job.describe(
            f"{', '.join(rescaled)}: only one of the measured model and the model of all rows learnt on a "
            "log scale, so the scores may differ more than usual, and no validation rows check --coverage"
        )
    encoders = {
        name: _store_encoder(name, encoder.model, job.inputs.within(f"encoders/{name}"), folder)
        for name, encoder in pipeline.encoders.items()
        if any(name in task.windows for task in tasks.values())
    }
    files = digest_files(folder, files_under(folder))
    Manifest(embedpipe=embedpipe, encoders=encoders, tasks=tasks, files=files).save(folder)

    trainings = job.inputs.within("trainings")
    histories = trainings.load_each(results.TRAINING_HISTORY)
    if histories:
        logs = (trainings.within(name).path(results.TRAINING_STEPS) for name in histories)
        (folder / TRAINING_LOG).write_bytes(b"".join(map(Path.read_bytes, logs)))
    shareable_pipeline, hidden_paths = local_paths.hide(pipeline_text)
    (folder / PIPELINE).write_text(shareable_pipeline, encoding="utf-8")

    for name, inputs in task_inputs.items():
        _copy_if_present(inputs.path(TRAIN.rows), review / training_rows_file(name))
        _copy_if_present(inputs.path(results.PARAPHRASES), review / f"model-written/{name}.csv")
    _write_suspects(pipeline, measured, review / SUSPECTS)
    reports = [_task_report(name, pipeline, tasks[name], measured[name]) for name in tasks]
    pages = render_report(Report(reports, histories, warnings, shareable_pipeline, date.today()))
    (folder / REPORT).write_text(pages.shareable, encoding="utf-8")
    (review / REPORT).write_text(pages.full, encoding="utf-8")
    Review(digest_files(review, files_under(review)), paths=hidden_paths).save(review)


def _copy_if_present(source: Path, destination: Path) -> None:
    if source.exists():
        destination.parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, destination)


def _store_encoder(name: str, model: str, inputs: Inputs, folder: Path) -> StoredEncoder:
    checkpoint = inputs.path(results.ENCODER)
    path = f"encoders/{name}"
    for file in files_under(checkpoint):
        stored = folder / path / file
        link_or_copy(checkpoint / file, stored)
        if stored.match("*config*.json"):
            _remove_paths(stored)
    spec = inputs.load(results.ENCODER_SPEC)
    return StoredEncoder(
        path=path,
        source=PurePath(model).name if PurePath(model).is_absolute() else model,
        pooling=spec.pooling,
        max_length=spec.max_length,
        prefix=spec.prefix,
        precision=spec.precision,
        engine=ENGINE_VERSION,
    )


def _remove_paths(config_file: Path) -> None:
    """Some versions of transformers record where a model was loaded from."""
    config = read_json(config_file)
    kept = {
        key: value
        for key, value in config.items()
        if not (key.endswith(("_path", "_file")) and PurePath(str(value)).is_absolute())
    }
    if len(kept) < len(config):
        write_json(config_file, kept)


def _store_task(name: str, task: Task, inputs: Inputs, measured: Inputs, folder: Path) -> StoredTask:
    """`inputs` has the model, and `measured` the scores. With `all_rows`, those are of an earlier model."""

    def store(source: Path, path: str) -> str:
        link_or_copy(source, folder / path)
        return path

    goal = inputs.load(results.GOAL)
    if goal.kind != measured.load(results.GOAL).kind:
        raise InputError(f"With its validation rows, {name!r} looks like another kind of task. Pass --kind.")
    scores = measured.load(results.TASK_SCORES).scores
    blend = inputs.load(results.BLEND).pruned()
    members = blend.members(lambda head: store(_head_file(inputs, head), f"heads/{name}/{head}.safetensors"))
    encoders = encoders_of(blend.all_blocks)
    lexicon = ""
    if set(blend.all_blocks) & set(LEXICAL):
        lexicon = store(inputs.path(results.LEXICON), f"lexicons/{name}.safetensors")
    extras = inputs.load(results.EXTRA_COLUMNS) if any(map(is_extra, blend.all_blocks)) else []
    extra_features = ""
    if extras and inputs.path(results.EXTRA_FEATURES).exists():
        extra_features = store(inputs.path(results.EXTRA_FEATURES), f"extras/{name}.safetensors")
    novelty = {}
    if results.NOVELTY_DETECTOR in inputs:
        detector = store(inputs.path(results.NOVELTY_DETECTOR), f"evidence/{name}/novelty.safetensors")
        novelty[inputs.load(results.NOVELTY_ENCODER)] = detector
    validation_scores = ""
    if results.VALIDATION_SCORES in measured and _has_same_scale(inputs, measured):
        validation_scores = store(
            measured.path(results.VALIDATION_SCORES), f"evidence/{name}/validation.safetensors"
        )
    calibration_hashes = ""
    if task.calibrate_on:
        calibration_hashes = store(
            inputs.path(results.CALIBRATION_HASHES), f"evidence/{name}/calibration.safetensors"
        )
    evidence = Evidence(
        held_out_scores=store(inputs.path(results.HELD_OUT_SCORES), f"evidence/{name}/held-out.safetensors"),
        validation_scores=validation_scores,
        calibration_hashes=calibration_hashes,
        row_hashes=store(inputs.path(results.ROW_HASHES), f"evidence/{name}/seen.safetensors"),
        novelty=novelty,
    )
    return StoredTask(
        kind=goal.kind,
        classes=goal.classes,
        declared_classes=goal.declared,
        none_label=task.none_label,
        columns=StoredColumns(
            names=task.pair or task.text, is_pair=bool(task.pair), label=task.label, no_header=task.no_header
        ),
        labels=inputs.load(results.LABEL_READER),
        members=[member for member in members if member.weight],
        base_heads=[member for member in members if not member.weight],
        lexicon=lexicon,
        extras=extras,
        extra_features=extra_features,
        windows={encoder: inputs.load(results.WINDOWS.within(encoder)) for encoder in encoders},
        calibrator=blend.calibrator,
        decision=blend.decision,
        evidence=evidence,
        student=_store_student(name, inputs, measured, bool(validation_scores), folder)
        if task.fast
        else None,
        metric=goal.metric_name,
        positive=goal.positive,
        metrics=scores.metrics if scores else {},
        beats_baseline=scores.unbeaten is None if scores else None,
        training_rows=digest_file(inputs.path(TRAIN.rows)),
    )


def _store_student(
    name: str, inputs: Inputs, measured: Inputs, is_validated: bool, folder: Path
) -> StoredStudent:
    inputs = inputs.within(results.STUDENT)

    def store(source: Path, file: str) -> str:
        path = f"students/{name}/{file}"
        if source.is_dir():
            for part in files_under(source):
                link_or_copy(source / part, folder / path / part)
        else:
            link_or_copy(source, folder / path)
        return path

    validation_scores = novelty = ""
    if is_validated:
        source = measured.within(results.STUDENT).path(results.STUDENT_VALIDATION)
        validation_scores = store(source, "validation.safetensors")
    if results.NOVELTY_DETECTOR in inputs:
        novelty = store(inputs.path(results.NOVELTY_DETECTOR), "novelty.safetensors")
    return StoredStudent(
        token_vectors=store(inputs.path(results.TOKEN_VECTORS), "tokens"),
        weights=store(inputs.path(results.STUDENT_WEIGHTS), "weights.safetensors"),
        escalate=inputs.load(results.STUDENT_SUMMARY).escalate,
        doubts=store(inputs.path(results.DOUBTS), "doubts.npy"),
        held_out_scores=store(inputs.path(results.STUDENT_HELD_OUT), "held-out.safetensors"),
        validation_scores=validation_scores,
        novelty=novelty,
    )


def _has_same_scale(inputs: Inputs, measured: Inputs) -> bool:
    """An error on a log scale cannot check a margin in the label's units, or the reverse."""
    return inputs.load(results.GOAL).scale.is_log == measured.load(results.GOAL).scale.is_log


def _head_file(inputs: Inputs, head: str) -> Path:
    return FittedHead.head_file(inputs.path(HEAD.within(head)))


def _write_suspects(pipeline: Pipeline, task_inputs: Mapping[str, Inputs], path: Path) -> None:
    """The corrections so far come last, so that one file carries them from each model to the next."""

    def line(task: str, row: int, label: str, texts: list[str]) -> dict[str, str]:
        cells = {"task": task, "row": str(row), "label": label, AS_LISTED: label}
        for column, text in zip(("text", "text_2"), texts, strict=False):
            cells[column] = text[:_MAX_CHARACTERS_LISTED]
        return cells

    suspects = [
        line(task, suspect.row.number, suspect.row.label, suspect.row.texts)
        | {"suspicion": f"{suspect.suspicion:.6f}", "suggested_label": suspect.suggestion}
        for task, inputs in task_inputs.items()
        if results.AUDIT in inputs
        for suspect in inputs.load(results.AUDIT).suspects
    ]
    corrections = [
        line(task, correction.row, correction.label, correction.texts)
        | {"correct_label": correction.correct_label}
        for task, inputs in task_inputs.items()
        for correction in inputs.load(results.CORRECTIONS)
    ]
    names = [
        "suspicion",
        "task",
        "row",
        "label",
        "suggested_label",
        "correct_label",
        "text",
        "text_2",
        AS_LISTED,
    ]
    if len(pipeline.tasks) == 1:
        names.remove("task")
    if not any(task.pair for task in pipeline.tasks.values()):
        names.remove("text_2")
    lines = suspects + corrections
    columns = {name: pa.array([cells.get(name, "") for cells in lines], pa.string()) for name in names}
    write_spreadsheet_csv(pa.table(columns), path)


def _task_report(name: str, pipeline: Pipeline, stored: StoredTask, inputs: Inputs) -> TaskReport:
    goal = inputs.load(results.GOAL)
    summary = inputs.load(results.SUMMARY)
    evaluated = inputs.load(results.TASK_SCORES)
    measurement = None
    if evaluated.scores:
        diagnosed = inputs.load(results.DIAGNOSIS)
        heads = [
            HeadReport(
                name=head,
                weight=weight,
                metrics=evaluated.head_metrics[head],
                intervals=diagnosed.head_intervals[head],
                seconds=inputs.seconds[HEAD.within(head).name],
                bytes=_head_file(inputs, head).stat().st_size,
            )
            for head, weight in evaluated.weights.items()
        ]
        measurement = Measurement(evaluated.scores, diagnosed.diagnosis, heads, diagnosed.importances)
    return TaskReport(
        name=name,
        origin=_origin(pipeline, pipeline.tasks[name], stored),
        target=goal.target,
        metric=goal.metric,
        rows=evaluated.rows,
        rare_rows=summary.rows.out_of_fold,
        label_range=summary.label_range,
        audit=inputs.load(results.AUDIT) if results.AUDIT in inputs else None,
        measurement=measurement,
        student=inputs.load(results.STUDENT_SUMMARY.within(results.STUDENT)) if stored.student else None,
    )


def _origin(pipeline: Pipeline, task: Task, stored: StoredTask) -> Origin:
    encoders = []
    for name in stored.windows:
        encoder = pipeline.encoders[name]
        title = PurePath(encoder.model).name
        encoders.append(f"{title}, fine-tuned" if encoder.finetune else title)
    return Origin(
        train=", ".join(PurePath(file).name for file in task.train_files),
        valid=PurePath(task.valid).name,
        calibrate_on=PurePath(task.calibrate_on).name,
        columns=task.pair or task.text,
        label=", ".join(task.label_columns),
        encoders=encoders,
        is_on_all_rows=task.all_rows is True,
    )
