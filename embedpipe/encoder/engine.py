"""A loaded encoder."""

from collections.abc import Callable
from functools import partial

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder import padded
from embedpipe.encoder.batches import Batch, by_length
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.forward import PackedTransformer
from embedpipe.encoder.hardware import DTYPES
from embedpipe.encoder.kernels import Kernels
from embedpipe.encoder.pooling import Pooling, Step, finishing_steps
from embedpipe.encoder.tokens import TextTokenizer, Tokens
from embedpipe.encoder.weights import check_finite, is_bert_family, read_weights
from embedpipe.errors import InputError
from embedpipe.reporting import Advance

ENGINE_VERSION = 1  # part of the cache key: raise it when a change moves vectors by more than rounding
_TOKENS_PER_BATCH = {"cpu": 1024}
_TOKENS_PER_GPU_BATCH = 32768

Transformer = Callable[[Batch], Tensor]


class Encoder:
    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> None:
        self.tokenize = TextTokenizer(checkpoint, spec)
        self._spec, self._device = spec, device
        load = _load_packed if is_bert_family(checkpoint) else _load_padded
        self._transformer, pooler = load(checkpoint, spec, device)
        self._pool = Pooling.of(checkpoint, spec.pooling, self.tokenize.prefix_length, pooler)
        self._finishing = finishing_steps(checkpoint, device)
        self.width: int = self._vectors(self.tokenize([""])).shape[1]

    def encode(self, tokens: Tokens, advance: Advance = lambda texts: None) -> NDArray[np.float32]:
        """One vector for each text, in the order given."""
        vectors = np.empty((len(tokens), self.width), np.float32)
        budget = _TOKENS_PER_BATCH.get(self._device.type, _TOKENS_PER_GPU_BATCH)
        for texts in by_length(tokens.lengths, budget):
            vectors[texts] = self._vectors(tokens.take(texts))
            advance(len(texts))
        return vectors

    @torch.inference_mode()
    def _vectors(self, tokens: Tokens) -> NDArray[np.float32]:
        batch = Batch.pack(tokens, self._device)
        vectors = self._pool(self._transformer(batch), batch)
        for step in self._finishing:
            vectors = step(vectors)
        if not vectors.isfinite().all():
            raise InputError(
                f"The encoder gave a vector that is not finite, in {self._spec.precision}. "
                "Set the precision to fp32, or use another checkpoint."
            )
        return vectors.cpu().numpy()


def _load_packed(checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> tuple[Transformer, Step]:
    weights = read_weights(checkpoint, device)
    dense = weights.pooler

    def pooler(first: Tensor) -> Tensor:
        if dense is None:
            raise checkpoint.no_pooler()
        return functional.linear(first, dense.weight, dense.bias).tanh()

    return PackedTransformer(weights, Kernels(DTYPES[spec.precision])), pooler


def _load_padded(checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> tuple[Transformer, Step]:
    from embedpipe.encoder.pretrained import load_model

    model = load_model(checkpoint, needs_pooler=spec.pooling == "pooler").to(device)
    check_finite(model.state_dict(), checkpoint.folder)
    mixed = torch.autocast(device.type, DTYPES[spec.precision], enabled=spec.precision != "fp32")
    return mixed(partial(padded.token_states, model)), padded.pooler_of(model)
