"""The labelled public sets, written out as the plain train and valid files that every contestant reads."""

import csv
import json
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
    metric: str = ""  # "f1" or "macro_f1", where the set is known by that and not by its kind's usual metric

    def frames(self, data: Path) -> list[pd.DataFrame]:
        """The train and the valid rows."""
        if self.parts:
            return [self._read(data / self.files.format(part)) for part in self.parts]
        rows = self._read(data / self.files)
        is_valid = rows.a.map(lambda text: zlib.crc32(text.encode()) % 5 == 0)
        return [rows[~is_valid], rows[is_valid]]

    def write(self, data: Path, folder: Path, rows_a_class: int | None = None, seed: int = 0) -> None:
        frames = self.frames(data)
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
        metric = ["--metric", self.metric] if self.metric else []
        return [*files, *texts, "--label", "label", "--kind", self.kind, *metric]


def _from_lines(texts: Path, labels: Path) -> pd.DataFrame:
    columns = {"a": texts, "label": labels}
    return pd.DataFrame(
        {
            name: path.read_text(encoding="utf-8").removesuffix("\n").split("\n")
            for name, path in columns.items()
        }
    )


def many_texts(rows: pd.DataFrame, count: int) -> pd.DataFrame:
    """Distinct texts with the same labels, made by adding the openings and closings of a chat message."""
    openings = "", "hi, ", "hello ", "hey, ", "ok ", "so ", "well, ", "hi there, ", "good morning, "
    closings = "", " thanks", " thank you", " please", " cheers", " thx", " many thanks", " bye"
    variants = [rows.assign(a=opening + rows.a + closing) for opening in openings for closing in closings]
    return pd.concat(variants).drop_duplicates("a").sample(count, random_state=0)


class Tweets(PublicSet):
    """A folder with a file of texts and a file of labels for each part."""

    def frames(self, data: Path) -> list[pd.DataFrame]:
        folder = data / self.files
        return [
            _from_lines(folder / f"{part}_text.txt", folder / f"{part}_labels.txt") for part in self.parts
        ]


class TenShot(PublicSet):
    """The published sample of Banking77's training rows, and its whole test set."""

    def frames(self, data: Path) -> list[pd.DataFrame]:
        folder = data / "banking77/train_10"
        return [_from_lines(folder / "seq.in", folder / "label"), self._read(data / self.files)]


class Clinc(PublicSet):
    """One JSON file, with a list of texts and intents for each part."""

    def frames(self, data: Path) -> list[pd.DataFrame]:
        parts = json.loads((data / self.files).read_text(encoding="utf-8"))
        return [pd.DataFrame(parts[part], columns=["a", "label"]) for part in self.parts]


class Authors(PublicSet):
    """The authors who have two titles or more. The last title of each is held out."""

    def frames(self, data: Path) -> list[pd.DataFrame]:
        books = pd.read_excel(data / self.files, dtype=str, engine="calamine").drop_duplicates("Title")
        rows = pd.DataFrame({"a": books.Title, "label": books.Author})
        rows = rows[rows.label.duplicated(keep=False)]
        is_valid = ~rows.label.duplicated(keep="last")
        return [rows[~is_valid], rows[is_valid]]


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
    "Abt-Buy": PublicSet("abt_buy/{}.txt", _TEST, [0, 1], 2, reading=_PLAIN_TABS | _NO_HEADER, metric="f1"),
    "CFIMDB": PublicSet("cs224n/ids-cfimdb-{}.csv", _DEV, ["sentence"], "sentiment", reading=_TABS),
    "BBC": PublicSet("bbc_news/BBC News Train.csv", [], ["Text"], "Category"),
    "SMS": PublicSet("sms_spam/spam.csv", [], ["v2"], "v1", reading={"encoding": "latin-1"}),
    "PhraseBank": PublicSet(
        "financial_phrasebank/all-data.csv", [], [1], 0, reading={"encoding": "latin-1"} | _NO_HEADER
    ),
    "GoEmotions": PublicSet("goemotions/{}.tsv", _DEV, [0], 1, "multilabel", _TABS | _NO_HEADER),
}
CLINC150 = Clinc("clinc150/data_full.json", _TEST, ["a"], "label")
# These are compared with published figures.
MORE_SETS = {
    "Emotion": Tweets("tweet_emotion", _TEST, ["a"], "label", metric="macro_f1"),
    "German": Tweets("tweet_sentiment/german", _TEST, ["a"], "label", metric="macro_f1"),
    "French": Tweets("tweet_sentiment/french", _TEST, ["a"], "label", metric="macro_f1"),
    "Banking77-10": TenShot("banking77/test.csv", [], ["text"], "category"),
    "Amazon-Google": PublicSet(
        "amazon_google/{}.txt", _TEST, [0, 1], 2, reading=_PLAIN_TABS | _NO_HEADER, metric="f1"
    ),
    "Authors": Authors("book_prices/Data_Train.xlsx", [], ["Title"], "Author"),
}
