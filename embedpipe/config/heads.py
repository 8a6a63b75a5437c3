"""The settings of the heads, of the features that they read, and of stacking.

The defaults were chosen on out-of-fold scores over public training files.
"""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from embedpipe.config.section import (
    Count,
    CountOrAll,
    CountOrNone,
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

# The heads of a task that selects none. It gets "finetuned" only if one of its encoders learnt it.
# A new head is opt-in: adding it here would change the model of every pipeline that selects no heads.
DEFAULT_HEADS = ("boosting", "forest", "linear", "mlp", "finetuned")

TextBlock = Literal["vector", "middle", "lexical"]


class Features(Section):
    """The features that the heads read."""

    text: Annotated[list[TextBlock], BeforeValidator(as_list)] = ["vector", "middle", "lexical"]
    """The features of a single text: `vector` is the encoder's output, `middle` is the mean of its tokens'
    states two thirds of the way up, and `lexical` is the TF-IDF of word and character n-grams. A
    cross-encoder reads a pair as one text, so it follows `middle` too."""
    pair: Annotated[
        Annotated[list[PairBlock], Field(min_length=1)] | Literal["auto"],
        BeforeValidator(as_list_unless_auto),
    ] = "auto"
    """The features of a pair, from `concat`, `absdiff`, `product`, `sum`, `cosine`, `distances` and
    `lexical`. `auto` uses all of them, but drops `concat` if the order of the two texts has no effect."""
    encoders: Names = []
    """The encoders whose vectors are concatenated for the heads. If empty, all of the task's encoders."""

    @model_validator(mode="after")
    def _require_vector(self) -> Self:
        if "vector" not in self.text:
            raise ValueError('text must include "vector". The other features only add to it')
        return self


class Stacking(Section):
    """Stacking weights the heads by their out-of-fold predictions.

    It is on by default. With `stacking = "none"` at the top of the file, the heads are averaged, and are
    tuned on the tuning set.
    """

    folds: Annotated[int, Field(ge=2, le=20)] | Literal["auto"] = "auto"
    """The number of cross-validation folds. `auto` is 3, or 5 with fewer than 2,000 rows."""
    trees_read: Literal["predictions", "vectors"] = "predictions"
    """The input of the tree heads: `predictions` (those of the linear and MLP heads, plus low-dimensional
    features such as the cosine and extra columns) or `vectors`."""


class Forest(Section):
    """A random forest, fitted by scikit-learn."""

    trees: Count = 100
    """The number of trees."""
    max_depth: CountOrNone = "none"
    """The maximum depth of a tree, or `none` for no limit."""
    max_features: MaxFeatures = "sqrt"
    """The number of features tried at each split: `sqrt`, `log2`, `all`, a count or a fraction."""
    min_leaf: Count | Literal["auto"] = 5
    """The minimum number of rows in a leaf. `auto` is 1 for classification and 5 for regression."""
    max_rows: CountOrAll = 5000
    """The maximum number of rows sampled for each tree, or `all`."""
    max_classes: CountOrAll = 20
    """With more classes than this, the head is skipped if the task has a cheaper one. `all` is no limit."""


class Boosting(Section):
    """Gradient-boosted trees, fitted by LightGBM."""

    trees: Count = 500
    """The maximum number of boosting rounds. Early stopping on held-out rows picks the actual number."""
    max_depth: CountOrNone = "none"
    """The maximum depth of a tree, or `none` for no limit."""
    max_features: MaxFeatures = 0.25
    """The number of features tried at each split: `sqrt`, `log2`, `all`, a count or a fraction."""
    min_leaf: Count | Literal["auto"] = "auto"
    """The minimum number of rows in a leaf. `auto` is 20, or fewer for a small training set."""
    leaves: Annotated[int, Field(ge=2, le=4096)] = 8
    """The maximum number of leaves in a tree."""
    learning_rate: Positive = 0.05
    """The factor by which each tree's contribution is shrunk."""
    subsample: Annotated[float, Field(gt=0, le=1)] = 0.7
    """The fraction of the rows sampled for each tree."""
    max_classes: CountOrAll = 20
    """With more classes than this, the head is skipped if the task has a cheaper one. `all` is no limit."""


class Linear(Section):
    """Logistic regression for classes, or ridge regression for numbers."""

    penalty: Positive | Literal["auto"] = "auto"
    """The strength of the L2 penalty. `auto` picks it on held-out rows. With more than 100 classes, `auto` is
    no penalty, because the fit stops early instead."""


class Mlp(Loop):
    """A neural network with one hidden layer, trained on cached vectors."""

    epochs: Count = 8
    """The number of epochs. Each task's head keeps the weights of its own best epoch."""
    batch_size: Count = 128
    """The number of rows in a batch."""
    learning_rate: Positive = 2e-3
    """The peak learning rate of AdamW."""
    dynamic: Dynamic = "none"
    """A schedule that favours the task that improves least: `batch_size`, `rows` or `none`."""
    hidden: Width = 192
    """The number of hidden units."""
    dropout: Share = 0.3
    """The dropout rate after the hidden layer."""
    init: Init = "uniform"
    """How the weights are initialised: `uniform` (torch's default), `xavier`, `kaiming`, or `zero` to start
    the last layer at zero."""
    standardize: bool = True
    """Whether to centre and scale the features."""


class Finetuned(Section):
    """The head that was trained together with the encoder.

    It has no keys of its own. Set it up in `[encoders.NAME.finetune]`.
    """


class Prototypes(Section):
    """The head that starts from the names of the classes, and self-trains on the texts with no label.

    It has no keys. It is left out if there are more than 6 labelled rows for each class.
    """


class Heads(Section):
    """Each table here adjusts one head. To select heads, use a task's `heads` key."""

    # The slowest head comes first, so that it starts first.
    boosting: Boosting = Field(default_factory=Boosting)
    forest: Forest = Field(default_factory=Forest)
    linear: Linear = Field(default_factory=Linear)
    mlp: Mlp = Field(default_factory=Mlp)
    prototypes: Prototypes = Field(default_factory=Prototypes)
    finetuned: Finetuned = Field(default_factory=Finetuned)
