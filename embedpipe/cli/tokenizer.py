"""`tokenizer train` and `tokenizer inspect`."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import Annotated, Any

from typer import Option

from embedpipe import s3
from embedpipe.cli.options import DataFile, EncoderName, Machine, Overwrite, Reading, Text
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code

_FILES = {"tokenizer.json", "tokenizer_config.json"}


class Algorithm(StrEnum):
    BPE = "bpe"
    BYTE_BPE = "byte-bpe"
    WORDPIECE = "wordpiece"


def train(
    file: DataFile,
    text: Text,
    algorithm: Annotated[Algorithm, Option(help="BPE over characters or bytes, or WordPiece.")],
    vocab_size: Annotated[int, Option(min=1, max=1_000_000, metavar="N", help="With the special tokens.")],
    out: Annotated[Path, Option(metavar="DIR", help="A folder that AutoTokenizer will load.")],
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    lowercase: Annotated[bool, Option("--lowercase", help="Read capitals as small letters.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a tokenizer on a column of texts.

    Example: embedpipe tokenizer train posts.csv --text body --algorithm wordpiece --vocab-size 8000 --out tok
    """
    s3.refuse_url(out)
    if out.exists() and (not out.is_dir() or {path.name for path in out.glob("[!.]*")} - _FILES):
        raise InputError(f"--out {out} holds more than a tokenizer, so it is left as it is. Choose another.")
    if not overwrite and any(out.glob("[!.]*")) and not _is_trained_here(out):
        raise InputError(
            f"--out {out} holds a tokenizer that this command did not train, so it is left as it is. "
            "Choose another folder, or pass --overwrite to replace it."
        )
    with machine.runtime(terminal), _texts(file, text, reading, terminal) as chunks:
        from embedpipe.toolbox import tokenizer_training

        trained = tokenizer_training.train(
            algorithm.value, chain.from_iterable(chunks), vocab_size, lowercase
        )
    if (size := trained.tokenizer.get_vocab_size()) < vocab_size:
        terminal.warn(
            Code.SMALL_VOCABULARY,
            f"Every word of {file} is whole at {size:,} tokens, so the vocabulary has no more. Add texts.",
        )
    trained.save(out)
    terminal.result({"out": str(out), "vocab_size": size}, [f"Wrote a tokenizer of {size:,} tokens: {out}"])


def _is_trained_here(folder: Path) -> bool:
    """transformers adds a length limit to the settings of every tokenizer that it saves."""
    path = folder / "tokenizer_config.json"
    settings = path.read_bytes() if path.exists() else b""
    return b"split_special_tokens" in settings and b"model_max_length" not in settings


def inspect(
    file: DataFile,
    text: Text,
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    encoder: EncoderName = None,
) -> None:
    """Show how an encoder's tokenizer, or one that you trained, cuts up a column of texts.

    Example: embedpipe tokenizer inspect posts.csv --text body
    """
    with machine.runtime(terminal) as runtime, _texts(file, text, reading, terminal) as chunks:
        from embedpipe.config.settings import DEFAULT_ENCODER
        from embedpipe.encoder import hub
        from embedpipe.toolbox import tokenizer_fit

        name = encoder or DEFAULT_ENCODER
        folder = hub.locate_offline(name, "main", runtime.pins) or hub.locate_tokenizer(name)
        found = tokenizer_fit.inspect(folder, chunks)
    terminal.result(found, _lines(found))


@contextmanager
def _texts(
    file: Path, names: list[str], reading: Reading, terminal: Terminal
) -> Iterator[Iterator[list[str]]]:
    """The texts that are not empty, chunk by chunk."""
    from embedpipe.tables.documents import TextColumns, read_sides
    from embedpipe.tables.reading import open_table, rereadable_file

    with rereadable_file(file) as (path, name):
        table = open_table(path, name, reading.options(), names, terminal)
        columns = TextColumns(names, is_pair=False).locate(table)
        chunks = filter(None, (list(filter(None, read_sides(chunk, columns)[0])) for chunk in table.chunks()))
        if not (first := next(chunks, None)):
            raise InputError(f"{name} has no text in {', '.join(map(repr, names))}. Check the column.")
        yield chain([first], chunks)


def _lines(found: Mapping[str, Any]) -> Iterator[str]:
    yield (
        f"{counted(found['rows'], 'text')}: {found['tokens_per_word']:.2f} tokens a word, "
        f"{found['unknown_share']:.2%} of them unknown"
    )
    yield "Tokens in a text, with the special ones:"
    yield from aligned(
        [
            ["percentile", *(name[1:] for name in found["lengths"])],
            ["tokens", *map(str, found["lengths"].values())],
        ]
    )
    yield "Texts that a limit would cut" + (
        f" (the encoder's is {found['limit']}):" if found["limit"] else ":"
    )
    yield from aligned(
        [["limit", *found["cut_share"]], ["cut", *(f"{share:.1%}" for share in found["cut_share"].values())]]
    )
    for key, title in (
        ("shattered", "The most shattered words"),
        ("costliest", "The words that cost the most tokens"),
    ):
        if found[key]:
            yield f"{title}, and their counts:"
            yield from aligned(
                [[each["word"], f"{each['count']:,}", " ".join(each["pieces"])] for each in found[key]]
            )
