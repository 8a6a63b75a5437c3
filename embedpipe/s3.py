"""Files at `s3://` URLs. A `Path` holds such a URL with one slash, which marks it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from embedpipe.errors import InputError


def is_url(path: Path) -> bool:
    return path.parts[:1] == ("s3:",)


def shown(path: Path) -> str:
    """As it was typed."""
    return f"s3://{_key(path)}" if is_url(path) else str(path)


def refuse_url(out: Path) -> None:
    """Of any scheme, or it would become a folder with a name like `gs:`."""
    if re.match(r"\w\w+:/", out.as_posix()):
        url = out.as_posix().replace(":/", "://", 1)
        raise InputError(f"--out {url}: this is written only to a disk. Name a local path, then copy it.")


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary copy of the object at that URL, or of all those under it."""
    if not is_url(path):
        yield path
        return
    from pyarrow import fs

    with TemporaryDirectory(prefix="embedpipe-") as folder:
        copy = Path(folder, path.name)
        with _connected(path) as store:
            found = store.get_file_info(_key(path))
            if found.type == fs.FileType.NotFound:
                raise InputError(f"{shown(path)} does not exist. Check the URL.")
            for each in (
                [found] if found.is_file else store.get_file_info(fs.FileSelector(found.path, True, True))
            ):
                name = Path(each.path).relative_to(found.path)
                if each.is_file and ".." not in name.parts:  # a key may be any text
                    (copy / name).parent.mkdir(parents=True, exist_ok=True)
                    fs.copy_files(each.path, str(copy / name), store, fs.LocalFileSystem())
        yield copy


def check_bucket(path: Path) -> None:
    """Before any work is done for an upload."""
    from pyarrow import fs

    with _connected(path) as store:
        try:
            is_absent = store.get_file_info(path.parts[1]).type == fs.FileType.NotFound
        except OSError as error:
            if "ACCESS_DENIED" not in str(error):
                raise
            is_absent = False  # some may write under a prefix, and yet not look at its bucket
        if is_absent or len(path.parts) < 3:
            raise InputError(f"{shown(path)} is not in a bucket that exists. Check the URL.")


def exists(path: Path) -> bool:
    """An object, or any under that prefix."""
    from pyarrow import fs

    with _connected(path) as store:
        return store.get_file_info(_key(path)).type != fs.FileType.NotFound


def upload(file: Path, path: Path) -> None:
    from pyarrow import fs

    with _connected(path) as store:
        fs.copy_files(str(file.absolute()), _key(path), fs.LocalFileSystem(), store)


def _key(path: Path) -> str:
    return "/".join(path.parts[1:])


@contextmanager
def _connected(path: Path) -> Iterator[Any]:
    from pyarrow import ArrowInvalid, fs

    if len(path.parts) < 2:
        raise InputError("s3:// names no bucket. Write it like s3://bucket/file.csv.")
    endpoint = os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL")
    region = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION") or "us-east-1"
    try:
        region = region if endpoint else fs.resolve_s3_region(path.parts[1])
        yield fs.S3FileSystem(endpoint_override=endpoint, region=region, connect_timeout=5)
    except (OSError, ArrowInvalid) as error:
        if getattr(error, "errno", None):  # the disk, not the store
            raise
        raise InputError(
            f"{shown(path)}: {str(error).rstrip('.')}. Check the URL, your AWS credentials and, for a store "
            "other than Amazon's, AWS_ENDPOINT_URL."
        ) from None
