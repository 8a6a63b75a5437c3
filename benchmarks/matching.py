"""`match` beside sentence-transformers on Quora and Abt-Buy, and its time from 100,000 to 1,000,000 texts."""

import json
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import pandas as pd
from harness import MINILM, arguments, embedpipe, print_machine, print_table, write_column
from public_sets import SETS

# In a process of its own, so that both contestants pay for their imports and their model.
PEER = f"""
import json, sys
import pandas as pd
from sentence_transformers import SentenceTransformer, util
model = SentenceTransformer("{MINILM}")
texts = [list(pd.read_csv(file, keep_default_na=False).text) for file in sys.argv[2:]]
if sys.argv[1] == "paraphrase_mining":
    pairs = [(a, b, 10) for _, a, b in util.paraphrase_mining(model, texts[0], top_k=10)]
    pairs += [(b, a, rank) for a, b, rank in pairs]
else:
    vectors = [model.encode(each, convert_to_tensor=True) for each in texts]
    found = util.semantic_search(vectors[0], vectors[-1], top_k=10 + (len(texts) == 1))
    found = [[hit["corpus_id"] for hit in hits] for hits in found]
    others = [[b for b in some if texts[1:] or b != a] for a, some in enumerate(found)]
    pairs = [(a, b, rank) for a, some in enumerate(others) for rank, b in enumerate(some[:10], 1)]
json.dump(pairs, sys.stdout)
"""


def contest(catalogues: list[list[str]], peers: list[str], work: Path) -> dict[str, tuple[dict, float]]:
    """Each contestant's rank for each pair of texts that it found, and its seconds."""
    files = [write_column(work / f"{side}.csv", texts) for side, texts in enumerate(catalogues)]
    ours = embedpipe("match", *files, "--text", "text", "--no-cache", "--out", work / "found.parquet")
    found = pd.read_parquet(work / "found.parquet")
    results = {
        "embedpipe": (zip(found.left_id - 1, found.right_id - 1, found["rank"], strict=True), ours["wall"])
    }
    for peer in peers:
        started = time.perf_counter()
        pairs = json.loads(subprocess.check_output([sys.executable, "-c", PEER, peer, *files]))
        results[peer] = pairs, time.perf_counter() - started
    return {
        name: ({(catalogues[0][a], catalogues[-1][b]): rank for a, b, rank in pairs}, seconds)
        for name, (pairs, seconds) in results.items()
    }


def labelled(name: str, data: Path, work: Path) -> tuple[pd.DataFrame, list[tuple[str, str]]]:
    """The valid rows, and their matches."""
    SETS[name].write(data, work)
    rows = pd.read_csv(work / "valid.csv", keep_default_na=False)
    return rows, [(a, b) for a, b, label in rows.itertuples(index=False) if label == 1 and a != b]


def quora(data: Path, work: Path) -> None:
    rows, matches = labelled("Quora", data, work)
    questions = list(dict.fromkeys([*rows.a, *rows.b]))
    results, table = contest([questions], ["semantic_search", "paraphrase_mining"], work), []
    for name, (ranks, seconds) in results.items():
        found = np.array([[(a, b) in ranks, (b, a) in ranks] for a, b in matches])
        one_way = "" if name == "paraphrase_mining" else f"{found.mean():.1%}"  # its pairs have no direction
        times = f"{seconds:.0f}", f"{seconds / results['embedpipe'][1]:.2f}"
        table.append([name, f"{found.any(axis=1).mean():.1%}", one_way, *times])
    print_table(
        [f"{len(questions):,} questions", "In either's top 10", "In one's own", "Seconds", "Over ours"], table
    )


def abt_buy(data: Path, work: Path) -> None:
    rows, matches = labelled("Abt-Buy", data, work)
    catalogues = [list(dict.fromkeys(side)) for side in (rows.a, rows.b)]
    table = [
        [
            name,
            *(f"{np.mean([ranks.get(pair, 11) <= k for pair in matches]):.1%}" for k in (1, 10)),
            f"{seconds:.0f}",
        ]
        for name, (ranks, seconds) in contest(catalogues, ["semantic_search"], work).items()
    ]
    print_table(
        ["{:,} and {:,} records".format(*map(len, catalogues)), "Recall at 1", "At 10", "Seconds"], table
    )


def spliced_texts(data: Path, work: Path, count: int) -> list[str]:
    """No public set here is that large, so each text is the start of one real text and the end of another."""
    real = []
    for name in "Quora", "GoEmotions", "Banking77", "STS":
        SETS[name].write(data, work)
        real += pd.read_csv(work / "train.csv", keep_default_na=False).drop(columns="label").stack().tolist()
    words, texts, random = [text.split()[:16] for text in dict.fromkeys(real)], {}, np.random.default_rng(0)
    while len(texts) < count:
        first, second = (words[each] for each in random.integers(len(words), size=2))
        texts[" ".join(first[: len(first) // 2] + second[len(second) // 2 :])] = None
    return list(texts)


def growth(data: Path, work: Path) -> None:
    texts = spliced_texts(data, work, 1_000_000)
    table, first = [], None
    for count in 100_000, 1_000_000:
        options = write_column(work / "texts.csv", texts[:count]), "--text", "text", "--artifacts", work
        embedpipe("encode", *options, "--out", work / "vectors.parquet")  # only the search is timed
        done = embedpipe("match", *options, "--out", work / "found.parquet")
        first = first or done["seconds"]
        times = f"{done['seconds']:.0f}", f"{done['seconds'] / first:.1f}"
        table.append([f"{count:,}", *times, f"{done['recall']:.3f}", f"{done['megabytes']:,.0f}"])
        print_table(["Texts", "Seconds", "Over the first", "Recall at 10", "Peak MB"], table)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (quora, abt_buy, growth)}
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    given = parser.parse_args()
    for name in given.parts:
        parts[name](given.data, given.work / name)
    print_machine()
