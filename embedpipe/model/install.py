"""Putting a finished model where the user asked for it."""

import os
import shutil
from pathlib import Path

from embedpipe import s3
from embedpipe.digests import digest_file
from embedpipe.errors import InputError
from embedpipe.files import commit_folder, files_under, link_or_copy, workspace
from embedpipe.model.manifest import MANIFEST, PIPELINE, REPORT, STEPS, SUSPECTS, read_manifest
from embedpipe.reporting import Reporter

_EDITED = "edited-labels-{}.csv"


def check_destination(out: Path) -> set[str]:
    """Refuse a place that holds anything but a model. Return the files of the model that is there."""
    s3.refuse_url(out)
    nearest = next(path for path in out.resolve().parents or [out] if path.exists())
    if not nearest.is_dir() or not os.access(nearest, os.W_OK):
        raise InputError(f"--out {out} cannot be made: {nearest} is not a writable folder. Choose another.")
    if Path.cwd().is_relative_to(out.resolve()):
        raise InputError(
            f"--out {out} is the current folder, or holds it. Name a folder for the model alone."
        )
    if not out.exists() or (out.is_dir() and not any(out.iterdir())):
        return set()
    try:
        return {MANIFEST, PIPELINE, REPORT, STEPS, SUSPECTS, *read_manifest(out).files}
    except InputError:
        raise InputError(
            f"--out {out} exists, and is not a model that this embedpipe can read, so it is left as it is. "
            "Choose another folder, or remove this one."
        ) from None


def install(model: Path, out: Path, reporter: Reporter) -> None:
    """Replace the model at `out` in one step. Files that the user put beside it stay."""
    out, names = out.resolve(), files_under(model)
    if all((out / name).is_file() and digest_file(out / name) == digest_file(model / name) for name in names):
        return
    with workspace(out, reporter) as work:
        replaced = check_destination(out)
        draft = work / "model"
        shutil.rmtree(draft, ignore_errors=True)
        try:
            if replaced:
                _carry_over(out, draft, replaced | set(names))
                _keep_edited_suspects(out, draft, reporter)
            if SUSPECTS not in names and any(draft.glob(_EDITED.format("*"))):
                raise InputError(
                    f"--out {out} holds a list of labels that you edited, and a model for serving must "
                    "hold no text. It is left as it is. Choose another folder."
                )
            for name in names:  # copies, not links: an edit to this model must not reach the stages' results
                (draft / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(model / name, draft / name)
            commit_folder(draft, out)
        finally:
            shutil.rmtree(draft, ignore_errors=True)


def _keep_edited_suspects(old: Path, draft: Path, reporter: Reporter) -> None:
    """The new model brings its own list, which must not wipe out a person's work on this one."""
    if (old / SUSPECTS).is_file() and (digest := digest_file(old / SUSPECTS)) != read_manifest(old).suspects:
        name = _EDITED.format(digest[:8])
        if not (draft / name).exists():
            link_or_copy(old / SUSPECTS, draft / name)
        reporter.note(f"Your edited {SUSPECTS} is kept as {name}")


def _carry_over(old: Path, draft: Path, models_own: set[str]) -> None:
    own_paths = {path for name in map(Path, models_own) for path in (name, *name.parents)}
    for path in old.rglob("*"):
        if (name := path.relative_to(old)) in own_paths:
            continue
        (draft / name).parent.mkdir(parents=True, exist_ok=True)
        if path.is_symlink():
            (draft / name).symlink_to(path.readlink())
        elif path.is_dir():
            (draft / name).mkdir(exist_ok=True)
        else:
            link_or_copy(path, draft / name)
