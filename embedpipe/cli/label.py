"""`label`: choosing the texts that a person should label next."""

import shlex
from contextlib import ExitStack
from dataclasses import asdict
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from embedpipe.cli.options import DataFile, EncoderForLanguage, Machine, Reading, Text, described_classes
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import InputError, counted, listing

if TYPE_CHECKING:
    from embedpipe.labelling.session import Learnt, Session

_MAX_BATCH = 10_000


def label(
    file: DataFile,
    text: Text,
    out: Annotated[
        Path,
        Option(metavar="LABELS", help="The .csv, .tsv or .xlsx file that you fill in. It is only added to."),
    ],
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    classes: Annotated[
        str | None,
        Option(
            metavar="NAMES",
            help="The classes, as a,b,c or a file with a line for each: `name` or `name: description`.",
            show_default="whatever you type",
        ),
    ] = None,
    batch: Annotated[
        int, Option(min=1, max=_MAX_BATCH, metavar="N", help="Add rows until this many have no label.")
    ] = 100,
    id_column: Annotated[
        str | None,
        Option(
            "--id", metavar="COL", help="The column that identifies a row.", show_default="the row number"
        ),
    ] = None,
    web: Annotated[
        bool, Option("--web", help="Label in your browser, on a page served from this machine.")
    ] = False,
    port: Annotated[
        int | None,
        Option(min=0, max=65535, metavar="N", help="The port of --web.", show_default="a free one"),
    ] = None,
    encoder: EncoderForLanguage = None,
) -> None:
    """Learn from the labels so far, estimate the accuracy, and add the texts to label next.

    Example: embedpipe label tickets.csv --text body --classes billing,bug,account --out labels.csv
    """
    if port is not None and not web:
        raise InputError("--port is for the page. Pass --web, or leave it out.")
    with machine.runtime(terminal) as runtime, ExitStack() as opened:
        from embedpipe.config.pipeline_file import frozen_encoder
        from embedpipe.labelling.session import Session, Source

        server = None
        if web:
            from embedpipe.labelling.web import PageServer

            server = opened.enter_context(PageServer(port or 0))
        source = Source(file, reading.options(), text, id_column)
        settings = frozen_encoder({"model": encoder} if encoder else {}, ())
        session = Session.open(source, out, described_classes(classes), settings, runtime)
        learnt = session.run_round(batch)

        words = ["embedpipe", "train", str(out)]
        words += [word for column in session.pool.columns for word in ("--text", column)]
        words += ["--label", "label"]
        for option, value in ("--classes", classes), ("--encoder", encoder):
            words += [option, value] if value else []
        training = f"To train a model on the labels so far: {shlex.join([*words, '--out', 'model'])}"
        data, lines = _summary(session, learnt)
        if server:
            from embedpipe.labelling.queue import Queue

            def on_ready(url: str) -> None:
                terminal.result(data | {"url": url}, [*lines, f"Label at {url}. Press Ctrl-C to stop."])

            server.run(Queue(session, learnt, batch), on_ready)
            terminal.note(f"Every answer is in {out}. {training}")
            return
    if data["waiting"]:
        lines.append("Fill in the column 'label', save and close the file, and run this command again.")
    else:
        lines.append("No text is left to label.")
    terminal.result(data, [*lines, training] if learnt.estimate or not data["waiting"] else lines)


def _summary(session: "Session", learnt: "Learnt") -> tuple[dict[str, object], list[str]]:
    from embedpipe.labelling.estimate import MIN_ROWS
    from embedpipe.tables.typed_labels import class_key

    labels = [entry.label for entry in session.file.current_entries()]
    waiting = labels.count("")
    labelled = len(labels) - waiting
    lines = [f"{session.file.name}: {counted(labelled, 'row')} labelled, {waiting:,} waiting"]
    if learnt.estimate:
        lines += [f"Estimated accuracy: {learnt.estimate}", str(learnt.gain)]
    elif labelled:
        lines.append(f"The accuracy is estimated once two classes and {MIN_ROWS} random rows have labels.")
    used = set(map(class_key, set(labels)))
    empty = [name for name in learnt.classes.names if class_key(name) not in used]
    if labelled and empty:
        lines.append(f"Classes with no label yet: {listing(empty)}")
    if learnt.classes.declared and (added := learnt.classes.names[learnt.classes.declared :]):
        lines.append(f"Classes that are not in --classes: {listing(added)}")
    data = {
        "out": session.file.name,
        "labelled": labelled,
        "waiting": waiting,
        "estimate": asdict(learnt.estimate) if learnt.estimate else None,
        "gain": asdict(learnt.gain) if learnt.gain else None,
        "encoded": session.vectors.encoded,
    }
    return data, lines
