"""The routes."""

import asyncio
import json
import time
import traceback
from collections.abc import Awaitable, Callable
from email.message import Message
from typing import Any

from prometheus_client import CONTENT_TYPE_LATEST
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from embedpipe.errors import EmbedpipeError
from embedpipe.reporting import Code, Reporter
from embedpipe.serving import bodies, description, limits
from embedpipe.serving.access import Access
from embedpipe.serving.batcher import Batcher
from embedpipe.serving.limits import HttpError
from embedpipe.serving.metrics import Metrics
from embedpipe.serving.reloading import CurrentModel
from embedpipe.serving.served_model import Query, ServedModel

_MAX_BYTES_READ_IN_LOOP = 16_000  # a larger body is parsed in a thread, so that it holds up no other
_PUBLIC_ROUTES = "/health", "/ping"  # an orchestrator's probes carry no token
Endpoint = Callable[[Request], Awaitable[Response]]


class Service:
    def __init__(self, current: CurrentModel, access: Access, metrics: Metrics, reporter: Reporter) -> None:
        self._current = current
        self._access = access
        self._metrics = metrics
        self._reporter = reporter
        self._batcher = Batcher(metrics.batch_rows.observe)
        self._waiting_bytes = 0

    def app(self) -> Starlette:
        endpoints = {
            "/predict": ("POST", self._predict),
            "/invocations": ("POST", self._predict),
            "/health": ("GET", self._health),
            "/ping": ("GET", self._health),
            "/info": ("GET", self._info),
            "/metrics": ("GET", self._metrics_text),
            "/openapi.json": ("GET", self._openapi),
        }
        routes = [
            Route(path, self._guarded(path, endpoint), methods=[method])
            for path, (method, endpoint) in endpoints.items()
        ]
        app = Starlette(routes=routes, exception_handlers={HTTPException: _no_such_route})
        app.router.redirect_slashes = False  # a redirect would repeat a Host header that has not been checked
        return app

    def _guarded(self, path: str, endpoint: Endpoint) -> Endpoint:
        async def guarded(request: Request) -> Response:
            try:
                self._access.check_host(request.headers)
                if path not in _PUBLIC_ROUTES:
                    self._access.check_token(request.headers)
                response = await endpoint(request)
            except HttpError as error:
                response = _error_response(error.status, str(error))
            except Exception as error:
                # Its message could quote a text, so the log gets only its type and its place.
                place = "".join(traceback.format_tb(error.__traceback__))
                self._reporter.waiting(f"A request to {path} failed with {type(error).__name__}:\n{place}")
                response = _error_response(500, "The server failed on this request. Its log shows where.")
            self._metrics.requests.labels(path, response.status_code).inc()
            return response

        return guarded

    async def _health(self, request: Request) -> Response:
        return _json_response({"status": "ok"})

    async def _info(self, request: Request) -> Response:
        return _json_response(description.info(self._current.model))

    async def _openapi(self, request: Request) -> Response:
        return _json_response(description.openapi(self._current.model, bool(self._access.token)))

    async def _metrics_text(self, request: Request) -> Response:
        return Response(self._metrics.text(), media_type=CONTENT_TYPE_LATEST)

    async def _predict(self, request: Request) -> Response:
        started = time.perf_counter()
        self._batcher.check_room()
        content = bytearray()
        try:
            await self._read_body(request, content)
            result = await self._answer(request, bytes(content))
        finally:
            self._waiting_bytes -= len(content)
        self._metrics.seconds.observe(time.perf_counter() - started)
        return _json_response(result)

    async def _read_body(self, request: Request, content: bytearray) -> None:
        too_large = (
            f"The body is over the limit of {limits.MAX_BODY_BYTES:,} bytes. Send fewer rows at a time."
        )
        if int(request.headers.get("content-length", 0)) > limits.MAX_BODY_BYTES:
            raise HttpError(413, too_large)
        try:
            async with asyncio.timeout(limits.MAX_BODY_SECONDS):
                async for block in request.stream():
                    content += block
                    self._waiting_bytes += len(block)
                    if len(content) > limits.MAX_BODY_BYTES:
                        raise HttpError(413, too_large)
                    if self._waiting_bytes > limits.MAX_WAITING_BYTES:
                        raise limits.busy_error()
        except (TimeoutError, ClientDisconnect):
            raise HttpError(408, f"The body did not arrive within {limits.MAX_BODY_SECONDS} s.") from None

    async def _answer(self, request: Request, content: bytes) -> dict[str, Any]:
        model = self._current.model
        try:
            if len(content) > _MAX_BYTES_READ_IN_LOOP or _csv_type(request):
                query = await run_in_threadpool(_query, model, request, content)
            else:
                query = _query(model, request, content)
            answer = await self._batcher.answer(query)
        except EmbedpipeError as error:
            raise HttpError(422, model.for_client(str(error))) from None
        self._metrics.count(answer.tally)

        result: dict[str, Any] = {"predictions": answer.predictions}
        if not _is_mlflow(request):
            result["model"] = model.manifest.digest
        # A row with no text shows that by its null prediction.
        if warnings := [notice for notice in query.reporter.warnings if notice.code != Code.EMPTY_TEXTS]:
            result["warnings"] = [
                {"code": notice.code, "message": model.for_client(notice.message)} for notice in warnings
            ]
        return result


def _query(model: ServedModel, request: Request, content: bytes) -> Query:
    reporter = Reporter()
    if content_type := _csv_type(request):
        return model.query(bodies.csv_body(content, content_type, request.query_params, reporter), reporter)
    return model.query(
        (bodies.mlflow_body if _is_mlflow(request) else bodies.predict_body)(content), reporter
    )


def _is_mlflow(request: Request) -> bool:
    return request.scope["path"] == "/invocations"


def _csv_type(request: Request) -> Message | None:
    """None unless the body is CSV. Any other body is read as JSON, whatever its type says."""
    header = Message()
    header["content-type"] = request.headers.get("content-type", "")
    return header if _is_mlflow(request) and header.get_content_type() == "text/csv" else None


def _json_response(content: object, status: int = 200, headers: dict[str, str] | None = None) -> Response:
    """The JSON is ASCII, so that even half of a surrogate pair, quoted from a request, can be sent."""
    return Response(json.dumps(content, allow_nan=False), status, headers, "application/json")


def _error_response(status: int, message: str) -> Response:
    headers = {401: {"WWW-Authenticate": "Bearer"}, 429: {"Retry-After": "1"}}.get(status)
    return _json_response({"error": message}, status, headers)


async def _no_such_route(request: Request, error: Exception) -> Response:
    assert isinstance(error, HTTPException)
    message = f"{error.detail}. /openapi.json lists the routes."
    return _json_response({"error": message}, error.status_code, dict(error.headers or {}))
