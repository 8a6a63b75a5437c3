"""A model folder that may be on S3."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from embedpipe import s3
from embedpipe.review import REVIEW_SUFFIX, review_folder


@contextmanager
def local_model(model: Path, with_review: bool) -> Iterator[Path]:
    """`model` itself, or a temporary copy of the folder at that URL."""
    with s3.local_copy(model) as folder:
        if (
            with_review
            and s3.is_url(model)
            and s3.exists(review := model.with_name(model.name + REVIEW_SUFFIX))
        ):
            with s3.local_copy(review) as copy:
                shutil.move(copy, review_folder(folder))
        yield folder
