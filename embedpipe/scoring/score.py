"""Scoring a file with a saved model."""

from pathlib import Path

from embedpipe.model.manifest import MANIFEST, SavedTask
from embedpipe.model.predictor import Predictor
from embedpipe.runtime import Runtime
from embedpipe.scoring.columns import Asked
from embedpipe.scoring.engines import OnRay, engines
from embedpipe.scoring.files import Target, open_input
from embedpipe.scoring.scorer import Scorer, how_to_read
from embedpipe.scoring.stream import Streamed, stream
from embedpipe.scoring.work import Cargo
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.table import ReadOptions


def score_file(
    saved: SavedTask,
    file: Path,
    options: ReadOptions,
    texts: TextColumns | None,
    target: Target,
    asked: Asked,
    runtime: Runtime,
    ray: OnRay | None = None,
) -> Streamed:
    asked.check(saved.task, saved.place)
    texts, options = how_to_read(saved.task, texts, options, saved.place)

    def load(folder: Path, runtime: Runtime) -> Scorer:
        return Scorer(Predictor(saved.moved_to(folder), runtime), asked, runtime.reporter)

    with (
        open_input(file, options, texts, target, runtime.reporter, saved.extra_columns) as opened,
        engines(ray, runtime) as start,
    ):
        scorer, cargo = (
            load(saved.folder, runtime),
            Cargo(saved.folder, [MANIFEST, *saved.manifest.files], load),
        )
        return stream(opened, target, scorer, start(opened.source, scorer, cargo), runtime)
