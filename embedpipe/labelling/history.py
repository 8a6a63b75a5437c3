"""A hidden file beside the labels, with what a spreadsheet may lose: the rounds, and the page's answers.

It holds hashes and labels, and no text. Everything works without it.
"""

from collections import Counter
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

    def keys_seen(self, present: Mapping[int, str]) -> list[int]:
        """The texts that people have had before them, in order. `present` has the file's labels by key.

        A round of which the file has no row may have been saved over, so its texts get one more chance.
        """
        rounds_of_key = Counter(key for keys in self.rounds for key in keys)
        seen: list[int] = []
        for keys in self.rounds:
            seen += keys if _has_any(present, keys) else [key for key in keys if rounds_of_key[key] > 1]
        return seen

    def overwritten_answers(self, present: Mapping[int, str]) -> dict[int, str]:
        """The answers that an older copy of the file has wiped out.

        Such a copy lacks whole rounds, and most answers after some point. The rest was removed on purpose.
        """
        deleted = {key for keys in self.rounds if _has_any(present, keys) for key in keys} - present.keys()
        answers = [(key, label) for key, label in self.answers.items() if key not in deleted]
        start = len(answers)
        balance = best = 0  # of the missing answers over those that are there
        for index, (key, label) in reversed(list(enumerate(answers))):
            if not present.get(key):
                balance += 1
            elif present[key] == label:
                balance -= 1
            if balance > best:
                start, best = index, balance
        return {key: label for key, label in answers[start:] if not present.get(key)}


def _has_any(present: Mapping[int, str], keys: list[int]) -> bool:
    return any(key in present for key in keys)
