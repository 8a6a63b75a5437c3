"""Content digests. XXH3 hashes a model's weights in a tenth of a second, so nothing relies on timestamps."""

import json
from collections.abc import Iterable
from pathlib import Path

import xxhash

_BYTES_PER_READ = 256 * 1024


def digest_file(path: Path) -> str:
    digest = xxhash.xxh3_128()
    with path.open("rb") as file:
        while block := file.read(_BYTES_PER_READ):
            digest.update(block)
    return digest.hexdigest()


def digest_bytes(content: bytes) -> str:
    return xxhash.xxh3_128_hexdigest(content)


def digest_files(folder: Path, names: Iterable[str]) -> dict[str, str]:
    """Return the digest of each named file in `folder`."""
    return {name: digest_file(folder / name) for name in names}


def digest_value(value: object) -> str:
    """Return the digest of JSON-serialisable data. The order of keys makes no difference."""
    return digest_bytes(json.dumps(value, sort_keys=True).encode())
