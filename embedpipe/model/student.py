"""A student: a linear model on hashed n-grams and static token vectors, which needs no encoder."""

from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray
from safetensors.numpy import load_file, save
from scipy.sparse import csr_array

from embedpipe.features.terms import Terms, TermVocabulary, in_chunks
from embedpipe.features.token_vectors import TokenVectors
from embedpipe.heads.link import apply_link
from embedpipe.trust.calibration import Calibrator


@dataclass(frozen=True)
class StudentWeights:
    vocabulary: TermVocabulary
    of_terms: csr_array  # features, outputs
    of_vectors: NDArray[np.float64]  # width, outputs
    offset: NDArray[np.float64]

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
    calibrator: Calibrator  # its kind is the link

    def predict(self, texts: Sequence[str]) -> StudentOutputs:
        """The calibrated probabilities of one text or more."""
        outputs, vectors = zip(*(self._predict(Terms.of(chunk)) for chunk in in_chunks(texts)), strict=True)
        return StudentOutputs(np.vstack(outputs), np.vstack(vectors)[None])

    def _predict(self, terms: Terms) -> tuple[NDArray[np.float64], NDArray[np.float32]]:
        weights = self.weights
        vectors = self.token_vectors.text_vectors(terms)
        counts, features = weights.vocabulary.factors(terms)
        scores = vectors @ weights.of_vectors + weights.offset
        scores += (counts @ (features @ weights.of_terms)).toarray()
        return self.calibrator(apply_link(self.calibrator.kind, scores)), vectors
