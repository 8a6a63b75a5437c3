"""Prototypes: the mean vectors of small clusters of texts."""

import numpy as np

from embedpipe.vectors import MIN_CLUSTER_SIZE, Vectors, unit_length

_SPLIT_ITERATIONS = 3


def prototypes(vectors: Vectors, min_size: int = MIN_CLUSTER_SIZE) -> Vectors:
    """Split the vectors until no cluster can be split again, and return the clusters' means at unit length.

    No cluster gets fewer than `min_size` vectors, which is a guarantee that plain k-means cannot give.
    """
    means = []
    clusters = [vectors]
    while clusters:
        cluster = clusters.pop()
        if len(cluster) < 2 * min_size:
            means.append(cluster.mean(axis=0))
        else:
            clusters += _bisect(cluster, min_size)
    return unit_length(np.array(means))


def _bisect(vectors: Vectors, min_size: int) -> tuple[Vectors, Vectors]:
    """Split in two by a few steps of 2-means, starting from the direction of the farthest vector."""
    centred = vectors - vectors.mean(axis=0)
    direction = centred[np.einsum("ij,ij->i", centred, centred).argmax()]
    for _ in range(_SPLIT_ITERATIONS):
        projections = centred @ direction
        order = projections.argsort(kind="stable")
        cut = min(max(int(np.count_nonzero(projections < 0)), min_size), len(vectors) - min_size)
        direction = centred[order[cut:]].sum(axis=0)  # the other half's mean lies exactly opposite
    return vectors[order[:cut]], vectors[order[cut:]]
