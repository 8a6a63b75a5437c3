"""The speeds and prices of GPUs, as their makers and cloud providers publish them. None is measured here."""

from collections.abc import Sequence
from datetime import date
from pathlib import Path
from typing import Any, Literal

from embedpipe.config.pipeline_file import checked, read_toml
from embedpipe.config.section import Positive, Section
from embedpipe.errors import InputError, suggest


class Gpu(Section):
    tflops: Positive
    dollars_an_hour: Positive | None = None
    priced_on: date | None = None

    def flops_per_second(self, utilization: float) -> float:
        return self.tflops * 1e12 * utilization


class _GpuTable(Section):
    version: Literal[1] = 1
    gpus: dict[str, Gpu]


def find_gpus(names: Sequence[str], user_table: Path | None) -> dict[str, Gpu]:
    """Look GPUs up by name, in any case. The user's table extends and overrides the built-in one."""
    document = _read(Path(__file__).with_name("gpus.toml"))
    if user_table:
        overrides = _read(user_table)
        document["version"] = overrides["version"]
        for name, keys in overrides["gpus"].items():
            if isinstance(keys, dict):  # anything else fails the check below
                built_in = document["gpus"].get(name, {})
                if "dollars_an_hour" in keys:
                    built_in.pop("priced_on", None)  # that was the built-in price's date
                keys = built_in | keys
            document["gpus"][name] = keys
    gpus = checked(_GpuTable, document, str(user_table)).gpus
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
