"""`tokenizer train` and `tokenizer inspect`."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import asdict
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option

from embedpipe.cli.options import DataFile, EncoderName, Machine, Overwrite, Reading, Text
from embedpipe.cli.terminal import Terminal, aligned
from embedpipe.errors import InputError, counted
from embedpipe.reporting import Code
from embedpipe.s3 import Location

if TYPE_CHECKING:
    from embedpipe.toolbox.tokenizer_fit import TokenizerFit

_TOKENIZER_FILES = {"tokenizer.json", "tokenizer_config.json"}


class Algorithm(StrEnum):
    BPE = "bpe"
    BYTE_BPE = "byte-bpe"
    WORDPIECE = "wordpiece"


def train(
    file: DataFile,
    text: Text,
    algorithm: Annotated[Algorithm, Option(help="BPE over characters or bytes, or WordPiece.")],
    vocab_size: Annotated[
        int, Option(min=1, max=1_000_000, metavar="N", help="The number of tokens, including special ones.")
    ],
    out: Annotated[Path, Option(metavar="DIR", help="The folder to write. AutoTokenizer can load it.")],
    reading: Reading,
    machine: Machine,
    terminal: Terminal,
    lowercase: Annotated[bool, Option("--lowercase", help="Convert texts to lower case.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a tokenizer on a column of texts.

    Example: embedpipe tokenizer train posts.csv --text body --algorithm wordpiece --vocab-size 8000 --out tok
    """
    if out.exists() and (not out.is_dir() or {path.name for path in out.glob("[!.]*")} - _TOKENIZER_FILES):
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
    size = trained.tokenizer.get_vocab_size()
    if size < vocab_size:
        terminal.warn(
            Code.SMALL_VOCABULARY,
            f"The vocabulary has only {size:,} tokens, because every word of {file} is already one token. "
            "Add more texts for a larger one.",
        )
    trained.save(out)
    terminal.result({"out": str(out), "vocab_size": size}, [f"Wrote a tokenizer of {size:,} tokens: {out}"])


def _is_trained_here(folder: Path) -> bool:
    """Return whether `tokenizer train` wrote the folder. transformers would have added a length limit."""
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
    """Show how an encoder's tokenizer, or one that you trained, splits a column of texts.

    Example: embedpipe tokenizer inspect posts.csv --text body
    """
    with machine.runtime(terminal) as runtime, _texts(file, text, reading, terminal) as chunks:
        from embedpipe.config.settings import DEFAULT_ENCODER
        from embedpipe.encoder import hub
        from embedpipe.toolbox import tokenizer_fit

        name = encoder or DEFAULT_ENCODER
        folder = hub.locate_offline(name, "main", runtime.pins) or hub.locate_tokenizer(name)
        fit = tokenizer_fit.inspect(folder, chunks)
    terminal.result(asdict(fit), _lines(fit))


@contextmanager
def _texts(
    file: Location, names: list[str], reading: Reading, terminal: Terminal
) -> Iterator[Iterator[list[str]]]:
    """Open the file, and give its non-empty texts in chunks. There is at least one text."""
    from embedpipe.tables.documents import TextColumns, read_sides
    from embedpipe.tables.reading import open_table, rereadable_file

    with rereadable_file(file) as (path, name):
        table = open_table(path, name, reading.options(), names, terminal)
        columns = TextColumns(names, is_pair=False).locate(table)
        texts = ([text for text in read_sides(chunk, columns)[0] if text] for chunk in table.chunks())
        chunks = (chunk for chunk in texts if chunk)
        first = next(chunks, None)
        if first is None:
            raise InputError(f"{name} has no text in {', '.join(map(repr, names))}. Check the column.")
        yield chain([first], chunks)


def _lines(fit: "TokenizerFit") -> Iterator[str]:
    yield (
        f"{counted(fit.rows, 'text')}: {fit.tokens_per_word:.2f} tokens per word, "
        f"{fit.unknown_share:.2%} of them unknown"
    )
    yield "Tokens per text, including special tokens:"
    percentiles = [name.removeprefix("p") for name in fit.lengths]
    yield from aligned([["percentile", *percentiles], ["tokens", *map(str, fit.lengths.values())]])

    encoder_limit = f" (the encoder's is {fit.limit})" if fit.limit else ""
    yield f"Texts that each length limit would truncate{encoder_limit}:"
    shares = [f"{share:.1%}" for share in fit.cut_share.values()]
    yield from aligned([["limit", *fit.cut_share], ["truncated", *shares]])

    word_lists = {
        "The words with the most pieces": fit.shattered,
        "The words that add the most tokens": fit.costliest,
    }
    for title, words in word_lists.items():
        if words:
            yield f"{title}, and their counts:"
            yield from aligned([[word.word, f"{word.count:,}", " ".join(word.pieces)] for word in words])
