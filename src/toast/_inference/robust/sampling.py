"""A bounded sample of features that does not depend on the order of features or samples."""

import numpy as np

from ..._matrix import Matrix
from ..._matrix.gaps import centred

SAMPLE = 4000


def spaced(length: int, most: int) -> np.ndarray:
    """Evenly spaced positions."""
    count = min(length, most)
    return (2 * np.arange(count) + 1) * length // (2 * max(count, 1))


def representative_features(matrix: Matrix) -> np.ndarray:
    """Features at even steps of rank in variance, leaving out the constant ones."""
    (variances,) = matrix.map(_variances, label="sampling features")
    ranked = np.argsort(variances)[np.count_nonzero(variances == 0) :]
    return matrix.take(ranked[spaced(len(ranked), SAMPLE)])


def _variances(block: np.ndarray) -> tuple[np.ndarray]:
    block = centred(block)[0]
    return (np.einsum("ij,ij->i", block, block),)
