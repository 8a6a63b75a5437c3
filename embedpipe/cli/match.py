"""`match`: duplicates in one file, or matches between two."""

import shlex
from contextlib import ExitStack
from dataclasses import asdict, replace
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from embedpipe import s3
from embedpipe.cli.options import (
    DataFile,
    EncoderForLanguage,
    EncoderOverrides,
    EscapeFormulas,
    Machine,
    NoCache,
    Notation,
    OutFile,
    Overwrite,
    Reading,
    TaskName,
    Text,
)
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError, counted
from embedpipe.s3 import Location

if TYPE_CHECKING:
    from embedpipe.matching.linkage import FieldSummary
    from embedpipe.matching.matcher import MatchResult


def match(
    file: DataFile,
    text: Text,
    out: OutFile,
    reading: Reading,
    notation: Notation,
    machine: Machine,
    terminal: Terminal,
    file2: Annotated[
        Location | None, Argument(help="The table in which to look for matches.", show_default="FILE itself")
    ] = None,
    id_column: Annotated[
        str | None,
        Option(
            "--id", metavar="COL", help="The column that identifies a row.", show_default="the row number"
        ),
    ] = None,
    field: Annotated[
        list[str] | None,
        Option(
            metavar="COL[=RIGHT_COL][:KIND]",
            help="A column to compare beside the text, such as a price, a date or a phone number. KIND is "
            "number, date, code, name or text, and is inferred if you leave it out. With fields, the "
            "score is the probability of a match.",
        ),
    ] = None,
    top_k: Annotated[int, Option(metavar="N", help="The number of nearest rows to find for each row.")] = 10,
    model: Annotated[
        Location | None,
        Option(metavar="MODEL_DIR", help="A model trained with --pair, to rerank the candidates."),
    ] = None,
    task: TaskName = None,
    threshold: Annotated[
        str | None,
        Option(
            metavar="T|auto",
            help="Keep the pairs that score at least T. auto chooses T from the data. With one file, also "
            "group the matching rows.",
        ),
    ] = None,
    one_to_one: Annotated[
        bool, Option("--one-to-one", help="Keep at most one partner for each row of either file.")
    ] = False,
    groups: Annotated[
        Location | None,
        Option(
            metavar="FILE",
            help="Also write every input row, with its group. Without --threshold, that is auto.",
        ),
    ] = None,
    sample: Annotated[
        int | None,
        Option(metavar="N", help="Write a sample of N pairs to label, spread over the range of scores."),
    ] = None,
    labelled: Annotated[
        list[Location] | None,
        Option(
            metavar="FILE",
            help="A sample that you have labelled. Its decisions hold in the result, and --sample leaves its "
            "pairs out.",
        ),
    ] = None,
    seed: Annotated[int, Option(min=0, help="The random seed of --sample.")] = 0,
    right_text: Annotated[
        list[str] | None, Option(metavar="COL", help="FILE2's text column.", show_default="same as --text")
    ] = None,
    right_id: Annotated[
        str | None, Option(metavar="COL", help="FILE2's id column.", show_default="same as --id")
    ] = None,
    encoder: EncoderForLanguage = None,
    overrides: EncoderOverrides = None,
    overwrite: Overwrite = False,
    escape_formulas: EscapeFormulas = True,
    no_cache: NoCache = False,
) -> None:
    """Find each row's nearest rows, in its own file or in another.

    Example: embedpipe match tickets.csv --text body --threshold 0.8 --out duplicates.csv
    """
    if (right_text or right_id) and not file2:
        raise InputError("--right-text and --right-id need a second file. Name one, or leave them out.")
    with machine.runtime(terminal, no_cache) as runtime, ExitStack() as fetched:
        from embedpipe.config.pipeline_file import frozen_encoder
        from embedpipe.matching.files import CorpusFile, match_files
        from embedpipe.matching.options import MatchOptions, parse_threshold
        from embedpipe.model.manifest import SavedTask
        from embedpipe.scoring.output_file import OutputFile

        files = [CorpusFile(file, reading.options(), text, id_column)]
        if file2:
            files.append(CorpusFile(file2, reading.options(), right_text or text, right_id or id_column))
        saved = SavedTask.open(fetched.enter_context(s3.local_copy(model)), task) if model else None
        keys = {"windows": "auto"}
        if encoder:
            keys["model"] = encoder
        options = MatchOptions(
            encoder=frozen_encoder(keys, overrides or ()),
            top_k=top_k,
            model=saved,
            threshold=parse_threshold(threshold, is_needed=bool(groups)),
            sample=sample,
            seed=seed,
            fields=field or (),
            conventions=notation.conventions(),
            one_to_one=one_to_one,
            groups_all_rows=bool(groups),
        )
        output = OutputFile(out, (), escape_formulas, overwrite)
        groups_output = replace(output, path=groups, flag="--groups") if groups else None
        # A pair model reads each text many times, so it needs a cache. With --no-cache, that is temporary.
        use_cache = bool(model) or not no_cache
        runtime = replace(runtime, use_cache=use_cache)
        result = match_files(files, labelled or (), output, groups_output, options, runtime)
    _show_result(result, options.threshold == "auto", out, groups, labelled or [], terminal)


def _show_result(
    result: "MatchResult",
    is_auto: bool,
    out: Location,
    groups_out: Location | None,
    labelled: list[Location],
    terminal: Terminal,
) -> None:
    pairs = result.pairs
    rows = len(pairs.left.ids)
    lines = _weight_lines(result.weights)
    if is_auto:
        lines.append(f"Chose the threshold {result.threshold}")
    found = counted(len(pairs), "pair")
    if pairs.group_count is not None:
        found += f" in {counted(pairs.group_count, 'group')}"
    lines.append(f"Matched {counted(rows, 'row')} in {result.seconds:.1f} s, and wrote {found}: {out}")
    if groups_out:
        lines.append(f"Wrote every row with its group: {groups_out}")
    if result.recall is not None:
        lines.append(f"On a sample, the index found {result.recall:.1%} of the rows that exact search finds")
    if pairs.is_sample:
        words = ["embedpipe", "train", *map(str, labelled), str(out), "--pair", "left_text", "right_text"]
        words += [
            word for name, field in result.weights.items() for word in ("--field", f"{name}:{field.kind}")
        ]
        words += ["--label", "label", "--out", "pair-model"]
        lines.append(f"Fill in its label column, then: {shlex.join(words)}")
    data = {
        "out": str(out),
        "rows": rows,
        "pairs": len(pairs),
        "groups": pairs.group_count,
        "threshold": result.threshold,
        "weights": {name: asdict(summary) for name, summary in result.weights.items()},
        "recall": result.recall,
        "encoded": result.encoded,
        "seconds": result.seconds,
    }
    terminal.result(data, [] if terminal.quiet else lines)


def _weight_lines(weights: "dict[str, FieldSummary]") -> list[str]:
    if not weights:
        return []
    lines = ["Weights of the fields, in bits (+1 doubles the odds of a match, and a gap counts 0):"]
    for name, summary in weights.items():
        figures = "not compared"
        if summary.equal is not None:
            figures = (
                f"equal {summary.equal:+.1f}, close {summary.close:+.1f}, different {summary.different:+.1f}"
            )
        lines.append(f"  {name} ({summary.kind}): {figures}")
    return lines
