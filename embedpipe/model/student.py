"""A student: a linear model on hashed n-grams and static token vectors, which needs no encoder."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from scipy.sparse import csr_array

from embedpipe.features.terms import Terms, TermVocabulary, in_chunks
from embedpipe.features.token_vectors import TokenVectors
from embedpipe.heads.link import Link, apply_link

_MAX_DENSE_WEIGHTS = 8_000_000


@dataclass(frozen=True)
class StudentWeights:
    """The scores that they give are calibrated already."""

    vocabulary: TermVocabulary
    of_terms: csr_array  # features, outputs
    of_vectors: NDArray[np.float32]  # width, outputs
    offset: NDArray[np.float32]

    def save(self, path: Path) -> None:
        arrays = {
            "buckets": self.vocabulary.buckets,
            "idf": self.vocabulary.idf,
            "values": self.of_terms.data,
            "outputs": self.of_terms.indices,
            "starts": self.of_terms.indptr,
            "weights": self.of_vectors,
            "offset": self.offset,
        }
        path.write_bytes(save({name: np.ascontiguousarray(array) for name, array in arrays.items()}))

    @classmethod
    def load(cls, path: Path) -> Self:
        arrays = load_file(path)
        shape = len(arrays["buckets"]), len(arrays["offset"])
        of_terms = csr_array((arrays["values"], arrays["outputs"], arrays["starts"]), shape)
        of_terms.check_format()
        return cls(
            TermVocabulary(arrays["buckets"], arrays["idf"]), of_terms, arrays["weights"], arrays["offset"]
        )


class StudentOutputs(NamedTuple):
    outputs: NDArray[np.float64]
    vectors: NDArray[np.float32]  # as (1, rows, width), like an encoder's of single texts


@dataclass(frozen=True)
class Student:
    token_vectors: TokenVectors
    weights: StudentWeights
    link: Link

    def predict(self, texts: Sequence[str]) -> StudentOutputs:
        """The calibrated probabilities of one text or more."""
        chunks = [self._predict(Terms.of(chunk)) for chunk in in_chunks(texts)]
        outputs, vectors = chunks[0] if len(chunks) == 1 else map(np.vstack, zip(*chunks, strict=True))
        return StudentOutputs(outputs, vectors[None])

    def _predict(self, terms: Terms) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        weights = self.weights
        vectors = self.token_vectors.text_vectors(terms)
        counts, features = weights.vocabulary.factors(terms)
        scores = vectors @ weights.of_vectors + weights.offset
        if self._dense_term_weights is None:
            scores += (counts @ (features @ weights.of_terms)).toarray()
        else:
            scores += counts @ (features @ self._dense_term_weights)
        return probabilities(self.link, scores), vectors

    @cached_property
    def _dense_term_weights(self) -> NDArray[np.float32] | None:
        """Dense products are quicker, but with thousands of classes they would take too much memory."""
        of_terms = self.weights.of_terms
        return of_terms.toarray() if math.prod(of_terms.shape) <= _MAX_DENSE_WEIGHTS else None


def probabilities(link: Link, scores: NDArray[Any]) -> NDArray[np.float64]:
    """They have as many digits as the full model's."""
    return apply_link(link, scores).astype(np.float64).round(8)
