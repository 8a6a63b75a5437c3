"""Content digests. XXH3 reads a model's weights in a tenth of a second, so no run has to trust a date."""

import json
from collections.abc import Iterable
from pathlib import Path

import xxhash


def digest_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(1 << 18):
            digest.update(block)
    return digest.hexdigest()


def digest_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def digest_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    return {name: digest_file(folder / name) for name in names}


def digest_value(value: object) -> str:
    """The digest of plain JSON data, whatever the order of its keys."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())
