"""Reading the lines of a text file, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from io import StringIO
from itertools import chain, islice
from pathlib import Path
from typing import TextIO

from embedpipe.errors import InputError
from embedpipe.tables.table import MAX_CELL_CHARACTERS

_BLOCK = 1 << 16  # the characters that are read at a time
_GZIP_ERRORS = EOFError, zlib.error, gzip.BadGzipFile


def _split_lines(block: str) -> Iterable[str]:
    """Split only at CR and LF, unlike `str.splitlines`."""
    return StringIO(block, newline="")


@dataclass(frozen=True)
class Lines:
    """The lines of a text file. Each iteration reads the file again."""

    path: Path
    name: str
    encoding: str
    is_gzip: bool

    def __iter__(self) -> Iterator[str]:
        return chain.from_iterable(self._blocks())

    def _blocks(self) -> Iterator[Iterable[str]]:
        """Yield many lines at a time, which is faster than counting them one by one."""
        with suppress(LookupError, UnicodeError, *_GZIP_ERRORS), self._open() as file:
            block = file.read(_BLOCK).removeprefix("\ufeff")
            while True:
                block += file.readline(MAX_CELL_CHARACTERS + 1)  # complete the last line
                if not block:
                    return
                if (
                    len(block) > MAX_CELL_CHARACTERS
                    and max(map(len, _split_lines(block))) > MAX_CELL_CHARACTERS
                ):
                    break
                yield _split_lines(block)
                block = file.read(_BLOCK)
        # Something is wrong. Reading again line by line raises an error with the line's number.
        for _ in self.pieces(MAX_CELL_CHARACTERS + 1):
            pass
        raise InputError(f"{self.name} changed while it was being read. Run the command again.")

    def _open(self) -> TextIO:
        opener = gzip.open if self.is_gzip else open
        return opener(self.path, "rt", encoding=self.encoding, newline="")

    def pieces(self, size: int) -> Iterator[str]:
        """Yield the lines. A line of more than `size` characters comes in several pieces."""
        number = 1
        try:
            with self._open() as file:
                piece = file.readline(size).removeprefix("\ufeff")
                while piece:
                    if len(piece) > MAX_CELL_CHARACTERS:
                        raise too_large_error(self.name, number)
                    yield piece
                    if piece[-1] in "\r\n":
                        number += 1
                    piece = file.readline(size)
        except LookupError:
            raise InputError(f"--encoding {self.encoding} is unknown. Try utf-8, cp1252 or utf-16.") from None
        except UnicodeError as error:
            # The decoder reads a block ahead, so the lines of that block before the bad bytes count too.
            decoded = error.object[: error.start] if isinstance(error, UnicodeDecodeError) else b""
            lines_ahead = len((decoded + b".").splitlines()) - 1
            raise self.encoding_error(number + lines_ahead) from None
        except _GZIP_ERRORS as error:
            raise InputError(
                f"{self.name} is a damaged or truncated gzip file ({error}). Download or export it again."
            ) from None

    def start(self, line: int = 0) -> str:
        """Return the start of a line. Lines are counted from 0, without the blank ones."""
        filled = filter(None, map(str.strip, self.pieces(1000)))
        return next(islice(filled, line, None), "")

    def encoding_error(self, line: int) -> InputError:
        return InputError(
            f"{self.name}, line {line:,}: these bytes are not {self.encoding} text. Name the file's encoding "
            'with --encoding. Excel on Windows writes cp1252, or utf-16 for "Unicode Text".'
        )


@dataclass(frozen=True)
class TextLines(Lines):
    """The lines of a text that is in memory."""

    text: str

    @classmethod
    def of(cls, text: str, name: str) -> "TextLines":
        return cls(Path(), name, "utf-8", is_gzip=False, text=text)

    def _open(self) -> TextIO:
        return StringIO(self.text, newline="")


def too_large_error(name: str, line: int) -> InputError:
    return InputError(
        f"{name}, line {line:,}: a line or cell is over the limit of {MAX_CELL_CHARACTERS:,} characters. "
        "Shorten it, or look for a quote that is never closed."
    )
