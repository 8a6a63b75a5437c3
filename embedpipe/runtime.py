"""Where and how a call runs. None of this enters a fingerprint."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from embedpipe.privacy import PRIVATE
from embedpipe.reporting import Reporter
from embedpipe.threads import usable_cores

ARTIFACTS, ARTIFACTS_VARIABLE = Path("artifacts"), "EMBEDPIPE_ARTIFACTS"


@dataclass(frozen=True)
class Runtime:
    artifacts: Path = ARTIFACTS
    device: str = "auto"
    threads: int = field(default_factory=usable_cores)
    use_cache: bool = True
    reporter: Reporter = field(default_factory=Reporter)
    tracking: Mapping[str, str] = field(default_factory=dict)  # a service, and the project to log to
    umask: int = PRIVATE  # of what it stores of the texts; it follows from their files, where they have any

    @property
    def pins(self) -> Path:
        return self.artifacts / "pins"


def cache_root(artifacts: Path) -> Path:
    return artifacts / "cache"
