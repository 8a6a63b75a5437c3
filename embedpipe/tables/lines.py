"""The lines of a text file, gzipped or not."""

import gzip
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.tables.table import MAX_CELL_CHARACTERS


@dataclass(frozen=True)
class Lines:
    path: Path
    name: str
    encoding: str
    is_gzip: bool

    def __iter__(self) -> Iterator[str]:
        return self.pieces(MAX_CELL_CHARACTERS + 1)

    def pieces(self, size: int) -> Iterator[str]:
        """The lines. One of more than `size` characters comes in several pieces."""
        number = 1
        try:
            with (gzip.open if self.is_gzip else open)(
                self.path, "rt", encoding=self.encoding, newline=""
            ) as file:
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
        except (EOFError, zlib.error, gzip.BadGzipFile) as error:
            raise InputError(f"{self.name} is a damaged or cut gzip file ({error}). Get it again.") from None

    def start(self) -> str:
        """The start of the first line that is not blank."""
        return next((piece.strip() for piece in self.pieces(1000) if piece.strip()), "")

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
