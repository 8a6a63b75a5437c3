"""`score` beside `encode`, from file to file, for each kind of head. Each keeps its best of three passes."""

import tempfile
from pathlib import Path

from harness import arguments, embedpipe, print_machine, print_table, short_texts, write_column

TASK = """
[tasks.sentiment]
train = "ids-sst-train.csv"
text = "sentence"
label = "sentiment"
"""


def main(data: Path, work: Path) -> None:
    source = write_column(work / "texts.csv", short_texts(data)[:8000]), "--text", "text"
    commands = {"encode": ["encode", *source, "--out", work / "out.parquet"]}
    for heads in ["linear"], ["forest"], ["boosting"], ["linear", "forest", "boosting"]:
        pipeline, model = work / "pipeline.toml", work / "-".join(heads)
        pipeline.write_text(TASK + "".join(f"[heads.{head}]\n" for head in heads))
        embedpipe(
            "run", pipeline, "--set", f"data_dir={data / 'cs224n'}", "--artifacts", work, "--out", model
        )
        commands[f"score: {', '.join(heads)}"] = ["score", model, *source, "--out", work / "out.csv"]
    passes = [{name: embedpipe(*words, "--no-cache") for name, words in commands.items()} for _ in range(3)]
    speeds = {name: max(run[name]["rows"] / run[name]["seconds"] for run in passes) for name in commands}
    print_machine()
    rows = [[name, f"{speed:,.0f}", f"{speed / speeds['encode']:.0%}"] for name, speed in speeds.items()]
    print_table(["", "Rows/s", "Share of encode"], rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder:
        main(arguments(__doc__).parse_args().data, Path(folder))
