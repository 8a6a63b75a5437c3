"""The lines of a text file, gzipped or not."""

import gzip
import zlib
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from embedpipe.errors import InputError
from embedpipe.tables.table import MAX_CELL_CHARACTERS

_BLOCK = 1 << 16
_GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile


def _split(block: str) -> Iterable[str]:
    """Only at CR and LF, unlike `str.splitlines`."""
    return StringIO(block, newline="")


@dataclass(frozen=True)
class Lines:
    path: Path
    name: str
    encoding: str
    is_gzip: bool

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[Iterable[str]]:
        """Many lines at a time, which is quicker than counting them. A fault is then looked for by line."""
        with suppress(LookupError, UnicodeError, *_GZIP_ERRORS), self._open() as file:
            block = file.read(_BLOCK).removeprefix("\ufeff")
            while block := block + file.readline(MAX_CELL_CHARACTERS + 1):
                if len(block) > MAX_CELL_CHARACTERS and max(map(len, _split(block))) > MAX_CELL_CHARACTERS:
                    break
                yield _split(block)
                block = file.read(_BLOCK)
            else:
                return
        deque(self.pieces(MAX_CELL_CHARACTERS + 1), 0)
        raise InputError(f"{self.name} changed while it was being read. Run the command again.")

    def _open(self) -> TextIO:
        return (gzip.open if self.is_gzip else open)(self.path, "rt", encoding=self.encoding, newline="")

    def pieces(self, size: int) -> Iterator[str]:
        """The lines. One of more than `size` characters comes in several pieces."""
        number = 1
        try:
            with self._open() as file:
                piece = file.readline(size).removeprefix("\ufeff")
                while piece:
                    if len(piece) > MAX_CELL_CHARACTERS:
                        raise too_large(self.name, number)
                    yield piece
                    number += piece[-1] in "\r\n"
                    piece = file.readline(size)
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown. Try utf-8, cp1252 or utf-16.") from None
        except UnicodeError as error:
            # The decoder works a block ahead of the lines that it has given.
            passed = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            raise self.undecodable(number - 1 + len((passed + b".").splitlines())) from None
        except _GZIP_ERRORS as error:
            raise InputError(f"{self.name} is a damaged or cut gzip file ({error}). Get it again.") from None

    def start(self, line: int = 0) -> str:
        """The start of a line that is not blank. They are counted from 0."""
        filled = filter(None, map(str.strip, self.pieces(1000)))
        return next(islice(filled, line, None), "")

    def undecodable(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line:,}: these bytes are not {self.encoding} text. Name the file's encoding "
            'with --encoding. Excel on Windows writes cp1252, or utf-16 for "Unicode Text".'
        )


def too_large(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,}: a line or cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )
