"""fastText and model2vec for student.py, in their own environment.

`student_peers.py NAME train FOLDER` learns from the folder's train.csv.
`student_peers.py NAME score FOLDER IN OUT` writes the rows of a CSV file with their predictions.
"""

import csv
import random
import re
import sys
from pathlib import Path

MINILM = "sentence-transformers/all-MiniLM-L6-v2"


def read(path: str | Path) -> list[list[str]]:
    with Path(path).open(newline="", encoding="utf-8") as file:
        return list(csv.reader(file))[1:]


def words(text: str) -> str:
    """fastText splits only at spaces, and its tutorial prepares texts like this."""
    return " ".join(re.findall(r"\w+|[^\w\s]", text.lower()))


def train_fasttext(folder: Path) -> None:
    """The best of several settings on a tenth of the training rows, trained again on all of them."""
    import fasttext

    lines = [f"__label__{label} {words(text)}\n" for text, label in read(folder / "train.csv")]
    random.Random(0).shuffle(lines)
    for name, part in {
        "all": lines,
        "fit": lines[len(lines) // 10 :],
        "tune": lines[: len(lines) // 10],
    }.items():
        (folder / f"{name}.txt").write_text("".join(part), encoding="utf-8")

    def fit(name: str, settings: dict) -> object:
        # Each of its threads initialises only a tenth of the weights, so with few it can meet NaN.
        return fasttext.train_supervised(
            str(folder / f"{name}.txt"), bucket=200_000, thread=12, verbose=0, **settings
        )

    candidates = [
        {"epoch": 50, "lr": 0.5, "wordNgrams": ngrams, **characters}
        for ngrams in (1, 2)
        for characters in ({}, {"minn": 3, "maxn": 5})
    ]
    best = max(candidates, key=lambda settings: fit("fit", settings).test(str(folder / "tune.txt"))[1])
    fit("all", best).save_model(str(folder / "fasttext.bin"))


def score_fasttext(folder: Path, texts: list[str]) -> list[tuple[str, float]]:
    import fasttext

    labels, probabilities = fasttext.load_model(str(folder / "fasttext.bin")).predict(list(map(words, texts)))
    return [
        (label[0].removeprefix("__label__"), p[0]) for label, p in zip(labels, probabilities, strict=True)
    ]


def train_model2vec(folder: Path) -> None:
    from model2vec.distill import distill
    from model2vec.train import StaticModelForClassification

    texts, labels = map(list, zip(*read(folder / "train.csv"), strict=True))
    classifier = StaticModelForClassification.from_static_model(model=distill(MINILM))
    classifier.fit(texts, labels).to_pipeline().save_pretrained(str(folder / "model2vec"))


def score_model2vec(folder: Path, texts: list[str]) -> list[tuple[str, float]]:
    from model2vec.inference import StaticModelPipeline

    pipeline = StaticModelPipeline.from_pretrained(str(folder / "model2vec"))
    probabilities = pipeline.predict_proba(texts)
    labels = pipeline.classes_[probabilities.argmax(axis=1)]
    return list(zip(labels.tolist(), probabilities.max(axis=1).tolist(), strict=True))


PEERS = {"fastText": (train_fasttext, score_fasttext), "model2vec": (train_model2vec, score_model2vec)}

if __name__ == "__main__":
    peer, action, folder, *files = sys.argv[1:]
    train, score = PEERS[peer]
    if action == "train":
        train(Path(folder))
    else:
        rows = read(files[0])
        answers = score(Path(folder), [row[0] for row in rows])
        with Path(files[1]).open("w", newline="", encoding="utf-8") as out:
            writer = csv.writer(out)
            writer.writerow(["a", "label", "prediction", "confidence"])
            writer.writerows([*row, *answer] for row, answer in zip(rows, answers, strict=True))
