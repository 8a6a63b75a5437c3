"""`serve`: a model behind HTTP."""

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

from embedpipe.cli.options import Escalate, Fast, Machine
from embedpipe.cli.terminal import Terminal
from embedpipe.errors import require_extra


def serve(
    model: Annotated[Path, Argument(metavar="MODEL_DIR", help="A model folder from `train`.")],
    machine: Machine,
    terminal: Terminal,
    host: Annotated[
        str,
        Option(help="The address to listen on. For any but loopback, set a token in EMBEDPIPE_TOKEN."),
    ] = "127.0.0.1",
    port: Annotated[int, Option(min=0, max=65535, help="The port to listen on. 0 takes a free one.")] = 8000,
    workers: Annotated[
        int,
        Option(
            min=1,
            metavar="N",
            help="The number of processes. Each holds the model, and they share the cores.",
        ),
    ] = 1,
    fast: Fast = False,
    escalate: Escalate = None,
) -> None:
    """Answer HTTP requests with a model, and switch to a new one whenever its folder is replaced.

    Example: embedpipe serve model --port 8000
    """
    for package in "starlette", "uvicorn", "prometheus_client":
        require_extra("serve", package, extra="serve")
    with machine.runtime(terminal) as runtime:
        from embedpipe.scoring.options import ScoreOptions
        from embedpipe.serving import server

        def on_ready(url: str) -> None:
            terminal.result({"url": url}, [f"Serving {model} at {url}. Press Ctrl-C to stop."])

        server.serve(
            model, host, port, workers, ScoreOptions(fast=fast, escalate=escalate), runtime, on_ready
        )
