"""WordPiece's speed, whether new words and paraphrases help, and how far off `plan run` is."""

import shutil
from functools import partial
from pathlib import Path

import pandas as pd
from harness import arguments, embedpipe, print_machine, print_table
from public_sets import SETS

_FINETUNE = "encoders.main.finetune.epochs=1"
_FOREST = "stacking.trees_read=vectors", "tasks.label.heads=forest"
PLANS = {
    "SMS": ("SMS", ()),
    "BBC": ("BBC", ()),
    "MRPC": ("MRPC", ()),
    "STS": ("STS", ()),
    "SST": ("SST", ()),
    "SST, a forest on vectors": ("SST", _FOREST),
    "PhraseBank, fine-tuned": ("PhraseBank", (_FINETUNE,)),
    "Banking77": ("Banking77", ()),
}


def settings(*overrides: str) -> list[str]:
    return [word for override in overrides for word in ("--set", override)]


def tokenizers(data: Path, work: Path) -> None:
    SETS["GoEmotions"].write(data, work)
    rows = []
    for algorithm in "wordpiece", "bpe", "byte-bpe":
        options = "--text", "a", "--algorithm", algorithm, "--vocab-size", 8000, "--out", work / algorithm
        trained = embedpipe("tokenizer", "train", work / "train.csv", *options)
        fit = embedpipe(
            "tokenizer", "inspect", work / "valid.csv", "--text", "a", "--encoder", work / algorithm
        )
        rows.append(
            [
                algorithm,
                f"{trained['wall']:.1f}",
                f"{fit['tokens_per_word']:.2f}",
                f"{fit['unknown_share']:.2%}",
            ]
        )
    print_table(["", "Seconds", "Tokens per word", "Unknown"], rows)


def compared(models: dict[str, Path], valid: Path, metric: str) -> list[str]:
    tested = embedpipe("test", *models.values(), "--on", valid, "--metric", metric)
    gains = ("{:+.3f} to {:+.3f}".format(*gain["interval"]) for gain in tested["comparisons"])
    return [*(f"{model['metrics'][metric]:.3f}" for model in tested["models"]), *gains]


def new_words(data: Path, work: Path) -> None:
    public = SETS["PhraseBank"]
    public.write(data, work)
    models = {}
    for count in 0, 500:
        out = work / f"model-{count}"
        models[f"{count} new words"] = out
        overrides = settings(
            "encoders.main.adapt.epochs=1",
            f"encoders.main.adapt.new_words={count}",
            "encoders.main.finetune.epochs=2",
        )
        embedpipe(
            "train",
            *public.options(work),
            "--finetune",
            *overrides,
            "--out",
            out,
            "--artifacts",
            work / "artifacts",
        )
    fits = (
        embedpipe(
            "tokenizer", "inspect", work / "valid.csv", "--text", "a", "--encoder", out / "encoders/main"
        )
        for out in models.values()
    )
    rows = [
        ["Accuracy", *compared(models, work / "valid.csv", "accuracy")],
        ["Tokens per word", *(f"{fit['tokens_per_word']:.2f}" for fit in fits), ""],
    ]
    print_table(["", *models, "Gain, 95%"], rows)


def paraphrases(data: Path, work: Path) -> None:
    """Every fourth class of Banking77 keeps 5 rows, and the others 25."""
    public = SETS["Banking77"]
    public.write(data, work, rows_a_class=25)
    train, valid = (pd.read_csv(work / f"{part}.csv") for part in ("train", "valid"))
    rare = sorted(set(train.label))[::4]
    is_kept = ~train.label.isin(rare) | (train.groupby("label").cumcount() < 5)
    train[is_kept].to_csv(work / "train.csv", index=False)
    valid[valid.label.isin(rare)].to_csv(work / "rare.csv", index=False)
    models = {"Plain": work / "plain", "Augmented": work / "augmented"}
    for out, value in zip(models.values(), ("none", "{below=10}"), strict=True):
        folders = "--out", out, "--artifacts", work / "artifacts"
        embedpipe("train", *public.options(work), *settings(f"tasks.label.augment={value}"), *folders)
    files = {"All classes": "valid.csv", "The rare ones": "rare.csv"}
    rows = [[title, *compared(models, work / file, "accuracy")] for title, file in files.items()]
    print_table(["Accuracy", *models, "Gain, 95%"], rows)


def plans(data: Path, work: Path, titles: list[str]) -> None:
    rows = []
    for title in titles:
        name, overrides = PLANS[title]
        shutil.rmtree(work, ignore_errors=True)
        SETS[name].write(data, work)
        embedpipe("init", *SETS[name].options(work), "--out", work / "pipeline.toml")
        options = work / "pipeline.toml", *settings(*overrides), "--artifacts", work / "artifacts"
        plan = embedpipe("plan", "run", *options)
        real = embedpipe("run", *options)
        seconds = [f"{value:.0f}" for value in (plan["wall"], plan["seconds"], real["wall"])]
        memory = f"{plan['memory'] / 2**20:,.0f} and {real['megabytes']:,.0f}"
        rows.append([title, *seconds, f"{plan['seconds'] / real['wall'] - 1:+.0%}", memory])
    print_table(["", "Probe, s", "Planned, s", "Real, s", "Error", "Peak MB, planned and real"], rows)


def main() -> None:
    parts = {part.__name__: part for part in (tokenizers, new_words, paraphrases, plans)}
    parser = arguments(__doc__)
    parser.add_argument("--work", type=Path, required=True)
    parser.add_argument("--parts", nargs="+", default=list(parts), choices=parts)
    parser.add_argument("--plans", nargs="+", default=list(PLANS), choices=PLANS)
    args = parser.parse_args()
    parts["plans"] = partial(plans, titles=args.plans)
    for name in args.parts:
        parts[name](args.data, args.work / name)
    print_machine()


if __name__ == "__main__":
    main()
