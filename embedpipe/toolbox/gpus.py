"""What GPUs can do and cost, by their makers' and renters' figures. None of it is measured."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from embedpipe.config.defaults import merged
from embedpipe.config.pipeline_file import checked, read_toml
from embedpipe.config.section import Positive, Section
from embedpipe.errors import InputError, suggest


class Gpu(Section):
    tflops: Positive
    dollars_an_hour: Positive | None = None
    priced_on: date | None = None

    def flops_a_second(self, utilization: float) -> float:
        return self.tflops * 1e12 * utilization


class _Table(Section):
    version: Literal[1] = 1
    gpus: dict[str, Gpu]


def named_gpus(names: Sequence[str], own_table: Path | None) -> dict[str, Gpu]:
    """The user's table adds to ours, and overrides it. Our date does not vouch for their price."""
    document, origin = _read(Path(__file__).with_name("gpus.toml")), str(own_table)
    if own_table:
        own = _read(own_table)
        for name, keys in own["gpus"].items():
            if isinstance(keys, dict) and "dollars_an_hour" in keys:
                document["gpus"].get(name, {}).pop("priced_on", None)
        document = merged(document, own)
    gpus = checked(_Table, document, origin).gpus
    for name in names:
        if name.upper() not in gpus:
            raise InputError(
                f"--gpu {name} is not in the table. {suggest(name.upper(), gpus)} Or add it with --gpu-table."
            )
    return {name.upper(): gpus[name.upper()] for name in names}


def _read(path: Path) -> dict[str, Any]:
    document = read_toml(path, "table of GPUs")
    return {
        "version": document.pop("version", 1),
        "gpus": {name.upper(): keys for name, keys in document.items()},
    }
