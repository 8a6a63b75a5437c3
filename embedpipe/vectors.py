"""What several layers need in order to compare embeddings."""

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]
# A single text's vector can be turned back into the text, so a model stores only means of this many or more.
MIN_CLUSTER_SIZE = 5


def unit_length(vectors: Vectors) -> Vectors:
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-12)
