"""A loaded encoder."""

from collections.abc import Callable
from contextlib import closing
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.encoder import padded
from embedpipe.encoder.batches import Batch
from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.dispatch import CpuDispatcher, GpuDispatcher
from embedpipe.encoder.forward import PackedTransformer
from embedpipe.encoder.gpu import GpuKernels
from embedpipe.encoder.hardware import DTYPES
from embedpipe.encoder.kernels import Kernels
from embedpipe.encoder.memory import needing_memory
from embedpipe.encoder.pooling import Pooling, Step, finishing_steps
from embedpipe.encoder.probes import CALIBRATION
from embedpipe.encoder.tokens import TextTokenizer, Tokens
from embedpipe.encoder.weights import check_finite, is_bert_family, read_weights
from embedpipe.errors import InputError
from embedpipe.reporting import Advance

_TOKENS_PER_INT8_BATCH, _TOKENS_PER_CPU_BATCH, _TOKENS_PER_GPU_BATCH = 256, 1024, 32768

Transformer = Callable[[Batch], Tensor]


class NotFiniteError(InputError):
    pass


class Encoder:
    @needing_memory("load the encoder")
    def __init__(self, checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> None:
        checkpoint.check_architecture()
        checkpoint.check_files()
        self.tokenize = TextTokenizer(checkpoint, spec)
        self.spec, self.device, self._normalizes = spec, device, checkpoint.normalizes
        load = _load_packed if is_bert_family(checkpoint) else _load_padded
        self._transformer, pooler = load(checkpoint, spec, device)
        self._pool = Pooling.of(checkpoint, spec.pooling, self.tokenize.prefix_length, pooler)
        self._finishing = finishing_steps(checkpoint, device)
        is_int8 = spec.precision == "int8"
        self._dispatch = (
            CpuDispatcher(_TOKENS_PER_INT8_BATCH if is_int8 else _TOKENS_PER_CPU_BATCH)
            if device.type == "cpu"
            else GpuDispatcher(_TOKENS_PER_GPU_BATCH)
        )
        # The scales of int8 come from these texts, so windows must not change their tokens.
        in_one = self.tokenize if spec.windows == 1 else TextTokenizer(checkpoint, replace(spec, windows=1))
        self._full_width: int = self._forward(in_one(CALIBRATION if is_int8 else [""])).shape[1]
        self.width = min(self._full_width, checkpoint.truncate_dim or self._full_width)

    def encode(self, tokens: Tokens, advance: Advance = lambda texts: None) -> NDArray[np.float32]:
        """One vector for each text, in the order given. That of a long text is the mean of its windows'."""
        encode = self._encode if self.spec.windows == 1 or not len(tokens) else self._encode_windows
        return np.ascontiguousarray(encode(tokens, advance)[:, : self.width])

    def _encode_windows(self, tokens: Tokens, advance: Advance) -> NDArray[np.float32]:
        windows, texts = self.tokenize.windows(tokens)
        parts = self._encode(windows, lambda done: advance(done * len(tokens) / len(windows)))
        counts = np.bincount(texts)
        vectors = np.add.reduceat(parts, np.cumsum(counts) - counts)
        long = vectors[counts > 1]
        sizes = np.linalg.norm(long, axis=1) if self._normalizes else counts[counts > 1]
        vectors[counts > 1] = long / sizes[:, None]
        return vectors

    def _encode(self, tokens: Tokens, advance: Advance) -> NDArray[np.float32]:
        vectors = np.empty((len(tokens), self._full_width), np.float32)
        with closing(self._dispatch(self._forward, tokens)) as batches:
            for texts, finished in batches:
                vectors[texts] = finished.numpy()
                advance(len(texts))
        if not np.isfinite(vectors).all():
            fix = "If you trained it, lower learning_rate" if self.spec.precision == "fp32" else "Try fp32"
            raise NotFiniteError(
                f"The encoder gave a vector that is not finite, in {self.spec.precision}. "
                f"{fix}, or use another checkpoint."
            )
        return vectors

    @torch.inference_mode()
    def _forward(self, tokens: Tokens) -> Tensor:
        batch = Batch.pack(tokens, self.device)
        vectors = self._pool(self._transformer(batch), batch)
        for step in self._finishing:
            vectors = step(vectors)
        return vectors


def _kernels(precision: str, device: torch.device) -> Kernels:
    if precision == "int8":
        from embedpipe.encoder.int8.kernels import Int8Kernels

        return Int8Kernels()
    if device.type == "cuda":
        return GpuKernels(DTYPES[precision])
    return Kernels(DTYPES[precision])


def _load_packed(checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> tuple[Transformer, Step]:
    weights = read_weights(checkpoint, device)
    dense = weights.pooler

    def pooler(first: Tensor) -> Tensor:
        if dense is None:
            raise checkpoint.no_pooler()
        return functional.linear(first, dense.weight, dense.bias).tanh()

    return PackedTransformer(weights, _kernels(spec.precision, device)), pooler


def _load_padded(checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> tuple[Transformer, Step]:
    from embedpipe.encoder.pretrained import load_model

    model = load_model(checkpoint, needs_pooler=spec.pooling == "pooler").to(device)
    check_finite(model.state_dict(), checkpoint.folder)

    def transformer(batch: Batch) -> Tensor:
        with torch.autocast(device.type, DTYPES[spec.precision], enabled=spec.precision != "fp32"):
            return padded.token_states(model, batch)

    return transformer, padded.pooler_of(model)
