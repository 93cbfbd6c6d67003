"""Library sizes, freed of the noise that a few very abundant genes put into total counts."""

import numpy as np

MIN_READS = 10
MIN_FEATURES = 100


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
    for _ in range(3):
        scaled = genes / factors
        fitted = scaled @ basis @ basis.T
        residuals = scaled - fitted
        spread = np.median(np.abs(residuals), axis=1, keepdims=True) + 1e-3
        weight = np.maximum(fitted, 0) / (spread * np.maximum(spread, np.abs(residuals) / 3))
        excess = (weight * residuals).sum(axis=0) / ((weight * fitted).sum(axis=0) + 1e-12)
        factors *= np.clip(1 + excess, 0.25, 4)
    return factors
