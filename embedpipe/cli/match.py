"""`match`: duplicates in one file, or matches between two."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from embedpipe import s3
from embedpipe.cli.options import (
    DataFile,
    EncoderName,
    EncoderOverrides,
    EscapeFormulas,
    Machine,
    NoCache,
    OutFile,
    Overwrite,
    Reading,
    TaskName,
    Text,
)
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError, counted


def match(
    file: DataFile,
    text: Text,
    out: OutFile,
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    file2: Annotated[Path | None, Argument(help="The table to search.", show_default="FILE itself")] = None,
    id_column: Annotated[
        str | None, Option("--id", metavar="COL", help="What names a row.", show_default="its number")
    ] = None,
    top_k: Annotated[int, Option(metavar="N", help="Nearest rows for each row.")] = 10,
    model: Annotated[
        Path | None, Option(metavar="MODEL_DIR", help="A pair model, to score the candidates again.")
    ] = None,
    task: TaskName = None,
    threshold: Annotated[
        float | None,
        Option(metavar="T", help="Keep the pairs that score this much and, in one file, group them."),
    ] = None,
    sample: Annotated[
        int | None, Option(metavar="N", help="Write N pairs to label, spread over the scores.")
    ] = None,
    seed: Annotated[int, Option(min=0, help="Another seed draws another sample.")] = 0,
    right_text: Annotated[
        list[str] | None, Option(metavar="COL", help="FILE2's text column.", show_default="as --text")
    ] = None,
    right_id: Annotated[
        str | None, Option(metavar="COL", help="FILE2's id column.", show_default="as --id")
    ] = None,
    encoder: EncoderName = None,
    overrides: EncoderOverrides = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    no_cache: NoCache = False,
) -> None:
    """Find each row's nearest rows, in its own file or in another.

    Example: embedpipe match tickets.csv --text body --threshold 0.8 --out duplicates.csv
    """
    if (right_text or right_id) and not file2:
        raise InputError("--right-text and --right-id are about a second file. Name one, or leave them out.")
    with machine.runtime(terminal, no_cache) as runtime, ExitStack() as fetched:
        from embedpipe.config.pipeline_file import frozen_encoder
        from embedpipe.matching.files import CatalogueFile, match_files
        from embedpipe.matching.matcher import MatchOptions
        from embedpipe.model.manifest import SavedTask
        from embedpipe.scoring.output_file import OutputFile

        files = [CatalogueFile(file, reading.options(), text, id_column)]
        if file2:
            files.append(CatalogueFile(file2, reading.options(), right_text or text, right_id or id_column))
        saved = SavedTask.open(fetched.enter_context(s3.local_copy(model)), task) if model else None
        settings = frozen_encoder(
            {"windows": "auto"} | ({"model": encoder} if encoder else {}), overrides or ()
        )
        wanted, target = (
            MatchOptions(settings, top_k, saved, threshold, sample, seed),
            OutputFile(out, (), escape_formulas, overwrite),
        )
        # A model reads each text many times, so even --no-cache has one, in its temporary folder.
        done = match_files(files, target, wanted, replace(runtime, use_cache=bool(model) or not no_cache))
    pairs, rows = done.pairs, len(done.pairs.left.ids)
    groups = None if pairs.groups is None else len(set(pairs.groups.tolist()) - {0})
    found = counted(len(pairs), "pair") + ("" if groups is None else f" in {counted(groups, 'group')}")
    lines = [f"Matched {counted(rows, 'row')} in {done.seconds:.1f} s, and wrote {found}: {s3.shown(out)}"]
    if done.recall is not None:
        lines.append(f"On a sample, the index found {done.recall:.1%} of the rows that exact search finds")
    if sample:
        lines.append(
            f"Fill in its label column, then: embedpipe train {s3.shown(out)} --pair left_text right_text "
            "--label label --out pair-model"
        )
    data = {"out": s3.shown(out), "rows": rows, "pairs": len(pairs), "groups": groups, "recall": done.recall}
    terminal.result(
        data | {"encoded": done.encoded, "seconds": done.seconds}, [] if terminal.quiet else lines
    )
