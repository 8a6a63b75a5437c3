"""Loading the weights of a BERT-family model, and giving every architecture's the same names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from embedpipe.encoder.checkpoint import ROBERTA_FAMILY, Checkpoint, damaged_file_error
from embedpipe.errors import InputError


@dataclass(frozen=True)
class _LayerNames:
    """What an architecture calls the parts of a layer. The defaults are BERT's."""

    stack: str = "encoder.layer"
    query: str = "attention.self.query"
    key: str = "attention.self.key"
    value: str = "attention.self.value"
    attention_out: str = "attention.output.dense"
    attention_norm: str = "attention.output.LayerNorm"
    up: str = "intermediate.dense"
    down: str = "output.dense"
    out_norm: str = "output.LayerNorm"


_LAYER_NAMES = {
    "bert": _LayerNames(),
    "roberta": _LayerNames(),
    "xlm-roberta": _LayerNames(),
    "distilbert": _LayerNames(
        stack="transformer.layer",
        query="attention.q_lin",
        key="attention.k_lin",
        value="attention.v_lin",
        attention_out="attention.out_lin",
        attention_norm="sa_layer_norm",
        up="ffn.lin1",
        down="ffn.lin2",
        out_norm="output_layer_norm",
    ),
    "mpnet": _LayerNames(
        query="attention.attn.q",
        key="attention.attn.k",
        value="attention.attn.v",
        attention_out="attention.attn.o",
        attention_norm="attention.LayerNorm",
    ),
}


@dataclass(frozen=True)
class LinearWeights:
    """The weight and bias of a linear layer or a layer norm."""

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class LayerWeights:
    """The weights of one transformer layer."""

    qkv: LinearWeights  # the query, key and value projections, concatenated
    attention_out: LinearWeights
    attention_norm: LinearWeights
    up: LinearWeights  # the first linear layer of the feed-forward block
    down: LinearWeights  # and its second
    out_norm: LinearWeights


@dataclass(frozen=True)
class ModelWeights:
    """Everything that the forward pass needs of a model."""

    word_embeddings: Tensor
    position_embeddings: Tensor  # row 0 belongs to a text's first token
    type_embeddings: Tensor | None
    embedding_norm: LinearWeights
    layers: list[LayerWeights]
    pooler: LinearWeights | None
    relative_position_bias: Tensor | None  # MPNet only: (buckets, heads)
    heads: int
    epsilon: float  # of the layer norms


def is_bert_family(checkpoint: Checkpoint) -> bool:
    """Return whether the padding-free forward pass gives what transformers would for this checkpoint."""
    config = checkpoint.config
    return (
        config["model_type"] in _LAYER_NAMES
        and config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and "auto_map" not in config
        # RoBERTa gives no position to tokens with its pad id. An unusual pad id may occur inside a text.
        and (config["model_type"] not in ROBERTA_FAMILY or checkpoint.first_position == 2)
    )


def read_tensors(checkpoint: Checkpoint, folder: Path) -> dict[str, Tensor]:
    """Return all the tensors in one of the checkpoint's folders, in fp32."""
    tensors: dict[str, Tensor] = {}
    for path in checkpoint.weight_files(folder):
        try:
            if path.suffix == ".bin":
                tensors |= torch.load(path, "cpu", weights_only=True)
            else:
                tensors |= load_file(path)
        except UnpicklingError:
            raise unsafe_pickle_error(path) from None
        except (SafetensorError, RuntimeError, EOFError) as error:
            raise damaged_file_error(path, error) from error
    return {name: tensor.float() for name, tensor in tensors.items()}


def read_transformer(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """Return the transformer's tensors, under the names that a base model gives them."""
    stored = read_tensors(checkpoint, checkpoint.transformer)
    return {_base_model_name(name): tensor for name, tensor in stored.items()}


def unsafe_pickle_error(path: Path) -> InputError:
    return InputError(
        f"{path} is damaged, or holds a pickle with objects other than tensors, which could run code. "
        "Download the model again, or save it as safetensors."
    )


def check_finite(tensors: Mapping[str, Tensor], folder: Path) -> None:
    """Raise if a weight is NaN or infinite. A bad embedding would otherwise show only when it is used."""
    for name, tensor in tensors.items():
        if not tensor.detach().sum().isfinite():
            raise InputError(
                f"The encoder in {folder} has a NaN or infinite value in {name}. Use another checkpoint."
            )


def read_weights(checkpoint: Checkpoint, device: torch.device) -> ModelWeights:
    tensors = read_transformer(checkpoint)
    check_finite(tensors, checkpoint.folder)
    return arrange_weights(tensors, checkpoint, device)


def arrange_weights(
    tensors: Mapping[str, Tensor], checkpoint: Checkpoint, device: torch.device
) -> ModelWeights:
    """Arrange named tensors for the forward pass. Gradients flow from the result back to `tensors`."""
    config = checkpoint.config
    names = _LAYER_NAMES[config["model_type"]]

    def required(name: str) -> Tensor:
        if name not in tensors:
            raise InputError(f"The encoder in {checkpoint.folder} lacks the weight {name}. Save it again.")
        return tensors[name].to(device)

    def optional(name: str) -> Tensor | None:
        return required(name) if name in tensors else None

    def linear(name: str) -> LinearWeights:
        return LinearWeights(required(f"{name}.weight"), required(f"{name}.bias"))

    def layer(index: int) -> LayerWeights:
        prefix = f"{names.stack}.{index}."
        projections = [linear(prefix + name) for name in (names.query, names.key, names.value)]
        return LayerWeights(
            qkv=LinearWeights(
                torch.cat([projection.weight for projection in projections]),
                torch.cat([projection.bias for projection in projections]),
            ),
            attention_out=linear(prefix + names.attention_out),
            attention_norm=linear(prefix + names.attention_norm),
            up=linear(prefix + names.up),
            down=linear(prefix + names.down),
            out_norm=linear(prefix + names.out_norm),
        )

    return ModelWeights(
        word_embeddings=required("embeddings.word_embeddings.weight"),
        position_embeddings=required("embeddings.position_embeddings.weight")[checkpoint.first_position :],
        type_embeddings=optional("embeddings.token_type_embeddings.weight"),
        embedding_norm=linear("embeddings.LayerNorm"),
        layers=[layer(index) for index in range(config.get("n_layers") or config["num_hidden_layers"])],
        pooler=linear("pooler.dense") if "pooler.dense.weight" in tensors else None,
        relative_position_bias=optional("encoder.relative_attention_bias.weight"),
        heads=config.get("n_heads") or config["num_attention_heads"],
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def _base_model_name(name: str) -> str:
    """Remove a task model's prefix, such as "bert.", and replace TensorFlow's names for a layer norm."""
    prefix, _, rest = name.partition(".")
    if prefix in _LAYER_NAMES:
        name = rest
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
