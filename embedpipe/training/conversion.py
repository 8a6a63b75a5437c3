"""A trained head as plain arrays, which read the cached vectors as they are."""

import numpy as np

from embedpipe.heads.stored import Affine, Head, Network
from embedpipe.training.supervised import Regression, Supervised


def stored_head(task: Supervised) -> Head:
    shift, scale = (values.numpy(force=True) for values in (task.reader.shift, task.reader.scale))
    arrays = [parameter.numpy(force=True).T for parameter in task.head.parameters()]  # weight, bias, ...
    arrays[0] = arrays[0] * scale[:, None]
    arrays[1] = arrays[1] - shift @ arrays[0]
    *inner, weight, bias = arrays
    if isinstance(task, Regression):
        span, lowest = np.array([task.span]), np.array([task.lowest])
        if task.is_linear:
            return Head(Affine(weight * span), lowest + bias * span, len(scale), softmax=False)
        return Head(Network(inner[0], inner[1], weight, bias, span), lowest, len(scale), softmax=False)
    if len(bias) == 1:
        weight, bias = np.pad(weight, ((0, 0), (1, 0))), np.pad(bias, (1, 0))
    if task.is_linear:
        return Head(Affine(weight.astype(np.float64)), bias.astype(np.float64), len(scale), softmax=True)
    network = Network(inner[0], inner[1], weight, bias, np.empty(0))
    return Head(network, np.zeros(len(bias)), len(scale), softmax=True)
