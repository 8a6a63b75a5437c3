"""The labelled public sets, written out as the plain train and valid files that every contestant reads."""

import csv
import zlib
from dataclasses import dataclass, field
from pathlib import Path

import pandas as pd

_TABS = {"sep": "\t"}
_PLAIN_TABS = {"sep": "\t", "quoting": csv.QUOTE_NONE}
_SENTENCES = ["sentence1", "sentence2"]


@dataclass(frozen=True)
class PublicSet:
    files: str  # with a {} for each of `parts`
    parts: list[str]  # train and valid; with none, a fifth of the one file's texts are the valid rows
    texts: list
    label: str | int
    kind: str = "classify"
    reading: dict = field(default_factory=dict)

    def write(self, data: Path, folder: Path, rows_a_class: int | None = None, seed: int = 0) -> None:
        frames = [self._read(data / self.files.format(part)) for part in self.parts or [""]]
        if not self.parts:
            is_valid = frames[0].a.map(lambda text: zlib.crc32(text.encode()) % 5 == 0)
            frames = [frames[0][~is_valid], frames[0][is_valid]]
        if rows_a_class:
            frames[0] = frames[0].groupby("label").sample(rows_a_class, random_state=seed)
        folder.mkdir(parents=True, exist_ok=True)
        for name, frame in zip(("train", "valid"), frames, strict=True):
            frame.to_csv(folder / f"{name}.csv", index=False)

    def _read(self, path: Path) -> pd.DataFrame:
        frame = pd.read_csv(path, dtype=str, keep_default_na=False, **self.reading)[[*self.texts, self.label]]
        frame.columns = [*"ab"[: len(self.texts)], "label"]
        frame = frame.dropna().map(str.strip)
        return frame[(frame != "").all(axis=1)].assign(label=lambda rows: rows.label.str.removesuffix(".0"))

    def options(self, folder: Path) -> list:
        """For `embedpipe train`."""
        texts = ["--pair", "a", "b"] if len(self.texts) == 2 else ["--text", "a"]
        files = [folder / "train.csv", "--valid", folder / "valid.csv"]
        return [*files, *texts, "--label", "label", "--kind", self.kind]


_DEV, _TEST, _NO_HEADER = ["train", "dev"], ["train", "test"], {"header": None}
SETS = {
    "SST": PublicSet("cs224n/ids-sst-{}.csv", _DEV, ["sentence"], "sentiment", reading=_TABS),
    "Banking77": PublicSet("banking77/{}.csv", _TEST, ["text"], "category"),
    "STS": PublicSet("cs224n/sts-{}.csv", _DEV, _SENTENCES, "similarity", "regress", _TABS),
    "MRPC": PublicSet(
        "mrpc/msr-para-{}.tsv", _TEST, ["#1 String", "#2 String"], "Quality", reading=_PLAIN_TABS
    ),
    "Quora": PublicSet(
        "cs224n/quora-{}", ["train.tsv", "dev.csv"], _SENTENCES, "is_duplicate", reading=_TABS
    ),
    "Abt-Buy": PublicSet("abt_buy/{}.txt", _TEST, [0, 1], 2, reading=_PLAIN_TABS | _NO_HEADER),
    "CFIMDB": PublicSet("cs224n/ids-cfimdb-{}.csv", _DEV, ["sentence"], "sentiment", reading=_TABS),
    "BBC": PublicSet("bbc_news/BBC News Train.csv", [], ["Text"], "Category"),
    "SMS": PublicSet("sms_spam/spam.csv", [], ["v2"], "v1", reading={"encoding": "latin-1"}),
    "PhraseBank": PublicSet(
        "financial_phrasebank/all-data.csv", [], [1], 0, reading={"encoding": "latin-1"} | _NO_HEADER
    ),
    "GoEmotions": PublicSet("goemotions/{}.tsv", _DEV, [0], 1, "multilabel", _TABS | _NO_HEADER),
}
