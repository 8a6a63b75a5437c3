"""The keys of the heads, and of what they read."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from embedpipe.config.section import (
    USUAL_PAIR_FEATURES,
    Count,
    Dynamic,
    Init,
    MaxFeatures,
    Names,
    PairBlock,
    Positive,
    Section,
    Share,
    Width,
    as_list,
    as_list_unless_auto,
)
from embedpipe.config.training import Loop


class Features(Section):
    """What the heads read."""

    text: Annotated[list[Literal["vector", "lexical"]], BeforeValidator(as_list)] = ["vector"]
    """vector, and lexical for word and character TF-IDF"""
    pair: Annotated[
        Annotated[list[PairBlock], Field(min_length=1)] | Literal["auto"],
        BeforeValidator(as_list_unless_auto),
    ] = [*USUAL_PAIR_FEATURES]
    """auto, or from concat, absdiff, product, sum, cosine, distances, lexical"""
    encoders: Names = []
    """whose vectors the fitted heads read, side by side; none means all"""

    @model_validator(mode="after")
    def _has_vector(self) -> Self:
        if "vector" not in self.text:
            raise ValueError('text needs "vector", as only a linear head reads the lexical blocks of a text')
        return self


class Stacking(Section):
    """Heads are weighed on folds. Without this table they are averaged, and tuned on the tuning rows."""

    folds: Annotated[int, Field(ge=2, le=20)] | Literal["auto"] = "auto"
    """auto is 3, or 5 under 2,000 rows"""
    trees_read: Literal["predictions", "vectors"] = "predictions"
    """predictions (of the linear and mlp heads, with the narrow blocks) or vectors"""


class Forest(Section):
    """scikit-learn's random forest."""

    trees: Count = 200
    """in the forest"""
    max_depth: Count | Literal["none"] = "none"
    """of a tree, or none"""
    max_features: MaxFeatures = "sqrt"
    """tried at each split: sqrt, log2, all, a count or a fraction"""
    min_leaf: Count | Literal["auto"] = "auto"
    """rows in a leaf; auto is 1, or 5 to regress"""
    max_rows: Count | Literal["all"] = "all"
    """that a tree draws"""
    max_classes: Count | Literal["all"] = "all"
    """above this the head is left out, if a cheaper one remains"""


class Boosting(Section):
    """LightGBM's gradient boosting."""

    trees: Count = 500
    """at most; held-out rows decide when to stop"""
    max_depth: Count | Literal["none"] = "none"
    """of a tree, or none"""
    max_features: MaxFeatures = 0.25
    """tried at each split: sqrt, log2, all, a count or a fraction"""
    min_leaf: Count | Literal["auto"] = "auto"
    """rows in a leaf; auto is up to 20, and fewer in a small file"""
    leaves: Annotated[int, Field(ge=2, le=4096)] = 15
    """in a tree"""
    learning_rate: Positive = 0.08
    """the share of each tree that is added"""
    subsample: Annotated[float, Field(gt=0, le=1)] = 0.7
    """the share of rows that a tree sees"""
    max_classes: Count | Literal["all"] = 20
    """above this the head is left out, if a cheaper one remains"""


class Linear(Section):
    """Logistic or ridge regression."""

    penalty: Positive | Literal["auto"] = "auto"
    """L2 strength; auto picks it on held-out rows"""


class Mlp(Loop):
    """A network of one hidden layer, trained on cached vectors."""

    epochs: Count = 10
    """each task's head keeps its own best one"""
    batch_size: Count = 64
    """rows in a batch"""
    learning_rate: Positive = 1e-3
    """AdamW's"""
    dynamic: Dynamic = "none"
    """as in fine-tuning"""
    hidden: Width = 384
    """units"""
    dropout: Share = 0.3
    """after those units"""
    init: Init = "uniform"
    """as in fine-tuning"""
    standardize: bool = True
    """false gives it the features unscaled"""


class Finetuned(Section):
    """The head that was trained with the encoder. Its keys are those of fine-tuning."""


class Heads(Section):
    # The slowest comes first, so that it starts first.
    boosting: Boosting | None = None
    forest: Forest | None = None
    linear: Linear | None = None
    mlp: Mlp | None = None
    finetuned: Finetuned | None = None
