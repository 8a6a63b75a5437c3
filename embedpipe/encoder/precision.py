"""Settling `auto`: the fastest precision that is faithful for this encoder on this machine."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import torch
from numpy.typing import NDArray

from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.engine import Encoder, NotFiniteError
from embedpipe.encoder.hardware import can_run, fastest_float, has_matrix_unit
from embedpipe.encoder.probes import JUDGED
from embedpipe.encoder.weights import is_bert_family
from embedpipe.reporting import Code, Reporter

_LEAST_MEAN, _LEAST_FIRST_PERCENTILE = 0.995, 0.98  # of the cosines to fp32


def candidates(checkpoint: Checkpoint, device: torch.device) -> list[str]:
    """The precisions that are faster than fp32 here, fastest first."""
    order = ["int8", fastest_float(device)]
    if device.type == "cuda":
        order.append("fp16")
    if has_matrix_unit(device):
        order.reverse()
    return [name for name in dict.fromkeys(order) if name != "fp32" and _suits(name, checkpoint, device)]


def _suits(precision: str, checkpoint: Checkpoint, device: torch.device) -> bool:
    return (precision != "int8" or is_bert_family(checkpoint)) and can_run(precision, device)


def load_encoder(
    checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device, reporter: Reporter
) -> Encoder:
    """The encoder, whose own `spec` holds the precision that it runs in."""
    if spec.precision != "auto" and _suits(spec.precision, checkpoint, device):
        return Encoder(checkpoint, spec, device)
    exact = Encoder(checkpoint, replace(spec, precision="fp32"), device)
    if spec.precision == "auto":
        return next(_faithful(checkpoint, exact, device), exact)
    message = f"This machine cannot run this encoder in {spec.precision}, so it runs in fp32."
    reporter.warn(Code.PRECISION_FALLBACK, message)
    return exact


def _faithful(checkpoint: Checkpoint, exact: Encoder, device: torch.device) -> Iterator[Encoder]:
    tokens = exact.tokenize(JUDGED)
    expected = exact.encode(tokens)
    for precision in candidates(checkpoint, device):
        try:
            encoder = Encoder(checkpoint, replace(exact.spec, precision=precision), device)
            if is_faithful(encoder.encode(tokens), expected):
                yield encoder
        except NotFiniteError:  # fp16 overflows in some models
            continue


def is_faithful(vectors: NDArray[np.float32], expected: NDArray[np.float32]) -> bool:
    lengths = np.linalg.norm(vectors, axis=1) * np.linalg.norm(expected, axis=1)
    cosines = (vectors * expected).sum(axis=1) / np.maximum(lengths, 1e-20)
    return bool(cosines.mean() >= _LEAST_MEAN and np.percentile(cosines, 1) >= _LEAST_FIRST_PERCENTILE)
