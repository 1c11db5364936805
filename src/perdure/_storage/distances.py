"""The distances that every back end reports."""

import numpy as np
from numpy.typing import NDArray

from perdure._base.records import Distance, Vector


def distances(distance: Distance, matrix: NDArray[np.float32], vector: Vector) -> NDArray[np.float64]:
    """Chroma's distances, in double precision so that large or nearly equal vectors keep their order."""
    rows, query = matrix.astype(np.float64), np.asarray(vector, dtype=np.float64)
    if distance == "l2":
        rows -= query
        return np.asarray(np.vecdot(rows, rows))
    products = np.vecdot(rows, query)
    if distance == "cosine":
        products = np.minimum(products / (np.sqrt(np.vecdot(rows, rows) * (query @ query)) + 1e-300), 1)
    return np.asarray(1 - products)
