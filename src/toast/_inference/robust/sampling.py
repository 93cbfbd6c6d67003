"""A bounded sample of features that does not depend on the order of features or samples."""

import numpy as np

from ..._matrix import Matrix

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


def feature_means(block: np.ndarray) -> np.ndarray:
    means = block.mean(axis=1)
    gaps = block[np.isnan(means)]
    means[np.isnan(means)] = np.nansum(gaps, axis=1) / np.maximum((gaps == gaps).sum(axis=1), 1)
    return means


def _variances(block: np.ndarray) -> tuple[np.ndarray]:
    block -= feature_means(block)[:, None]
    np.copyto(block, 0, where=np.isnan(block))
    return (np.einsum("ij,ij->i", block, block),)
