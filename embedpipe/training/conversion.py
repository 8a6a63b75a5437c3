"""A trained head as plain arrays, which read the cached vectors as they are."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from embedpipe.heads.stored import Affine, Head, Link, Network
from embedpipe.training.supervised import Multilabel, Regression, Supervised


def stored_head(task: Supervised) -> Head:
    shift, scale = (values.numpy(force=True) for values in (task.reader.shift, task.reader.scale))
    arrays = [parameter.numpy(force=True).T for parameter in task.head.parameters()]  # weight, bias, ...
    arrays[0] = arrays[0] * scale[:, None]
    arrays[1] = arrays[1] - shift @ arrays[0]
    *inner, weight, bias = arrays
    if isinstance(task, Regression):
        span, lowest = np.array([task.span]), np.array([task.lowest])
        if task.is_linear:
            return Head(Affine(weight * span), lowest + bias * span, len(scale), "identity")
        return Head(Network(inner[0], inner[1], weight, bias, span), lowest, len(scale), "identity")
    link: Link = "sigmoid" if isinstance(task, Multilabel) else "softmax"
    if len(bias) == 1:
        weight, bias = np.pad(weight, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    if task.is_linear:
        return Head(Affine(weight.astype(np.float64)), bias.astype(np.float64), len(scale), link)
    network = Network(inner[0], inner[1], weight, bias, np.empty(0))
    return Head(network, np.zeros(len(bias)), len(scale), link)


def mean_network(heads: Sequence[Head]) -> Head:
    """One wide network, whose logits are the mean of these networks'. They share their targets' scale."""
    bodies = [head.body for head in heads if isinstance(head.body, Network)]
    body = Network(
        inner=np.hstack([each.inner for each in bodies]),
        inner_bias=np.concatenate([each.inner_bias for each in bodies]),
        outer=np.vstack([each.outer for each in bodies]) / np.float32(len(bodies)),
        outer_bias=np.mean([each.outer_bias for each in bodies], axis=0),
        span=bodies[0].span,
    )
    return replace(heads[0], body=body)
