"""Attention within each text of a packed batch, in fp32.

Each SIMD lane holds one query, so the softmax over the keys needs no sums across lanes. Arrays are read by
flat offset, as `simd` describes.
"""

import math
from typing import Any

import numpy as np

from embedpipe.compiled import kernel
from embedpipe.encoder.int8.simd import LANES, floor, fma, load, load_one, maximum, power_of_two, splat, store

_LOG2_E = math.log2(math.e)  # scores are multiplied by this, so that the softmax can use base 2
# A polynomial, highest power first, that is within 1e-4 of 2 ** x for x from 0 to 1.
_EXP2 = (0.07802481, 0.22606745, 0.69583305, 0.99992531)


@kernel
def attend(qkv: Any, lengths: Any, heads: int, bias: Any) -> Any:
    """Return the attention output, of shape (tokens, width).

    `qkv` is (tokens, 3 * width). `bias` is empty, or (heads, keys, queries + LANES).
    """
    stride = qkv.shape[1]
    width = stride // 3
    head_size = width // heads
    outputs = np.empty((len(qkv), width), np.float32)
    queries = np.zeros((head_size, LANES), np.float32)
    scores = np.empty((lengths.max() + 3, LANES), np.float32)  # keys are scored four at a time
    inverse_sums = np.empty(LANES, np.float32)
    start = 0  # the text's first token
    for length in lengths:
        for head in range(heads):
            queries_offset = start * stride + head * head_size
            keys_offset = queries_offset + width
            values_offset = keys_offset + width
            for first_query in range(0, length, LANES):
                count = min(LANES, length - first_query)

                # Transpose a block of queries, so that each has a lane.
                for query in range(count):
                    offset = queries_offset + (first_query + query) * stride
                    for dim in range(head_size):
                        queries[dim, query] = load_one(qkv, offset + dim)

                # Score every key against the block.
                for key in range(0, length, 4):
                    key_offsets = _four_offsets(keys_offset + key * stride, stride, length - key)
                    products = _four_weighted_sums(qkv, key_offsets, 1, queries, 0, LANES, head_size)
                    for row, product in enumerate(products):
                        store(scores, (key + row) * LANES, product * (_LOG2_E / math.sqrt(head_size)))
                if len(bias):
                    for key in range(length):
                        key_bias = load(bias, (head * bias.shape[1] + key) * bias.shape[2] + first_query)
                        store(scores, key * LANES, fma(key_bias, _LOG2_E, load(scores, key * LANES)))

                # Take the softmax, and average the values with it.
                store(inverse_sums, 0, 1.0 / _exponentiate(scores, length))
                for dim in range(0, head_size, LANES):
                    for query in range(0, count, 4):
                        query_offsets = _four_offsets(query, 1, 4)
                        sums = _four_weighted_sums(
                            scores, query_offsets, LANES, qkv, values_offset + dim, stride, length
                        )
                        for row, value in enumerate(sums):
                            if query + row < count:
                                offset = (start + first_query + query + row) * width + head * head_size + dim
                                store(outputs, offset, value * inverse_sums[query + row])
        start += length
    return outputs


@kernel
def _four_offsets(first: int, step: int, available: int) -> Any:
    """Return four offsets that are `step` apart. If fewer are available, the last one is repeated."""
    last = available - 1
    return first, first + min(1, last) * step, first + min(2, last) * step, first + min(3, last) * step


@kernel
def _four_weighted_sums(
    weights: Any,
    weight_offsets: Any,
    weight_step: int,
    vectors: Any,
    vector_offset: int,
    vector_step: int,
    count: int,
) -> Any:
    """Sum `count` vectors under each of four rows of weights. Independent sums keep the multiplier busy."""
    a = b = c = d = splat(0)
    for index in range(count):
        vector = load(vectors, vector_offset + index * vector_step)
        shift = index * weight_step
        a = fma(load_one(weights, weight_offsets[0] + shift), vector, a)
        b = fma(load_one(weights, weight_offsets[1] + shift), vector, b)
        c = fma(load_one(weights, weight_offsets[2] + shift), vector, c)
        d = fma(load_one(weights, weight_offsets[3] + shift), vector, d)
    return a, b, c, d


@kernel
def _exponentiate(scores: Any, count: int) -> Any:
    """Replace each score with 2 ** (score - the maximum of its lane), and return each lane's sum."""
    max_scores = splat(-np.inf)
    for row in range(count):
        max_scores = maximum(max_scores, load(scores, row * LANES))
    sums = splat(0)
    for row in range(count):
        # The lower limit keeps clear of subnormal numbers, which are slow.
        exponent = maximum(-60.0, load(scores, row * LANES) - max_scores)
        integer_part = floor(exponent)
        fraction = exponent - integer_part
        value = fma(fma(fma(_EXP2[0], fraction, _EXP2[1]), fraction, _EXP2[2]), fraction, _EXP2[3])
        value = value * power_of_two(integer_part)
        store(scores, row * LANES, value)
        sums = sums + value
    return sums
