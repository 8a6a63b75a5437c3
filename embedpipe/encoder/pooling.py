"""Token states to one vector for each text."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import torch
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import Checkpoint, Module
from embedpipe.encoder.weights import read_tensors
from embedpipe.errors import InputError

Step = Callable[[Tensor], Tensor]


@dataclass(frozen=True)
class Pooling:
    modes: list[str]
    skipped: int  # leading tokens that belong to the prefix, where the checkpoint leaves those out
    pooler: Step

    @classmethod
    def of(cls, checkpoint: Checkpoint, pooling: str, prefix_length: int, pooler: Step) -> "Pooling":
        keeps_prefix = pooling == "pooler" or checkpoint.pooling_config.get("include_prompt", True)
        return cls(pooling.split("+"), 0 if keeps_prefix else prefix_length, pooler)

    def __call__(self, states: Tensor, batch: Batch) -> Tensor:
        states = states.float()
        vectors = torch.cat([self._pool(mode, states, batch) for mode in self.modes], dim=1)
        return self.pooler(vectors).float() if self.modes == ["pooler"] else vectors

    def _pool(self, mode: str, states: Tensor, batch: Batch) -> Tensor:
        if mode == "lasttoken":
            return states.index_select(0, batch.starts[1:] - 1)
        skipped = (batch.lengths - 1).clamp(max=self.skipped)
        if mode in ("cls", "pooler"):
            return states.index_select(0, batch.starts[:-1] + skipped)
        is_skipped = batch.places < skipped[batch.texts]
        if mode == "max":
            return _reduce(states.masked_fill(is_skipped[:, None], -torch.inf), batch, "max")
        weights = (~is_skipped).float()
        if mode == "weightedmean":
            weights = weights * (batch.places + 1)
            return _reduce(states, batch, "sum", weights) / _reduce(weights[:, None], batch, "sum")
        sums, counts = _reduce(states, batch, "sum", weights), (batch.lengths - skipped)[:, None]
        if mode == "mean":
            return sums / counts
        assert mode == "mean_sqrt_len_tokens", mode
        return sums / counts.sqrt()


def _reduce(values: Tensor, batch: Batch, mode: str, weights: Tensor | None = None) -> Tensor:
    """Over each text's tokens, in one kernel and in a fixed order."""
    tokens = torch.arange(len(values), dtype=batch.starts.dtype, device=values.device)
    return functional.embedding_bag(tokens, values, batch.starts[:-1], mode=mode, per_sample_weights=weights)


def finishing_steps(checkpoint: Checkpoint, device: torch.device) -> list[Step]:
    """The Dense and Normalize modules that follow pooling in a sentence-transformers checkpoint."""
    return [
        _dense(checkpoint, module, device) if module.kind == "Dense" else partial(functional.normalize, dim=1)
        for module in checkpoint.modules
        if module.kind in ("Dense", "Normalize")
    ]


def _dense(checkpoint: Checkpoint, module: Module, device: torch.device) -> Step:
    config = module.config
    weights = {name: tensor.to(device) for name, tensor in read_tensors(checkpoint, module.folder).items()}
    name = config.get("activation_function", "Tanh").rpartition(".")[2]
    if name not in ("Identity", "Tanh", "ReLU", "GELU", "Sigmoid", "SiLU"):
        raise InputError(f"{module.folder} uses the activation {name}, which embedpipe cannot run.")
    activation = getattr(torch.nn, name)()

    def step(vectors: Tensor) -> Tensor:
        if vectors.shape[1] != config["in_features"]:
            raise InputError(f"{module.folder} expects the checkpoint's own pooling. Set pooling to auto.")
        out = activation(functional.linear(vectors, weights["linear.weight"], weights.get("linear.bias")))
        if not config.get("use_residual"):
            return out
        return out + (vectors @ weights["residual.weight"].T if "residual.weight" in weights else vectors)

    return step
