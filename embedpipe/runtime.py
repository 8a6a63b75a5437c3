"""Where and how a command runs. None of these settings is part of a cached result's fingerprint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from embedpipe.privacy import PRIVATE
from embedpipe.reporting import Reporter
from embedpipe.threads import usable_cores

ARTIFACTS = Path("artifacts")  # the default folder for caches and stage results
ARTIFACTS_VARIABLE = "EMBEDPIPE_ARTIFACTS"  # the environment variable that names another folder


@dataclass(frozen=True)
class Runtime:
    """The folders, hardware and reporter that a command uses."""

    artifacts: Path = ARTIFACTS
    device: str = "auto"
    threads: int = field(default_factory=usable_cores)
    use_cache: bool = True
    reporter: Reporter = field(default_factory=Reporter)
    tracking: Mapping[str, str] = field(default_factory=dict)  # the project to log to, by service
    umask: int = PRIVATE  # for anything stored from the texts; it matches their source files, if any

    @property
    def pins(self) -> Path:
        """The folder that records the commit of each Hub model."""
        return self.artifacts / "pins"


def cache_root(artifacts: Path) -> Path:
    """Return the folder of the embedding cache."""
    return artifacts / "cache"
