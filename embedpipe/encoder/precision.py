"""Settling `auto` precision."""

from dataclasses import replace

import torch

from embedpipe.encoder.checkpoint import Checkpoint, EncoderSpec
from embedpipe.encoder.hardware import fastest_float


def settle(checkpoint: Checkpoint, spec: EncoderSpec, device: torch.device) -> EncoderSpec:
    return replace(spec, precision=fastest_float(device)) if spec.precision == "auto" else spec
