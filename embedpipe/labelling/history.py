"""A hidden file beside the labels, with what a spreadsheet may lose: the rounds, and the page's answers.

It holds hashes and labels, and no text. Everything works without it.
"""

from collections.abc import Mapping
from pathlib import Path
from typing import Self

from pydantic import BaseModel, ValidationError

from embedpipe.errors import InputError
from embedpipe.files import atomic_file

FORMAT = 1


class History(BaseModel):
    format: int = FORMAT
    rounds: list[list[int]] = []  # the keys of the texts that each round added
    answers: dict[int, str] = {}  # the labels that were given on the page, by key, the latest last

    @staticmethod
    def path_for(labels: Path) -> Path:
        return labels.with_name(f".{labels.name[:200]}.history")

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            history = cls.model_validate_json(path.read_bytes())
        except FileNotFoundError:
            return cls()
        except ValidationError:
            raise InputError(f"{path} is damaged. Delete it. The labels themselves are not in it.") from None
        if history.format > FORMAT:
            raise InputError(f"{path} is from a newer embedpipe. Upgrade embedpipe.")
        return history

    def save(self, path: Path, umask: int) -> None:
        with atomic_file(path, umask=umask) as draft:
            draft.write_text(self.model_dump_json(), encoding="utf-8")

    def offered(self, present: Mapping[int, str]) -> list[int]:
        """The texts that people have had before them, in order. `present` has the file's labels by key.

        A round of which the file has no row was saved over by an older copy, and nobody has seen it.
        """
        return [key for keys in self.rounds if any(key in present for key in keys) for key in keys]

    def overwritten_answers(self, present: Mapping[int, str]) -> dict[int, str]:
        """The answers that an older copy of the file has wiped out.

        Such a copy lacks all the answers after some point. Any other was removed on purpose.
        """
        lost = {}
        for key, label in reversed(self.answers.items()):
            if present.get(key) == label:
                break
            if not present.get(key):
                lost[key] = label
        return dict(reversed(lost.items()))
