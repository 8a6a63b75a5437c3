"""Scoring a file with a saved model."""

from pathlib import Path

from embedpipe.config import pipeline_file
from embedpipe.errors import InputError
from embedpipe.model.manifest import MANIFEST, PIPELINE, SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.review import REVIEW_SUFFIX, training_rows_file
from embedpipe.runtime import Runtime
from embedpipe.scoring.columns import SCORED, ScoreOptions
from embedpipe.scoring.engines import OnRay, engines
from embedpipe.scoring.files import open_input
from embedpipe.scoring.output_file import OutputFile
from embedpipe.scoring.scorer import Scorer, how_to_read
from embedpipe.scoring.stream import Streamed, stream
from embedpipe.scoring.work import BUNDLE_FOLDER, ModelBundle
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.extras import for_stream
from embedpipe.tables.folder import files_of
from embedpipe.tables.table import Conventions, ReadOptions


def score_file(
    saved: SavedTask,
    file: Path,
    options: ReadOptions,
    texts: TextColumns | None,
    target: OutputFile,
    asked: ScoreOptions,
    runtime: Runtime,
    ray: OnRay | None = None,
    conventions: Conventions | None = None,
) -> Streamed:
    asked.check(saved.task, saved.place)
    texts, options = how_to_read(saved.task, texts, options, saved.place)
    if target.path.exists() and not target.overwrite:
        _refuse_training_file(saved, target.path)
    checked = target.checked(SCORED, file)
    files = {name: saved.folder / name for name in (MANIFEST, *saved.manifest.files)}
    if asked.explain and (training_rows := saved.training_rows()):
        checked.sources = [file, training_rows]  # the output quotes them
        files[f"../{BUNDLE_FOLDER}{REVIEW_SUFFIX}/{training_rows_file(saved.name)}"] = training_rows

    with open_input(file, options, texts, target, runtime.reporter, saved.extra_columns) as opened:
        extras = for_stream(saved.task.extras, opened.source.table, conventions or Conventions())

        def load(folder: Path, runtime: Runtime) -> Scorer:
            return Scorer(Predictor(saved.moved_to(folder), runtime), extras, asked, runtime.reporter)

        with engines(ray, runtime) as start:
            scorer = load(saved.folder, runtime)
            return stream(
                opened, checked, scorer, start(opened.source, scorer, ModelBundle(files, load)), runtime
            )


def _refuse_training_file(saved: SavedTask, out: Path) -> None:
    """It looks like an earlier output if someone has labelled a scored file."""
    try:
        pipeline = pipeline_file.load(saved.folder / PIPELINE)
    except (InputError, OSError):  # scoring does not need that file
        return
    names = [name for task in pipeline.tasks.values() for name in (*task.train_files, task.valid) if name]
    files = [file for name in names for file in files_of(Path(pipeline.data_dir, name))]
    if any(file.is_file() and file.samefile(out) for file in files):
        raise InputError(
            f"--out {out} holds the labelled rows of {saved.folder}, so it is left as it is. Choose another "
            "name, or pass --overwrite to replace it."
        )
