"""Attention within each text of a packed batch, in fp32."""

import math
from typing import Any

import numpy as np

from embedpipe.compiled import kernel
from embedpipe.encoder.int8.simd import LANES, floor, fma, load, load_one, maximum, power_of_two, splat, store

_LOG2_E = math.log2(math.e)
_EXP2 = 0.07802481, 0.22606745, 0.69583305, 0.99992531  # 2 ** x from 0 to 1, to 1e-4


@kernel
def attend(qkv: Any, lengths: Any, heads: int, bias: Any) -> Any:
    """`qkv` is (tokens, 3 x width). `bias` is empty, or (heads, keys, queries + LANES).

    A lane holds one query, so the softmax over keys needs no sums across lanes.
    """
    stride = qkv.shape[1]
    width, size = stride // 3, stride // 3 // heads
    mixed = np.empty((len(qkv), width), np.float32)
    queries = np.zeros((size, LANES), np.float32)
    odds, shares = np.empty((lengths.max() + 3, LANES), np.float32), np.empty(LANES, np.float32)
    start = 0
    for length in lengths:
        for head in range(heads):
            keys, values = start * stride + width + head * size, start * stride + 2 * width + head * size
            for first in range(0, length, LANES):
                count = min(LANES, length - first)
                for query in range(count):
                    for place in range(size):
                        queries[place, query] = load_one(
                            qkv, (start + first + query) * stride + head * size + place
                        )
                for key in range(0, length, 4):
                    rows = _four_from(keys + key * stride, stride, length - key)
                    for row, scores in enumerate(_four_sums(qkv, rows, 1, queries, 0, LANES, size)):
                        store(odds, (key + row) * LANES, scores * (_LOG2_E / math.sqrt(size)))
                for key in range(length if len(bias) else 0):
                    extra = load(bias, (head * bias.shape[1] + key) * bias.shape[2] + first)
                    store(odds, key * LANES, fma(extra, _LOG2_E, load(odds, key * LANES)))
                store(shares, 0, 1.0 / _exponentiate(odds, length))
                for place in range(0, size, LANES):
                    for query in range(0, count, 4):
                        sums = _four_sums(
                            odds, _four_from(query, 1, 4), LANES, qkv, values + place, stride, length
                        )
                        for row, value in enumerate(sums):
                            if query + row < count:
                                at = (start + first + query + row) * width + head * size + place
                                store(mixed, at, value * shares[query + row])
        start += length
    return mixed


@kernel
def _four_from(first: int, step: int, available: int) -> Any:
    """Four offsets. The last available one stands in for any that would lie outside the text."""
    last = available - 1
    return first, first + min(1, last) * step, first + min(2, last) * step, first + min(3, last) * step


@kernel
def _four_sums(
    weights: Any, rows: Any, weight_step: int, vectors: Any, first: int, step: int, count: int
) -> Any:
    """The sum of `count` vectors under each of four rows of weights. Four keep the multiplier busy."""
    a = b = c = d = splat(0)
    for index in range(count):
        vector, at = load(vectors, first + index * step), index * weight_step
        a = fma(load_one(weights, rows[0] + at), vector, a)
        b = fma(load_one(weights, rows[1] + at), vector, b)
        c = fma(load_one(weights, rows[2] + at), vector, c)
        d = fma(load_one(weights, rows[3] + at), vector, d)
    return a, b, c, d


@kernel
def _exponentiate(scores: Any, count: int) -> Any:
    """Raise 2 to each score less its lane's highest, in place. Return each lane's sum."""
    highest, total = splat(-np.inf), splat(0)
    for row in range(count):
        highest = maximum(highest, load(scores, row * LANES))
    for row in range(count):
        exponent = maximum(-60.0, load(scores, row * LANES) - highest)  # far from slow subnormal numbers
        whole = floor(exponent)
        fraction = exponent - whole
        value = fma(fma(fma(_EXP2[0], fraction, _EXP2[1]), fraction, _EXP2[2]), fraction, _EXP2[3])
        value = value * power_of_two(whole)
        store(scores, row * LANES, value)
        total = total + value
    return total
