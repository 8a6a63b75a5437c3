"""Scoring a file with a saved model."""

from dataclasses import asdict, dataclass
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.gate_results import GateJson
from embedpipe.model import MANIFEST, PIPELINE
from embedpipe.model.loaded import load_predictor
from embedpipe.model.manifest import SavedTask
from embedpipe.review import REVIEW_SUFFIX, training_rows_file
from embedpipe.runtime import Runtime
from embedpipe.s3 import Location
from embedpipe.scoring.columns import SCORED
from embedpipe.scoring.driver import RayOptions, run_job
from embedpipe.scoring.options import ScoreOptions
from embedpipe.scoring.output_file import OutputFile, is_inside
from embedpipe.scoring.parts import TableJob
from embedpipe.scoring.processor import BUNDLE_FOLDER, ModelBundle
from embedpipe.scoring.scorer import Scorer, how_to_read
from embedpipe.scoring.stream import StreamStats
from embedpipe.tables.documents import TextColumns
from embedpipe.tables.folder import files_of
from embedpipe.tables.table import Conventions, ReadOptions


@dataclass(frozen=True)
class ScoreStats(StreamStats):
    counts: dict[str, int]
    gates: list[GateJson]


def score_file(
    saved: SavedTask,
    file: Location,
    read_options: ReadOptions,
    texts: TextColumns | None,
    output: OutputFile,
    options: ScoreOptions,
    runtime: Runtime,
    ray: RayOptions | None = None,
    conventions: Conventions | None = None,
) -> ScoreStats:
    """Write the rows of `file` to `output` with their predictions. `texts` defaults to those of training."""
    options.check(saved.task, saved.place)
    texts, read_options = how_to_read(saved.task, texts, read_options, saved.place)
    if isinstance(output.path, Path) and output.path.exists() and not output.overwrite:
        _refuse_training_file(saved, output.path)
    model_files = {name: saved.folder / name for name in (MANIFEST, *saved.manifest.files)}
    training_rows = saved.training_rows() if options.explain else None
    if training_rows:
        model_files[f"../{BUNDLE_FOLDER}{REVIEW_SUFFIX}/{training_rows_file(saved.name)}"] = training_rows

    def load(folder: Path, runtime: Runtime) -> Scorer:
        predictor = load_predictor(saved.moved_to(folder), runtime, options.escalated_share(saved.task))
        return Scorer(predictor, options, runtime.reporter, is_gated=True)

    job = TableJob(
        source=file,
        read_options=read_options,
        texts=texts,
        output=output,
        kind=SCORED,
        extras=saved.task.extras,
        conventions=conventions or Conventions(),
        options=asdict(options),
        quoted_files=[training_rows] if training_rows else [],
    )
    (stats, tally), scorer = run_job(
        job, lambda: (load(saved.folder, runtime), ModelBundle(model_files, load)), ray, runtime
    )
    assert isinstance(scorer, Scorer)
    gates = [gate.as_json() for gate in scorer.gates(tally, str(file))]
    return ScoreStats(**asdict(stats), counts=scorer.counts(tally), gates=gates)


def _refuse_training_file(saved: SavedTask, out: Path) -> None:
    """Raise if `out` is one of the model's labelled files.

    A scored file that someone has labelled and trained on would otherwise pass for an earlier output.
    """
    from embedpipe.config import pipeline_file  # slow to import, and a new output never needs it

    try:
        pipeline = pipeline_file.load(saved.folder / PIPELINE)
    except (InputError, OSError):  # scoring works without that file
        return
    names = [
        name
        for task in pipeline.tasks.values()
        for name in (*task.train_files, task.valid, task.calibrate_on)
        if name
    ]
    files = [file for name in names for file in files_of(Path(pipeline.data_dir, name)) if file.is_file()]
    if any(file.samefile(out) or is_inside(file, out) for file in files):
        raise InputError(
            f"--out {out} holds the labelled rows of {saved.folder}, so it is left as it is. Choose another "
            "name, or pass --overwrite to replace it."
        )
