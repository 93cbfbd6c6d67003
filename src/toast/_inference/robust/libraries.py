"""Library sizes, freed of the noise that a few very abundant genes put into total counts."""

from functools import partial

import numpy as np

from ..._matrix import on_threads

MIN_READS = 10
MIN_FEATURES = 100
VALUES_PER_TASK = 2**16


def size_factors(sample: np.ndarray, design: np.ndarray, library_sizes: np.ndarray) -> np.ndarray:
    """By how much each sample's counts per million stand above their fitted values, in a typical gene.

    What the design explains stays in place, so no effect is lost here.
    """
    factors = np.ones(len(design))
    genes = sample[(sample * library_sizes).mean(axis=1) >= MIN_READS * 1e6]
    if len(genes) < MIN_FEATURES:
        return factors
    basis = np.linalg.qr(design)[0]
    genes = genes / genes.mean(axis=1, keepdims=True)
    parts = np.array_split(genes, 1 + genes.size // VALUES_PER_TASK)
    for _ in range(3):
        above, expected = np.sum(list(on_threads([partial(_weighted_sums, part, factors, basis) for part in parts])), 0)
        factors *= np.clip(1 + above / (expected + 1e-12), 0.25, 4)
    return factors


def _weighted_sums(genes: np.ndarray, factors: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """For each sample, of the residuals and of the fitted values."""
    scaled = genes / factors
    fitted = scaled @ basis @ basis.T
    residuals = scaled - fitted
    distance, n = np.abs(residuals), len(basis)
    spread = np.sort(distance)[:, [(n - 1) // 2, n // 2]].mean(axis=1, keepdims=True) + 1e-3  # thrice np.median's speed
    weight = np.maximum(fitted, 0) / (spread * np.maximum(spread, distance / 3))
    return np.array([np.einsum("ij,ij->j", weight, values) for values in (residuals, fitted)])
