"""Serving the labelling page on loopback."""

import json
import sys
from collections.abc import Callable
from contextlib import suppress
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib.resources import files
from urllib.parse import urlsplit

from pydantic import BaseModel, ValidationError
from threadpoolctl import threadpool_limits

from embedpipe.errors import EmbedpipeError, InputError, first_line
from embedpipe.labelling.queue import Queue

_ADDRESS = "127.0.0.1"
_FILES = {
    "/": ("page.html", "text/html"),
    "/page.css": ("page.css", "text/css"),
    "/page.js": ("page.js", "text/javascript"),
}
_HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; connect-src 'self'; "
    "img-src data:; base-uri 'none'; form-action 'none'; frame-ancestors 'none'",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
}
_MAX_BODY_BYTES = 10_000
_SWITCH_SECONDS = (
    0.0005  # the longest that the learning thread holds up a request, at each of its system calls
)


class _Answer(BaseModel):
    key: int = 0
    label: str = ""


class PageServer(ThreadingHTTPServer):
    """It takes its port at once, so that a busy one shows before the texts are embedded."""

    allow_reuse_address = sys.platform != "win32"  # there, it would let a second server share the port
    queue: Queue

    def __init__(self, port: int) -> None:
        try:
            super().__init__((_ADDRESS, port), _Handler)
        except OSError as error:
            raise InputError(f"Cannot listen on --port {port}: {error.strerror}. Choose another.") from None

    @property
    def url(self) -> str:
        return f"http://{_ADDRESS}:{self.server_port}"

    def run(self, queue: Queue, on_ready: Callable[[str], None]) -> None:
        """Serve until Ctrl-C."""
        self.queue = queue
        sys.setswitchinterval(_SWITCH_SECONDS)
        with threadpool_limits(1), queue.learning(), suppress(KeyboardInterrupt):
            on_ready(self.url)
            self.serve_forever()


class _Handler(BaseHTTPRequestHandler):
    server: PageServer
    timeout = 30
    disable_nagle_algorithm = True

    def do_GET(self) -> None:
        path = urlsplit(self.path).path
        if not self._is_addressed_locally():
            self._refuse(HTTPStatus.FORBIDDEN, "This page answers only to localhost or 127.0.0.1.")
        elif path in _FILES:
            name, content_type = _FILES[path]
            self._send(HTTPStatus.OK, files(__package__).joinpath(name).read_bytes(), content_type)
        elif path == "/state":
            self._act(lambda: None)
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def do_POST(self) -> None:
        length = self.headers.get("Content-Length", "")
        if not (self._is_addressed_locally() and self._is_from_own_page()):
            self._refuse(HTTPStatus.FORBIDDEN, "Only the labelling page itself may send answers.")
            return
        if not (length.isdecimal() and len(length) < 10 and int(length) <= _MAX_BODY_BYTES):
            self._refuse(HTTPStatus.BAD_REQUEST, f"Send a body of at most {_MAX_BODY_BYTES:,} bytes.")
            return
        try:
            answer = _Answer.model_validate_json(self.rfile.read(int(length)))
        except ValidationError:
            self._refuse(HTTPStatus.BAD_REQUEST, "Send a JSON object with a key and a label.")
            return
        queue = self.server.queue
        actions = {
            "/answer": lambda: queue.answer(answer.key, answer.label),
            "/skip": lambda: queue.skip(answer.key),
            "/undo": queue.undo,
        }
        if self.path in actions:
            self._act(actions[self.path])
        else:
            self._refuse(HTTPStatus.NOT_FOUND, "There is no such page.")

    def _is_addressed_locally(self) -> bool:
        """Another site can point its own name at this machine. The port may differ, as in an SSH tunnel."""
        name, _, port = self.headers.get("Host", "").lower().partition(":")
        return name in (_ADDRESS, "localhost") and (not port or port.isdecimal())

    def _is_from_own_page(self) -> bool:
        """A browser sends JSON from another site only with a permission that this server never gives."""
        own = f"http://{self.headers['Host']}"
        return (
            self.headers.get("Origin", own) == own and self.headers.get_content_type() == "application/json"
        )

    def _act(self, action: Callable[[], None]) -> None:
        try:
            action()
            state = self.server.queue.state()
        except (EmbedpipeError, OSError) as error:
            self._refuse(HTTPStatus.CONFLICT, str(error))
        except Exception as error:
            self._refuse(HTTPStatus.INTERNAL_SERVER_ERROR, f"That failed ({first_line(error)}).")
            raise  # the terminal shows where
        else:
            self._send(HTTPStatus.OK, json.dumps(state).encode(), "application/json")

    def _refuse(self, status: HTTPStatus, message: str) -> None:
        self._send(status, json.dumps({"error": message}).encode(), "application/json")

    def _send(self, status: HTTPStatus, body: bytes, content_type: str) -> None:
        self.send_response(status)
        headers = {"Content-Type": f"{content_type}; charset=utf-8", "Content-Length": str(len(body))}
        for name, value in (headers | _HEADERS).items():
            self.send_header(name, value)
        with suppress(ConnectionError):  # the tab was closed
            self.end_headers()
            self.wfile.write(body)

    def log_message(self, format: str, *args: object) -> None:
        """The terminal stays free for warnings."""
