"""One text at a time: a loaded default model, beside sentence-transformers under a linear head."""

import time
from pathlib import Path

import harness
import numpy as np
import pandas as pd
from public_sets import SETS
from sentence_transformers import SentenceTransformer
from sklearn.linear_model import LogisticRegression

import embedpipe


def main(data: Path, work: Path) -> None:
    (public := SETS["Banking77"]).write(data, work)
    harness.embedpipe(
        "train", *public.options(work), "--out", work / "model", "--artifacts", work / "artifacts"
    )
    train, valid = (pd.read_csv(work / f"{part}.csv") for part in ("train", "valid"))
    model = embedpipe.load(work / "model", artifacts=work / "empty")  # no text is cached there
    encoder, few = SentenceTransformer(harness.MINILM), train.groupby("label").head(5)
    head = LogisticRegression().fit(
        encoder.encode(list(few.a)), few.label
    )  # its rows do not change its speed
    contestants = {
        "embedpipe": lambda text: model.predict([text]),
        "sentence-transformers and a linear head": lambda text: head.predict_proba(encoder.encode([text])),
    }
    times = {name: [] for name in contestants}
    for block in np.array_split(valid.a.sample(600, random_state=0).to_numpy(), 6):
        for name, answer in contestants.items():
            for text in block:
                started = time.perf_counter()
                answer(text)
                times[name].append(1000 * (time.perf_counter() - started))
    ours = np.median(times["embedpipe"])
    rows = [
        [name, *(f"{ms:.1f}" for ms in np.percentile(each, [50, 99])), f"{np.median(each) / ours:.2f}"]
        for name, each in times.items()
    ]
    harness.print_machine()
    harness.print_table(["Milliseconds", "Median", "99th percentile", "Over embedpipe"], rows)


if __name__ == "__main__":
    parser = harness.arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    main(**vars(parser.parse_args()))
