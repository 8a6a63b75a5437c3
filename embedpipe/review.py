"""The review folder, which stands beside a model folder and holds all that quotes the user's rows."""

from dataclasses import asdict, dataclass, field
from pathlib import Path

from embedpipe.errors import InputError
from embedpipe.files import read_json, write_json

FORMAT = 1
REVIEW_SUFFIX, RECORD, SUSPECTS = ".review", "review.json", "suspect-labels.csv"


def review_folder(model: Path) -> Path:
    if model.is_symlink() or model.name in ("", ".."):
        model = model.resolve()
    return model.with_name(model.name + REVIEW_SUFFIX)


def training_rows_file(task: str) -> str:
    return f"training-rows/{task}.parquet"


@dataclass(frozen=True)
class Review:
    """`review.json`."""

    files: dict[str, str] = field(default_factory=dict)  # digests as written, which show a person's edits
    pipeline: str = ""  # the same, of the model's pipeline.toml
    paths: dict[str, str] = field(default_factory=dict)  # those that pipeline.toml leaves out, by key

    def save(self, folder: Path) -> None:
        write_json(folder / RECORD, {"format": FORMAT, **asdict(self)})

    @classmethod
    def load(cls, folder: Path) -> "Review":
        """An empty one, if the folder has no record."""
        if not (folder / RECORD).is_file():
            return cls()
        try:
            content = read_json(folder / RECORD)
            if content.pop("format") > FORMAT:
                raise InputError(f"{folder} is from a later embedpipe. Upgrade embedpipe.")
            return cls(**content)
        except (ValueError, LookupError, TypeError, AttributeError):
            raise InputError(f"{folder / RECORD} is damaged. Move the folder {folder} away.") from None
