"""The keys of training."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from embedpipe.config.section import (
    USUAL_PAIR_FEATURES,
    Count,
    Dynamic,
    Init,
    Names,
    PairFeatures,
    Positive,
    Section,
    Share,
    Switchable,
    Width,
)
from embedpipe.config.task import Reading


class Loop(Section):
    """The keys of the one training loop."""

    epochs: Count = 3
    """the one with the best mean score on the tuning rows is kept"""
    batch_size: Count = 32
    """rows of similar length; long texts go through in parts, which bounds memory"""
    accumulation: Count = 1
    """batches to an update"""
    learning_rate: Positive | Literal["auto"] = "auto"
    """auto is 3e-5 * (768 / width)^1.5, so 8.5e-5 for MiniLM"""
    warmup: Share = 0.1
    """the share of steps over which the rate rises"""
    rate_decay: Literal["linear", "none"] = "linear"
    """linear lets the rate then fall to zero; with none it stays"""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """AdamW's; biases and norms have none"""
    clip_norm: Positive | Literal["none"] = 1.0
    """of the gradient, or none"""


class EncoderLoop(Loop):
    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """auto, fp32, bf16, or fp16 with loss scaling"""


class Adapt(Reading, EncoderLoop):
    """More pretraining, on unlabelled text."""

    tasks: Names = []
    """whose texts it learns; with none and no file, all that read the encoder"""
    file: str = ""
    """of unlabelled text, under data_dir"""
    text: Names = []
    """that file's column"""
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """of tokens to predict: 80% are masked, 10% replaced and 10% left"""
    next_sentence: bool = False
    """also learn whether one sentence follows another, from texts that have several"""
    new_words: Annotated[int, Field(ge=0, le=100_000)] = 0
    """first add up to this many words to the vocabulary"""

    @model_validator(mode="after")
    def _consistent(self) -> Self:
        if bool(self.file) != bool(self.text):
            raise ValueError("give both file and text (its column), or neither")
        return self


class Finetune(EncoderLoop):
    """Training the encoder on the labels."""

    tasks: Names = []
    """whose labels it learns; none means all that read the encoder, but for those of first"""
    sampling: Literal["proportional", "equal", "annealed"] = "proportional"
    """of tasks: proportional to their rows, equal, or annealed from the one to the other"""
    dynamic: Dynamic = "none"
    """batch_size or rows gives more to the task that does worst"""
    loss_weights: dict[str, Positive] = {}
    """by task, such as { similarity = 25 }; it scales the clipping limit too"""
    hidden: Width | Literal["none"] = "none"
    """units in the head that trains with it; none means a linear head"""
    dropout: Share = 0.3
    """after those units"""
    init: Init = "zero"
    """zero starts the last layer at zero; or uniform (torch's default), xavier, kaiming"""
    pair: PairFeatures = USUAL_PAIR_FEATURES
    """what that head reads of a pair, from concat, absdiff, product, sum, cosine"""
    pair_loss: Literal["head", "cosine_ranking"] = "head"
    """cosine_ranking has the encoder learn to rank pairs by cosine (CoSENT)"""
    contrastive: bool | Literal["auto"] = False
    """also pull texts of one class together; auto does so for few labels"""
    first: Annotated["Finetune | None", Switchable] = None
    """a table of these same keys, for a round of fine-tuning before this one"""

    @property
    def sequence(self) -> "list[Finetune]":
        """The rounds of fine-tuning, in the order in which they run."""
        return [*(self.first.sequence if self.first else ()), self]


class Tracking(Section):
    """Services that get the training log as it is written."""

    mlflow: str = ""
    """an experiment to log training to"""
    wandb: str = ""
    """a Weights & Biases project to log training to"""
