"""Files and folders at `s3://` URLs. boto3 is imported only when one is used."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from embedpipe.errors import InputError

_SCHEME = re.compile(r"\w\w+://")


@dataclass(frozen=True)
class Url:
    """An object, or a folder of objects. A `Path` could not hold it, because a key may contain `//`."""

    bucket: str
    key: str

    def __str__(self) -> str:
        return f"s3://{self.bucket}/{self.key}".removesuffix("/")

    @property
    def name(self) -> str:
        """The last part of the key, as with a path."""
        return self.key.rpartition("/")[2] or self.bucket

    def __truediv__(self, name: str) -> "Url":
        return Url(self.bucket, f"{self.key}/{name}" if self.key else name)

    def contains(self, other: "Url") -> bool:
        return str(other).startswith(f"{self}/")


Location = Path | Url


def parse_location(text: str) -> Location:
    if not _SCHEME.match(text):
        return Path(text)
    if not text.startswith("s3://"):
        raise InputError(f"{text}: only s3:// URLs are supported. Use a local path, and copy the file.")
    bucket, _, key = text.removeprefix("s3://").removesuffix("/").partition("/")
    if not bucket:
        raise InputError("s3:// names no bucket. Write it like s3://bucket/file.csv.")
    return Url(bucket, key)


def parse_local_path(text: str, option: str) -> Path:
    """Refuse a URL of any scheme, which would otherwise become a folder with a name like `gs:`."""
    if _SCHEME.match(text):
        raise InputError(
            f"{option} {text}: this must be a local path, not a URL. Use a folder or file on a disk."
        )
    return Path(text)


@contextmanager
def local_copy(location: Location) -> Iterator[Path]:
    """Yield a path as it is. For a URL, yield a temporary copy of its object, or of all those under it."""
    if isinstance(location, Path):
        yield location
        return
    url = location
    with TemporaryDirectory(prefix="embedpipe-") as folder:
        copy = Path(folder, _file_name(url.name))
        with _client(url) as client:
            versions = dict(_objects(client, url))
            if not versions:
                raise InputError(f"{url} does not exist. Check the URL.")
            for key in versions:
                parts = key.removeprefix(url.key).removeprefix("/").split("/") if key != url.key else []
                file = copy.joinpath(*map(_file_name, parts))
                if ".." not in file.relative_to(folder).parts:  # on Windows, a backslash could bring one in
                    file.parent.mkdir(parents=True, exist_ok=True)
                    client.download_file(url.bucket, key, str(file))
            if dict(_objects(client, url)) != versions:
                raise _changed(url)
        yield copy


def _file_name(part: str) -> str:
    """A part of a key may be any text, including the names that a file system reserves."""
    return f"%{part}" if part in ("", ".", "..") else part


def exists(url: Url) -> bool:
    """Whether there is an object at the URL, or any under it."""
    with _client(url) as client:
        return any(_objects(client, url))


def files_under(url: Url) -> dict[str, Url]:
    """The objects under the URL that are not empty, by the relative paths that a local copy gives them."""
    with _client(url) as client:
        keys = [entry["Key"] for entry in _listing(client, url) if entry["Size"]]
    paths = (key.removeprefix(url.key).removeprefix("/").replace("\\", "%5C").split("/") for key in keys)
    return {
        "/".join(map(_file_name, parts)): Url(url.bucket, key) for parts, key in zip(paths, keys, strict=True)
    }


def version(url: Url) -> str:
    """The ETag of the object at the URL, or an empty string if there is none."""
    with _client(url) as client:
        key, tag = next(_objects(client, url), ("", ""))
    return tag if key == url.key else ""


def versions(url: Url) -> dict[str, str]:
    """The ETag of the object at the URL, or else of each object under it."""
    with _client(url) as client:
        return dict(_objects(client, url))


def read(url: Url) -> bytes:
    """The content of a small object, which is empty if there is none."""
    with _client(url) as client, suppress(client.exceptions.NoSuchKey):
        return client.get_object(Bucket=url.bucket, Key=url.key)["Body"].read()
    return b""


def write(url: Url, content: bytes) -> None:
    with _client(url) as client:
        client.put_object(Bucket=url.bucket, Key=url.key, Body=content)


def delete(url: Url) -> None:
    with _client(url) as client:
        client.delete_object(Bucket=url.bucket, Key=url.key)


def delete_folder(url: Url) -> None:
    with _client(url) as client:
        for page in client.get_paginator("list_objects_v2").paginate(Bucket=url.bucket, Prefix=f"{url.key}/"):
            if keys := [{"Key": entry["Key"]} for entry in page.get("Contents", ())]:
                client.delete_objects(Bucket=url.bucket, Delete={"Objects": keys})


def check_writable(url: Url) -> None:
    """Start an upload and abort it. That shows a missing permission early, and changes no object."""
    no_bucket = InputError(f"{url} is not in a bucket that exists. Check the URL.")
    if not url.key:
        raise no_bucket
    with _client(url) as client:
        try:
            upload = client.create_multipart_upload(Bucket=url.bucket, Key=url.key)
        except client.exceptions.NoSuchBucket:
            raise no_bucket from None
        with suppress(client.exceptions.ClientError):  # aborting needs a permission of its own
            client.abort_multipart_upload(Bucket=url.bucket, Key=url.key, UploadId=upload["UploadId"])


def upload(file: Path, url: Url) -> None:
    """The parts are read from the disk as they are sent, and their size grows with the file's."""
    with _client(url) as client:
        client.upload_file(str(file), url.bucket, url.key)


def _objects(client: Any, url: Url) -> Iterator[tuple[str, str]]:
    """The key and the ETag of the object at the URL, or else of each object under it."""
    denial = None
    try:
        if url.key:
            yield url.key, client.head_object(Bucket=url.bucket, Key=url.key)["ETag"]
            return
    except client.exceptions.ClientError as error:
        code = error.response["Error"]["Code"]
        if code not in ("403", "404"):
            raise
        if code == "403":  # permission to read "folder/*" does not cover "folder", so try the listing
            denial = error
    for entry in _listing(client, url):
        denial = None
        yield entry["Key"], entry["ETag"]
    if denial:
        raise denial


def _listing(client: Any, url: Url) -> Iterator[dict[str, Any]]:
    prefix = f"{url.key}/" if url.key else ""
    for page in client.get_paginator("list_objects_v2").paginate(Bucket=url.bucket, Prefix=prefix):
        # Some tools mark a folder with an empty object.
        yield from (entry for entry in page.get("Contents", ()) if not entry["Key"].endswith("/"))


@contextmanager
def _client(url: Url) -> Iterator[Any]:
    """Yield a boto3 client, and turn its errors into messages about `url`."""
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
        raise _changed(url) from None
    except (Boto3Error, BotoCoreError, ClientError, ValueError) as error:
        raise InputError(
            f"{url}: {str(error).rstrip('.')}. Check the URL, and your AWS credentials and permissions. "
            "For a store other than Amazon's, also check AWS_ENDPOINT_URL."
        ) from None


def _changed(url: Url) -> InputError:
    return InputError(f"{url} changed while it was being read. Run the command again.")
