"""Putting a finished model, and its review folder, where the user asked for them."""

import html
import os
import shutil
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from embedpipe.config.local_paths import make_relative
from embedpipe.digests import digest_bytes, digest_file, digest_files
from embedpipe.errors import InputError
from embedpipe.files import commit_folders, files_under, link_or_copy, workspace
from embedpipe.model import MANIFEST, PIPELINE, REPORT, TRAINING_LOG
from embedpipe.model.manifest import read_manifest
from embedpipe.model.upgrades import is_edited_label_list
from embedpipe.privacy import PRIVATE, copy_permissions, ignore_in_git, restrict_folder, umask_for
from embedpipe.reporting import Reporter
from embedpipe.review import RECORD, SUSPECTS, Review, review_folder

_EDITED_LABELS = "edited-labels-{}.csv"
_EDITED_PIPELINE = "edited-pipeline-{}.toml"
_EDITED_PARAPHRASES = "edited-paraphrases-{}.csv"


def check_destination(out: Path) -> set[str]:
    """Refuse a place that holds anything but a model. Return the files of the model that is there."""
    nearest = next(path for path in out.resolve().parents or [out] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out {out} cannot be made: {nearest} is not a writable folder. Choose another.")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(
            f"--out {out} is the current folder, or holds it. Name a folder for the model alone."
        )
    _check_review(out)
    if _is_free(out):
        return set()
    try:
        return {MANIFEST, PIPELINE, REPORT, TRAINING_LOG, *read_manifest(out).files}
    except InputError:
        raise InputError(
            f"--out {out} exists, and is not a model that this embedpipe can read, so it is left as it is. "
            "Choose another folder, or remove this one."
        ) from None


def _check_review(out: Path) -> None:
    review = review_folder(out)
    if Path.cwd().is_relative_to(review.resolve()):
        raise InputError(f"--out {out} would replace {review}, which is the current folder. Leave it first.")
    if not (_is_free(review) or (review / RECORD).is_file()):
        raise InputError(
            f"--out {out} needs {review} for its review folder, but that is something else, so it is left "
            "as it is. Choose another name, or move it away."
        )
    Review.load(review)


def _is_free(folder: Path) -> bool:
    return not folder.exists() or (folder.is_dir() and not any(folder.iterdir()))


def install(model: Path, out: Path, reporter: Reporter) -> None:
    """Replace the model at `out` and its review folder. The user's files and edits in either stay."""
    out = out.resolve()
    review = review_folder(out).resolve()
    source_review = review_folder(model)
    record = Review.load(source_review)
    moved_list = {out / SUSPECTS: review / SUSPECTS}  # the new list carries on the old one's corrections
    hidden_pipeline = (model / PIPELINE).read_text(encoding="utf-8")
    pipeline = make_relative(hidden_pipeline, record.paths, out, moved_list).encode()
    record = replace(record, pipeline=digest_bytes(pipeline))
    digests = digest_files(model, files_under(model)) | {PIPELINE: record.pipeline}
    umask = umask_for([source_review], review) if source_review.exists() else PRIVATE
    if _holds(out, digests) and _holds(review, record.files) and Review.load(review) == record:
        restrict_folder(review, umask)
        return
    with workspace(out, reporter) as work:
        old_files = check_destination(out)
        model_draft, review_draft = work / "model", work / "review"
        for draft in model_draft, review_draft:
            shutil.rmtree(draft, ignore_errors=True)
        try:
            model_draft.mkdir()
            review_draft.mkdir(0o777 & ~umask)
            old_record = Review.load(review)
            _carry_over(review, review_draft, {RECORD, *old_record.files, *record.files})
            moved = _keep_edits(out, review, old_record, review_draft, reporter)
            _carry_over(out, model_draft, {*old_files, *moved, *digests})
            _copy(source_review, record.files, review_draft)
            _copy(model, digests.keys() - {PIPELINE}, model_draft)
            (model_draft / PIPELINE).write_bytes(pipeline)
            record.save(review_draft)
            ignore_in_git(review_draft)
            _keep_permissions(out, model_draft)
            _keep_permissions(review, review_draft)
            restrict_folder(review_draft, umask)
            # The review folder comes first, as it takes over the edits.
            commit_folders({review_draft: review, model_draft: out})
        finally:
            for draft in model_draft, review_draft:
                shutil.rmtree(draft, ignore_errors=True)


def _holds(folder: Path, digests: dict[str, str]) -> bool:
    return all(
        (folder / name).is_file() and digest_file(folder / name) == digest for name, digest in digests.items()
    )


def _copy(folder: Path, names: Collection[str], draft: Path) -> None:
    """Copy and do not link, so that an edit to the model cannot change the results of the stages."""
    for name in names:
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(folder / name, draft / name)


def _keep_edits(model: Path, review: Path, record: Review, draft: Path, reporter: Reporter) -> list[str]:
    """Copy files that a person has edited into `draft`. Return those that leave the old model folder."""

    def keep(path: Path, pattern: str) -> None:
        name = pattern.format(digest_file(path)[:8])
        if not (draft / name).exists():
            shutil.copy(path, draft / name)
        if name != path.name:
            reporter.note(f"Your edited {path.name} is kept as {review.name}/{name}")

    for name in {SUSPECTS, *(name for name in record.files if name.endswith(".csv"))}:
        if (review / name).is_file() and digest_file(review / name) != record.files.get(name):
            keep(review / name, _EDITED_LABELS if name == SUSPECTS else _EDITED_PARAPHRASES)
    if not (model / MANIFEST).exists():
        return []
    if (model / PIPELINE).is_file() and _is_edited(model, record):
        keep(model / PIPELINE, _EDITED_PIPELINE)
    # Lists of labels quote rows, so they must not stay in a model folder.
    label_lists = [*model.glob(SUSPECTS), *model.glob(_EDITED_LABELS.format("*"))]
    for path in filter(is_edited_label_list, label_lists):
        keep(path, _EDITED_LABELS)
    return [path.name for path in label_lists]


def _is_edited(model: Path, record: Review) -> bool:
    """Compare the pipeline file with its digest in the review folder, or else with its text in the report."""
    if digest_file(model / PIPELINE) == record.pipeline:
        return False
    text, report = (
        (model / name).read_text(encoding="utf-8", errors="replace") if (model / name).is_file() else ""
        for name in (PIPELINE, REPORT)
    )
    return f"<pre>{text}</pre>" not in html.unescape(report)


def _carry_over(old: Path, draft: Path, own_files: set[str]) -> None:
    """Link or copy into `draft` the files that a person has added to the old folder."""
    own_paths = {path for name in map(Path, own_files) for path in (name, *name.parents)}
    for path in old.rglob("*"):
        name = path.relative_to(old)
        if name in own_paths:
            continue
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            (draft / name).symlink_to(path.readlink())
        elif path.is_dir():
            (draft / name).mkdir(exist_ok=True)
        else:
            link_or_copy(path, draft / name)


def _keep_permissions(old: Path, draft: Path) -> None:
    for path in [draft, *draft.rglob("*")]:
        before = old / path.relative_to(draft)
        if before.exists() and not path.is_symlink() and not before.samefile(path):
            copy_permissions(before, path)
