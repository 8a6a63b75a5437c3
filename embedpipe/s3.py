"""Files at `s3://` URLs. A `Path` holds such a URL with one slash, which marks it."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from embedpipe.errors import InputError

_SCHEME = re.compile(r"\w\w+:")
# A key may hold "//" or "/./", which a Path would drop. This private-use character keeps such a part.
_KEEP = "\ue000"


def path_or_url(typed: str | Path) -> Path:
    if isinstance(typed, Path) or not typed.startswith("s3://"):
        return Path(typed)
    return Path("s3:") / _as_path(typed.removeprefix("s3://").removesuffix("/"))


def _as_path(key: str) -> Path:
    return Path(*(_KEEP + part if part in ("", ".") else part for part in key.split("/")))


def is_url(path: Path) -> bool:
    return path.parts[:1] == ("s3:",)


def _has_scheme(path: Path) -> bool:
    return bool(path.parts and _SCHEME.fullmatch(path.parts[0]))


def shown(path: Path) -> str:
    """As it was typed."""
    if not _has_scheme(path):
        return str(path)
    scheme, *parts = path.parts
    return f"{scheme}//{'/'.join(part.removeprefix(_KEEP) for part in parts)}"


def refuse_url(path: Path, option: str = "--out") -> None:
    """Of any scheme, or it would become a folder with a name like `gs:`."""
    if _has_scheme(path):
        raise InputError(
            f"{option} {shown(path)}: this is written only to a disk. Name a local path, then copy it."
        )


@contextmanager
def local_copy(path: Path) -> Iterator[Path]:
    """`path` itself, or a temporary copy of the object at that URL, or of all those under it."""
    if not is_url(path):
        yield path
        return
    bucket, root = _locate(path)
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        copy = Path(folder, path.name)
        with _connected(path) as client:
            if not (versions := dict(_objects(client, path))):
                raise InputError(f"{shown(path)} does not exist. Check the URL.")
            for key in versions:
                file = copy if key == root else copy / _as_path(key.removeprefix(root).removeprefix("/"))
                if ".." not in file.relative_to(folder).parts:  # a key may be any text
                    file.parent.mkdir(parents=True, exist_ok=True)
                    client.download_file(bucket, key, str(file))
            if dict(_objects(client, path)) != versions:
                raise InputError(f"{shown(path)} changed while it was being read. Run the command again.")
        yield copy


def exists(path: Path) -> bool:
    """An object, or any under that prefix."""
    with _connected(path) as client:
        return any(_objects(client, path))


def check_writable(path: Path) -> None:
    """Before any work is done for an upload. It starts one and gives it up, which changes no object."""
    bucket, key = _locate(path)
    with _connected(path) as client:
        no_bucket = InputError(f"{shown(path)} is not in a bucket that exists. Check the URL.")
        if not key:
            raise no_bucket
        try:
            started = client.create_multipart_upload(Bucket=bucket, Key=key)
        except client.exceptions.NoSuchBucket:
            raise no_bucket from None
        with suppress(client.exceptions.ClientError):  # giving up is a right of its own
            client.abort_multipart_upload(Bucket=bucket, Key=key, UploadId=started["UploadId"])


def upload(file: Path, path: Path) -> None:
    """In parts that are read from the disk as they go, and grow with the file."""
    with _connected(path) as client:
        client.upload_file(str(file), *_locate(path))


def _locate(path: Path) -> tuple[str, str]:
    bucket, _, key = shown(path).removeprefix("s3://").partition("/")
    if not bucket:
        raise InputError("s3:// names no bucket. Write it like s3://bucket/file.csv.")
    return bucket, key


def _objects(client: Any, path: Path) -> Iterator[tuple[str, str]]:
    """The key and the ETag of the object at `path`, or else of each one under it."""
    bucket, key = _locate(path)
    denial = None
    try:
        if key:
            yield key, client.head_object(Bucket=bucket, Key=key)["ETag"]
            return
    except client.exceptions.ClientError as error:
        if (code := error.response["Error"]["Code"]) not in ("403", "404"):
            raise
        denial = error if code == "403" else None  # a right to "folder/*" does not cover "folder"
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=bucket, Prefix=key and f"{key}/"):
        for each in page.get("Contents", ()):
            if not each["Key"].endswith("/"):  # some tools mark a folder with an empty object
                denial = None
                yield each["Key"], each["ETag"]
    if denial:
        raise denial


@contextmanager
def _connected(path: Path) -> Iterator[Any]:
    import boto3
    from boto3.exceptions import Boto3Error
    from botocore import UNSIGNED
    from botocore.config import Config
    from botocore.exceptions import BotoCoreError, ClientError
    from s3transfer.exceptions import S3DownloadFailedError

    try:
        # Unlike AWS's other libraries, boto3 reads only AWS_DEFAULT_REGION.
        session = boto3.Session(region_name=os.environ.get("AWS_REGION"))
        config = Config(
            connect_timeout=5,
            retries={"mode": "standard"},
            request_checksum_calculation="when_required",  # some stores reject the newer checksums
            signature_version="s3v4" if session.get_credentials() else UNSIGNED,  # for a public bucket
        )
        yield session.client("s3", config=config)
    except S3DownloadFailedError:
        raise InputError(f"{shown(path)} changed while it was being read. Run the command again.") from None
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        raise InputError(
            f"{shown(path)}: {str(error).rstrip('.')}. Check the URL, your AWS credentials and rights and, "
            "for a store other than Amazon's, AWS_ENDPOINT_URL."
        ) from None
