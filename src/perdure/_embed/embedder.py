"""The interface of an embedding model, local or on a server."""

from collections.abc import Sequence
from typing import Protocol

import numpy as np
from numpy.typing import NDArray

Vectors = NDArray[np.float32]


class Embedder(Protocol):
    """Vectors have length 1, and compare only with those of the same fingerprint."""

    name: str
    fingerprint: str
    dimension: int

    def embed(self, texts: Sequence[str]) -> Vectors: ...

    def embed_each(self, texts: Sequence[str], *, patient: bool) -> list[Vectors | None]:
        """None stands for a text that the model refuses. If `patient`, wait minutes for a busy server."""

    def embed_query(self, text: str) -> Vectors: ...


def normalize(vectors: Vectors) -> Vectors:
    lengths = np.linalg.norm(vectors, axis=1, keepdims=True)
    result: Vectors = vectors / np.maximum(lengths, np.float32(1e-12))
    return result
