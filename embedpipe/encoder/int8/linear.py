"""A linear layer in int8: quantise each token, multiply, and scale back, in one compiled call."""

from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn import functional

from embedpipe.compiled import kernel
from embedpipe.encoder.int8.simd import (
    LANES,
    fma,
    largest,
    load,
    load_one,
    maximum,
    minimum,
    smallest,
    splat,
    store,
)
from embedpipe.encoder.int8.tile import (
    COLUMNS,
    DEPTH,
    LARGEST_WEIGHT_SUM,
    ROWS,
    STEPS_PER_WIDENING,
    multiply_tile,
)
from embedpipe.encoder.weights import LinearWeights

# The normal distribution function is 1/2 + x * P(x * x) within 4 of zero, to 2e-4.
_NORMAL = (
    2.3546074e-08,
    -1.6418815e-06,
    4.8919156e-05,
    -8.2466351e-04,
    8.8326906e-03,
    -6.4733759e-02,
    0.39803223,
)


class _Quantized(NamedTuple):
    input_scales: NDArray[np.float32]
    input_shifts: NDArray[np.float32]
    panels: NDArray[np.int8]
    scales: NDArray[np.float32]  # these three have one value for each output
    sums: NDArray[np.float32]
    bias: NDArray[np.float32]


class Int8Linear:
    """It is calibrated on the first batch that it sees, which must always be the same one."""

    def __init__(self, affine: LinearWeights, gelu: bool) -> None:
        self._layer: LinearWeights | _Quantized = affine
        self._outputs, self._gelu = len(affine.bias), gelu

    def __call__(self, inputs: Tensor) -> Tensor:
        if inputs.shape[1] % LANES:
            inputs = functional.pad(inputs, (0, -inputs.shape[1] % LANES))
        values = np.ascontiguousarray(inputs.numpy())
        if isinstance(self._layer, LinearWeights):
            self._layer = _quantize(self._layer, values)
        outputs = _linear(values, *self._layer, self._gelu)
        return torch.from_numpy(
            outputs if outputs.shape[1] == self._outputs else outputs[:, : self._outputs].copy()
        )


def _quantize(affine: LinearWeights, sample: NDArray[np.float32]) -> _Quantized:
    """Centre each input, and move half of a wide input's range into its weights (as SmoothQuant does).

    BERT has a few inputs that are far larger than the rest, and they would take all 256 levels.
    """
    outputs, inputs = affine.weight.shape
    weight = functional.pad(affine.weight, (0, sample.shape[1] - inputs, 0, -outputs % COLUMNS))
    centre = sample.mean(axis=0)
    bias = np.pad(affine.bias.numpy(), (0, -outputs % COLUMNS)) + np.einsum("oi,i->o", weight.numpy(), centre)
    reach, size = np.abs(sample - centre).max(axis=0), weight.abs().amax(dim=0).numpy()
    # An input that the sample happens to leave quiet is not trusted to stay so.
    reach, size = (np.maximum(values, max(np.median(values), 1e-6)) for values in (reach, size))
    smoothing = np.sqrt(reach / size)
    weight *= torch.from_numpy(smoothing)
    scales = torch.from_numpy(_finest_scales(weight.numpy()))
    codes = weight.div_(scales[:, None]).round_()
    in_fours = codes.to(torch.int8).view(torch.int32).unflatten(0, (-1, COLUMNS)).transpose(1, 2).contiguous()
    panels = in_fours.view(torch.int8).unflatten(2, (COLUMNS, DEPTH)).numpy()
    sums = (codes.sum(dim=1) * scales).numpy()
    return _Quantized(1 / smoothing, -centre / smoothing, panels, scales.numpy(), sums, bias)


@kernel
def _finest_scales(weight: Any) -> Any:
    """For each output, the smallest step between weights at which no 16-bit sum of the tile can overflow."""
    scales = np.empty(len(weight), np.float32)
    for output, row in enumerate(weight):
        widest = np.float32(1e-20)
        for group in range(0, len(row), STEPS_PER_WIDENING * DEPTH):
            for half in group, group + 2:
                size = signed = np.float32(0)
                for step in range(STEPS_PER_WIDENING):
                    a, b = load_one(row, half + step * DEPTH), load_one(row, half + step * DEPTH + 1)
                    size, signed = size + (abs(a) + abs(b)), signed + (a + b)
                widest = max(widest, size + abs(signed))  # twice the sum of the heavier sign
        scales[output] = (
            widest / 2 / (LARGEST_WEIGHT_SUM - STEPS_PER_WIDENING)
        )  # rounding adds up to half each
    return scales


@kernel
def _linear(
    inputs: Any,
    input_scales: Any,
    input_shifts: Any,
    panels: Any,
    scales: Any,
    sums: Any,
    bias: Any,
    gelu: bool,
) -> Any:
    tokens, width = len(inputs), len(bias)
    codes, steps, lows = _quantize_tokens(inputs, input_scales, input_shifts)
    outputs, tile = np.empty((tokens, width), np.float32), np.empty((ROWS, COLUMNS), np.int32)
    for panel in range(len(panels)):
        for first in range(0, tokens, ROWS):
            multiply_tile(tile, codes, first, panels, panel)
            for row in range(min(ROWS, tokens - first)):
                step, low = splat(steps[first + row]), splat(lows[first + row])
                for lane in range(0, COLUMNS, LANES):
                    column = panel * COLUMNS + lane
                    product = load(tile, row * COLUMNS + lane) * load(scales, column)
                    value = fma(product, step, fma(load(sums, column), low, load(bias, column)))
                    store(outputs, (first + row) * width + column, _gelu(value) if gelu else value)
    return outputs


@kernel
def _quantize_tokens(inputs: Any, scales: Any, shifts: Any) -> Any:
    """Each token's smoothed inputs as `low + step * code`, with 256 codes over its own range."""
    tokens, width = inputs.shape
    codes = np.empty((tokens + ROWS, width), np.uint8)  # the last tile reads past the tokens
    steps, lows = np.empty(tokens, np.float32), np.empty(tokens, np.float32)
    smoothed = np.empty(width, np.float32)
    for token in range(tokens):
        least, most = splat(np.inf), splat(-np.inf)
        for at in range(0, width, LANES):
            values = fma(load(inputs, token * width + at), load(scales, at), load(shifts, at))
            store(smoothed, at, values)
            least, most = minimum(least, values), maximum(most, values)
        low = lows[token] = smallest(least)
        step = steps[token] = max((largest(most) - low) / 255, 1e-20)
        for at in range(0, width, LANES):
            store(codes, token * width + at, fma(load(smoothed, at) - low, 1 / step, 0.5))
    return codes, steps, lows


@kernel
def _gelu(values: Any) -> Any:
    above = maximum(-4.0, values)
    within = minimum(4.0, above)
    series, square = splat(_NORMAL[0]), within * within
    for coefficient in _NORMAL[1:]:
        series = fma(series, square, coefficient)
    return above * fma(series, within, 0.5)
