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


def _weighted_mean(states: Tensor, skipped: int) -> Tensor:
    weights = torch.arange(states.shape[1], device=states.device) + skipped + 1
    return (states * weights[:, None]).sum(1) / weights.sum()


# Each takes states of shape (texts, length, width), and how many tokens before them were left out.
_MODES: dict[str, Callable[[Tensor, int], Tensor]] = {
    "mean": lambda states, _: states.mean(1),
    "cls": lambda states, _: states[:, 0],
    "pooler": lambda states, _: states[:, 0],
    "max": lambda states, _: states.amax(1),
    "mean_sqrt_len_tokens": lambda states, _: states.sum(1) / states.shape[1] ** 0.5,
    "weightedmean": _weighted_mean,
    "lasttoken": lambda states, _: states[:, -1],
}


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
        parts = states.float().split(
            [stretch.tokens.stop - stretch.tokens.start for stretch in batch.stretches]
        )
        blocks = (
            part.unflatten(0, (-1, stretch.length))
            for part, stretch in zip(parts, batch.stretches, strict=True)
        )
        vectors = torch.cat([self._pool(block) for block in blocks])
        return self.pooler(vectors).float() if self.modes == ["pooler"] else vectors

    def _pool(self, states: Tensor) -> Tensor:
        skipped = min(self.skipped, states.shape[1] - 1)
        return torch.cat([_MODES[mode](states[:, skipped:], skipped) for mode in self.modes], dim=1)


def finishing_steps(checkpoint: Checkpoint, device: torch.device) -> list[Step]:
    """The Dense and Normalize modules that follow pooling in a sentence-transformers checkpoint."""
    return [
        _dense(module, device) if module.kind == "Dense" else partial(functional.normalize, dim=1)
        for module in checkpoint.modules
        if module.kind in ("Dense", "Normalize")
    ]


def _dense(module: Module, device: torch.device) -> Step:
    config = module.config
    weights = {name: tensor.to(device) for name, tensor in read_tensors(module.folder).items()}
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
