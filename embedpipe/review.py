"""The review folder, which sits beside a model folder and holds everything that quotes the user's rows."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.files import read_json, write_json

FORMAT = 1
REVIEW_SUFFIX = ".review"  # added to the name of the model folder
RECORD = "review.json"
SUSPECTS = "suspect-labels.csv"


def review_folder(model: Path) -> Path:
    """Return the review folder that belongs to a model folder."""
    if model.is_symlink() or model.name in ("", ".."):
        model = model.resolve()
    return model.with_name(model.name + REVIEW_SUFFIX)


def training_rows_file(task: str) -> str:
    """Return the path of a task's training rows, relative to the review folder."""
    return f"training-rows/{task}.parquet"


@dataclass(frozen=True)
class Review:
    """The content of `review.json`. Its digests reveal which files a person has edited since training."""

    files: dict[str, str] = field(default_factory=dict)  # the digest of each file as it was written
    pipeline: str = ""  # the digest of the model's pipeline.toml as it was written
    paths: dict[str, str] = field(default_factory=dict)  # the paths that pipeline.toml omits, by setting

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "Review":
        """Read the folder's record, or return an empty one if there is none."""
        if not (folder / RECORD).is_file():
            return cls()
        try:
            content = read_json(folder / RECORD)
            if content.pop("format") > FORMAT:
                raise InputError(f"{folder} is from a later embedpipe. Upgrade embedpipe.")
            return cls(**content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{folder / RECORD} is damaged. Move the folder {folder} elsewhere.") from None
