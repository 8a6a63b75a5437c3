"""What runs on the nodes of a Ray cluster."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import ray

from embedpipe import __version__
from embedpipe.errors import InputError
from embedpipe.files import unpack
from embedpipe.reporting import Code, Notice
from embedpipe.runtime import Runtime
from embedpipe.scoring.cluster import restore_proxies
from embedpipe.scoring.processor import BUNDLE_FOLDER, ChunkProcessor


@dataclass(frozen=True)
class ActorConfig:
    files: Any  # a reference to the contents of a ModelBundle's files, in the cluster's object store
    load: Callable[[Path, Runtime], ChunkProcessor]
    version: str  # of embedpipe on the driver
    threads: int
    device: str
    proxies: dict[str, str | None]


class Actor:
    """Loads the model once, and then does whatever the driver asks with it."""

    def __init__(self, config: ActorConfig) -> None:
        os.environ["RAYON_NUM_THREADS"] = str(config.threads)  # the tokenizer's threads
        restore_proxies(config.proxies)
        self._config = config
        self._processor: ChunkProcessor | None = None

    def load(self) -> None:
        config = self._config
        if config.version != __version__:
            raise InputError(
                f"A Ray node has embedpipe {__version__}. Install {config.version} on every node."
            )
        with TemporaryDirectory(prefix="embedpipe-") as folder:
            self._runtime = Runtime(Path(folder), config.device, config.threads, use_cache=False)
            model_folder = unpack(ray.get(config.files), Path(folder, BUNDLE_FOLDER))
            processor = config.load(model_folder, self._runtime)
            list(processor.embedders)  # they load on first use, which must come before their files go
        self._processor = processor

    def call(self, function: Callable[..., Any], *arguments: object) -> tuple[Any, list[Notice]]:
        """The function's result, and the warnings from loading the model."""
        if not self._processor:
            self.load()  # it failed before, and this raises its error
        result = function(self._processor, self._runtime, *arguments)
        # The driver has already warned of an unreachable level, and with the model's real path.
        return result, [
            notice for notice in self._runtime.reporter.warnings if notice.code != Code.UNREACHABLE
        ]
