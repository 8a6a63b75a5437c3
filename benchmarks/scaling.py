"""Memory and time per row as a file grows. A tiny random encoder leaves all else in plain view."""

import csv
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from harness import arguments, embedpipe, print_machine, print_table, short_texts, write_column

# In a process of its own: a child's peak memory starts from its parent's.
MAKE_ENCODER = """
import sys
from transformers import AutoTokenizer, BertConfig, BertModel
config = BertConfig(hidden_size=32, intermediate_size=64, num_hidden_layers=1, num_attention_heads=2)
BertModel(config).save_pretrained(sys.argv[1])
AutoTokenizer.from_pretrained("sentence-transformers/all-MiniLM-L6-v2").save_pretrained(sys.argv[1])
"""
FINETUNE = """
[tasks.any]
train = "labelled.csv"
text = "text"
label = "label"

[encoders.tiny]
model = "./encoder"
finetune = { epochs = 1 }
"""


def finetuning_megabytes(texts: Iterator[str], work: Path) -> float:
    with (work / "labelled.csv").open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text", "label"], *([text, len(text) % 3] for text in texts)])
    (work / "pipeline.toml").write_text(FINETUNE)
    return embedpipe("finetune", work / "pipeline.toml", "--artifacts", work)["megabytes"]


def main(data: Path, work: Path) -> None:
    encoder, model, texts = work / "encoder", work / "model", short_texts(data)
    subprocess.run([sys.executable, "-c", MAKE_ENCODER, encoder], check=True)
    task = data / "cs224n/ids-sst-dev.csv", "--text", "sentence", "--label", "sentiment"
    embedpipe("train", *task, "--encoder", encoder, "--out", model, "--artifacts", work)

    def distinct(count: int, characters: int) -> Iterator[str]:
        for number in range(count):
            text = f"{number} {texts[number % len(texts)]} "
            yield text * max(1, characters // len(text))

    def run(command: str, count: int, characters: int) -> dict:
        file, cache = write_column(work / "in.csv", distinct(count, characters)), work / f"{count}"
        options = "--text", "text", "--artifacts", cache
        if command == "score":
            return embedpipe("score", model, file, "--out", work / "out.csv", *options)
        return embedpipe("encode", file, "--encoder", encoder, "--out", work / "out.parquet", *options)

    rows = []
    for command, count, characters in ("score", 100_000, 0), ("encode", 100_000, 0), ("score", 2_000, 12_000):
        small, large = run(command, count, characters), run(command, 10 * count, characters)
        memory, micros = (
            [r["megabytes"] for r in (small, large)],
            [1e6 * r["seconds"] / r["rows"] for r in (small, large)],
        )
        name = f"{command}, {count:,} to {10 * count:,} {'texts of 12 kB' if characters else 'short texts'}"
        rows.append([name, *(f"{a:,.0f} to {b:,.0f} ({b / a:.2f})" for a, b in (memory, micros))])
    print_machine()
    print_table(["", "Peak MB", "Microseconds a row"], rows)
    peaks = {count: finetuning_megabytes(distinct(count, 0), work) for count in (25_000, 50_000, 100_000)}
    print_table(
        ["Rows to fine-tune on", "Peak MB"], [[f"{n:,}", f"{peak:,.0f}"] for n, peak in peaks.items()]
    )


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(__doc__).parse_args().data, Path(folder))
