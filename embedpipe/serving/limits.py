"""What the server refuses, and the error that carries a refusal's status."""

from embedpipe.scoring.processor import InputBatch

MAX_BODY_BYTES = 8_000_000
MAX_ROWS = 2_000  # in one request
MAX_EXPLAINED_ROWS = 100  # each costs dozens of passes through the encoder
MAX_EXPLAINED_CHARACTERS = 200_000
MAX_NESTING = 20  # of JSON
MAX_BODY_SECONDS = 60  # for a client to send its body
# Of all the requests that have not been answered yet, in one worker:
MAX_WAITING_REQUESTS = 512
MAX_WAITING_ROWS = 10_000
MAX_WAITING_BYTES = 128_000_000


class HttpError(Exception):
    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


def busy_error() -> HttpError:
    return HttpError(429, "The server's queue is full. Try again in a moment.")


def check_explained(cells: InputBatch) -> None:
    check_rows(len(cells), MAX_EXPLAINED_ROWS)
    if (
        sum(len(text) for column in (*cells.sides, *cells.extras) for text in column)
        > MAX_EXPLAINED_CHARACTERS
    ):
        raise HttpError(
            413, f"With explain, the limit is {MAX_EXPLAINED_CHARACTERS:,} characters. Send less at a time."
        )


def check_rows(rows: int, limit: int = MAX_ROWS) -> None:
    if rows > limit:
        raise HttpError(
            413, f"The request has {rows:,} rows, and the limit is {limit:,}. Send fewer at a time."
        )
