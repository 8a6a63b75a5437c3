"""The settings of the training loop, which fine-tunes encoders, adapts them and trains MLP heads."""

from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from embedpipe.config.section import (
    USUAL_PAIR_FEATURES,
    Count,
    DropsUnset,
    Dynamic,
    Init,
    Names,
    NoneMeans,
    PairFeatures,
    Positive,
    Section,
    Share,
    Switchable,
    Width,
)
from embedpipe.config.task import Reading


class Loop(Section):
    """The settings that every use of the training loop has."""

    epochs: Count = 3
    """The number of epochs. The weights of the epoch with the best held-out score are kept."""
    batch_size: Count = 32
    """The number of rows in a batch. A batch of long texts is processed in parts, to limit memory."""
    accumulation: Count = 1
    """The number of batches whose gradients are accumulated for one update."""
    learning_rate: Positive | Literal["auto"] = "auto"
    """The peak learning rate of AdamW. `auto` is 3e-5 * (768 / width)^1.5, which is 8.5e-5 for MiniLM."""
    warmup: Share = 0.1
    """The fraction of the steps over which the learning rate rises to its peak."""
    rate_decay: Annotated[Literal["linear", "none"], NoneMeans("none")] = "linear"
    """After the warm-up, `linear` lowers the learning rate to zero, and `none` keeps it constant."""
    weight_decay: Annotated[float, Field(ge=0)] = 0.01
    """The weight decay of AdamW. It is not applied to biases and normalisation layers."""
    clip_norm: Annotated[Positive | Literal["none"], NoneMeans("none")] = 1.0
    """The maximum norm of the gradient, or `none` for no clipping."""


class EncoderLoop(Loop):
    """The settings of a loop that trains an encoder."""

    precision: Literal["auto", "fp32", "bf16", "fp16"] = "auto"
    """The precision of training: `fp32`, `bf16`, or `fp16` with loss scaling. `auto` suits the device."""


class Adapt(Reading, EncoderLoop):
    """Continues the encoder's pretraining on unlabelled text. It is off unless the encoder has this table."""

    tasks: Names = []
    """The tasks whose texts to train on. If this and `file` are empty, all tasks that use the encoder."""
    file: str = ""
    """A file of unlabelled text to train on, relative to `data_dir`."""
    text: Names = []
    """The text column of `file`."""
    mask_share: Annotated[float, Field(gt=0, lt=1)] = 0.15
    """The fraction of the tokens to predict. Of these, 80% are masked, 10% replaced and 10% unchanged."""
    next_sentence: bool = False
    """Whether to train on next-sentence prediction too, using the texts that have several sentences."""
    new_words: Annotated[int, Field(ge=0, le=100_000)] = 0
    """The maximum number of words to add to the vocabulary before training."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if bool(self.file) != bool(self.text):
            raise ValueError("give both file and text (its column), or neither")
        return self


class Finetune(EncoderLoop):
    """Fine-tunes the encoder on the labels. It is off unless the encoder has this table.

    An empty table means the same as `train --finetune`.
    """

    tasks: Names = []
    """The tasks whose labels to train on. If empty, all that use the encoder, except those in `first`."""
    sampling: Literal["proportional", "equal", "annealed"] = "proportional"
    """How often each task is sampled: `proportional` to its rows, `equal`, or `annealed` from proportional
    to equal."""
    dynamic: Dynamic = "none"
    """A schedule that favours the task that improves least: `batch_size` enlarges its batches, and `rows`
    gives it more of its rows."""
    loss_weights: Annotated[dict[str, Positive], DropsUnset] = {}
    """A weight for each task's loss, such as `{ similarity = 25 }`. It also scales `clip_norm`."""
    hidden: Width | Literal["none"] = "none"
    """The number of hidden units in the `finetuned` head, or `none` for a linear head."""
    dropout: Share = 0.3
    """The dropout rate after that head's hidden layer."""
    init: Init = "zero"
    """How that head is initialised: `uniform` (torch's default), `xavier`, `kaiming`, or `zero` to start
    the last layer at zero."""
    pair: PairFeatures = USUAL_PAIR_FEATURES
    """The features that the head reads of a pair, from `concat`, `absdiff`, `product`, `sum` and `cosine`."""
    pair_loss: Literal["head", "cosine_ranking"] = "head"
    """The loss for pairs: `head` is the head's own loss, and `cosine_ranking` (CoSENT) trains the encoder
    to rank pairs by their cosine."""
    contrastive: bool | Literal["auto"] = "auto"
    """Whether to add a supervised contrastive loss when classifying single texts. `auto` adds it if there
    is one task, with at most 64 rows per class on average."""
    first: Annotated["Finetune | None", Switchable] = None
    """A table of these same keys, for a round of fine-tuning that runs before this one."""

    @property
    def sequence(self) -> "list[Finetune]":
        """The rounds of fine-tuning, in the order in which they run."""
        if self.first is None:
            return [self]
        return [*self.first.sequence, self]


class Tracking(Section):
    """The experiment trackers that receive the training log as it is written."""

    mlflow: str = ""
    """The name of an MLflow experiment to log to."""
    wandb: str = ""
    """The name of a Weights & Biases project to log to."""
