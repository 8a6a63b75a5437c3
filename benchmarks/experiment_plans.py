"""The runs behind docs/experiments.md. Settings are written as `--set` takes them, separated by spaces."""

from dataclasses import dataclass

from harness import MINILM

PAIR = {"pair": ["sentence1", "sentence2"]}
REVIEW = {"text": "sentence", "label": "sentiment"}
TASKS = {
    "SST": {"train": "ids-sst-train.csv", "valid": "ids-sst-dev.csv", **REVIEW},
    "CFIMDB": {"train": "ids-cfimdb-train.csv", "valid": "ids-cfimdb-dev.csv", **REVIEW},
    "Quora": {"train": "quora-train.tsv", "valid": "quora-dev.csv", "label": "is_duplicate", **PAIR},
    "STS": {"train": "sts-train.csv", "valid": "sts-dev.csv", "label": "similarity", **PAIR},
}


@dataclass(frozen=True)
class Recipe:
    """A file under pipelines/, the published scores to compare it with, and how to fit it on two cores."""

    file: str
    published_scores: str  # one for each task
    reduction: str = ""  # describes `reduced_settings`
    reduced_settings: str = ""


_SMALL = (
    "MiniLM with mean pooling, 2 epochs, 6,000 Quora rows",
    f"encoders.bert.model={MINILM} encoders.bert.pooling=mean encoders.bert.finetune.epochs=2 "
    "tasks.paraphrase.max_rows=6000",
)
_SHORT = ("1 epoch", "encoders.bert.finetune.epochs=1")
RECIPES = {
    "report": [
        Recipe("paper/1-frozen-mlp", ".395 .650 .194"),
        Recipe("paper/2-dynamic-schedule", ".334 .625 .160"),
        Recipe("paper/3-multitask", ".415 .747 .454", *_SMALL),
        Recipe("paper/4-multitask-cosine", ".380 .748 .370", *_SMALL),
        Recipe("paper/5-frozen-forest", ".468 .679 .349", *_SHORT),
        Recipe("paper/6-transfer-forest", ".468 .672 .403", *_SHORT),
    ],
    "best": [Recipe("best", ".524 .882 .876")],
}


@dataclass(frozen=True)
class Question:
    """An ablation. The first of `changes` is the baseline, and each of the others changes one thing."""

    columns: list[str]  # each is a task and a metric
    head: str  # the only head that is fitted
    settings: str  # for every row, after BASE_SETTINGS
    changes: dict[str, str]  # each row's label and settings


# Every question starts from a single head on the encoder's vectors, so that one change shows clearly.
BASE_SETTINGS = (
    "stacking=none encoders.main.windows=1 features.text=vector features.pair=[concat,absdiff,product,cosine]"
)
_ALL = ["SST accuracy", "Quora accuracy", "STS pearson"]
_FOREST = (
    "heads.forest={trees=100,max_depth=10,min_leaf=1,max_rows='all',max_classes='all'} "
    "features.pair=concat tasks.Quora.max_rows=6000"
)
_TUNE = "encoders.main.finetune"
QUESTIONS = {
    "sqrt": Question(
        _ALL,
        "forest",
        _FOREST,
        {
            "`sqrt`, depth 10": "",
            "A third of the features": "heads.forest.max_features=0.33",
            "No depth limit": "heads.forest.max_depth=none",
        },
    ),
    "cosine": Question(
        _ALL[1:],
        "forest",
        _FOREST,
        {
            "`concat`": "",
            "`concat`, `cosine`": "features.pair=[concat,cosine]",
            "`concat`, `absdiff`": "features.pair=[concat,absdiff]",
            "`cosine`": "features.pair=cosine",
        },
    ),
    "pairs": Question(
        _ALL[2:],
        "finetuned",
        f"{_TUNE}={{epochs=1,hidden=384,pair='concat',contrastive=false}}",
        {
            "`concat`": "",
            "`concat`, `cosine`": f"{_TUNE}.pair=[concat,cosine]",
            "`concat`, `absdiff`": f"{_TUNE}.pair=[concat,absdiff]",
            "`cosine`": f"{_TUNE}.pair=cosine",
            "`cosine`, ranking loss": f"{_TUNE}.pair=cosine {_TUNE}.pair_loss=cosine_ranking",
            "Cross-encoder": "encoders.main.cross=true",
        },
    ),
    "sentiment": Question(
        ["SST accuracy", "SST macro_f1"],
        "finetuned",
        f"{_TUNE}={{epochs=2,tasks='SST',contrastive=false}}",
        {
            "Two epochs on SST": "",
            "Another seed": "seed=1",
            "Masked tokens first": "encoders.main.adapt={epochs=1,tasks='SST'}",
            "CFIMDB first": f"{_TUNE}.first={{epochs=1,tasks='CFIMDB',contrastive=false}} "
            "tasks.CFIMDB.heads=linear",
            "Class weights": "tasks.SST.class_weights=balanced",
        },
    ),
    "schedules": Question(
        _ALL,
        "mlp",
        "heads.mlp={hidden=384,epochs=10,batch_size=64,learning_rate=0.001} features.pair=concat",
        {
            "No schedule": "",
            "Another seed": "seed=1",
            "(a) `batch_size`": "heads.mlp.dynamic=batch_size",
            "(b) `rows`": "heads.mlp.dynamic=rows",
        },
    ),
}
