"""The weights of the BERT family, under one set of names."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from pickle import UnpicklingError

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from embedpipe.encoder.checkpoint import STARTS_AFTER_PADDING, Checkpoint
from embedpipe.errors import InputError

# Query, key, value, attention output and its norm, then up, down and their norm.
_BERT = "encoder.layer", (
    "attention.self.query", "attention.self.key", "attention.self.value", "attention.output.dense",
    "attention.output.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm",
)  # fmt: skip
_LAYER_NAMES = {
    "bert": _BERT,
    "roberta": _BERT,
    "xlm-roberta": _BERT,
    "distilbert": ("transformer.layer", (
        "attention.q_lin", "attention.k_lin", "attention.v_lin", "attention.out_lin",
        "sa_layer_norm", "ffn.lin1", "ffn.lin2", "output_layer_norm",
    )),
    "mpnet": ("encoder.layer", (
        "attention.attn.q", "attention.attn.k", "attention.attn.v", "attention.attn.o",
        "attention.LayerNorm", "intermediate.dense", "output.dense", "output.LayerNorm",
    )),
}  # fmt: skip


@dataclass(frozen=True)
class LinearWeights:
    """The weight and bias of a linear map or of a layer norm."""

    weight: Tensor
    bias: Tensor


@dataclass(frozen=True)
class LayerWeights:
    qkv: LinearWeights
    attention_out: LinearWeights
    attention_norm: LinearWeights
    up: LinearWeights
    down: LinearWeights
    out_norm: LinearWeights


@dataclass(frozen=True)
class Weights:
    words: Tensor
    positions: Tensor
    types: Tensor | None
    norm: LinearWeights
    layers: list[LayerWeights]
    pooler: LinearWeights | None
    distance_bias: Tensor | None  # MPNet's: buckets, heads
    heads: int
    epsilon: float


def is_bert_family(checkpoint: Checkpoint) -> bool:
    """Whether the padding-free pass computes what transformers would for this checkpoint."""
    config = checkpoint.config
    return (
        config["model_type"] in _LAYER_NAMES
        and config.get("hidden_act", config.get("activation", "gelu")) == "gelu"
        and config.get("position_embedding_type", "absolute") == "absolute"
        and not config.get("is_decoder")
        and "auto_map" not in config
        # A RoBERTa gives no position to the token with its pad id, which may then be one that texts hold.
        and (config["model_type"] not in STARTS_AFTER_PADDING or checkpoint.first_position == 2)
    )


def read_tensors(checkpoint: Checkpoint, folder: Path) -> dict[str, Tensor]:
    """All the tensors of the transformer's folder or a module's, in fp32."""
    tensors: dict[str, Tensor] = {}
    for path in checkpoint.weight_files(folder):
        try:
            is_pickle = path.suffix == ".bin"
            tensors |= torch.load(path, "cpu", weights_only=True) if is_pickle else load_file(path)
        except UnpicklingError:
            raise not_plain_tensors(path) from None
        except (SafetensorError, RuntimeError, EOFError) as error:
            raise InputError(f"{path} is damaged ({error}). Download or save the encoder again.") from error
    return {name: tensor.float() for name, tensor in tensors.items()}


def read_transformer(checkpoint: Checkpoint) -> dict[str, Tensor]:
    """The transformer's tensors, under their plain names."""
    stored = read_tensors(checkpoint, checkpoint.transformer)
    return {plain_name(name): tensor for name, tensor in stored.items()}


def not_plain_tensors(place: Path) -> InputError:
    return InputError(
        f"{place} is damaged, or holds a pickle of more than tensors, which could run code. "
        "Download the model again, or save it as safetensors."
    )


def check_finite(tensors: Mapping[str, Tensor], folder: Path) -> None:
    """A bad row of the vocabulary would otherwise show only when some text uses that word."""
    for name, tensor in tensors.items():
        if not tensor.detach().sum().isfinite():
            raise InputError(
                f"The encoder in {folder} has a NaN or infinite value in {name}. Use another checkpoint."
            )


def read_weights(checkpoint: Checkpoint, device: torch.device) -> Weights:
    tensors = read_transformer(checkpoint)
    check_finite(tensors, checkpoint.folder)
    return arrange(tensors, checkpoint, device)


def arrange(tensors: Mapping[str, Tensor], checkpoint: Checkpoint, device: torch.device) -> Weights:
    """Gradients flow from the result back to `tensors`."""
    config = checkpoint.config

    def tensor(name: str) -> Tensor:
        if name not in tensors:
            raise InputError(f"The encoder in {checkpoint.folder} lacks the weight {name}. Save it again.")
        return tensors[name].to(device)

    def optional(name: str) -> Tensor | None:
        return tensor(name) if name in tensors else None

    def affine(name: str) -> LinearWeights:
        return LinearWeights(tensor(f"{name}.weight"), tensor(f"{name}.bias"))

    def layer(index: int) -> LayerWeights:
        stack, names = _LAYER_NAMES[config["model_type"]]
        parts = [affine(f"{stack}.{index}.{name}") for name in names]
        qkv = LinearWeights(torch.cat([p.weight for p in parts[:3]]), torch.cat([p.bias for p in parts[:3]]))
        return LayerWeights(qkv, *parts[3:])

    return Weights(
        words=tensor("embeddings.word_embeddings.weight"),
        positions=tensor("embeddings.position_embeddings.weight")[checkpoint.first_position :],
        types=optional("embeddings.token_type_embeddings.weight"),
        norm=affine("embeddings.LayerNorm"),
        layers=[layer(index) for index in range(config.get("n_layers") or config["num_hidden_layers"])],
        pooler=affine("pooler.dense") if "pooler.dense.weight" in tensors else None,
        distance_bias=optional("encoder.relative_attention_bias.weight"),
        heads=config.get("n_heads") or config["num_attention_heads"],
        epsilon=config.get("layer_norm_eps", 1e-12),
    )


def plain_name(name: str) -> str:
    """A name without the prefix of a task model, and with TensorFlow's names for a norm replaced."""
    owner, _, rest = name.partition(".")
    name = rest if owner in _LAYER_NAMES else name
    return name.replace(".gamma", ".weight").replace(".beta", ".bias")
