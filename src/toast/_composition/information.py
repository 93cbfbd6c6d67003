"""AIC and BIC of low-rank fits, as RefFreeEWAS's EstDimIC defines them."""

import numpy as np

from .._matrix import Matrix
from .._matrix.gaps import filled

MOST_SAMPLES = 5000  # the exact SVD needs every product of two samples


def information_criterion(matrix: Matrix, most: int, method: str) -> dict[int, float]:
    """For ranks 0 to `most`. Gaps count as their feature's mean, and features that fit exactly are left out."""
    n = matrix.n_samples
    if n > MOST_SAMPLES:
        raise ValueError(f"AIC and BIC are limited to {MOST_SAMPLES:,} samples. Use the default method.")
    (gram,) = matrix.sum(lambda block: (_gram(filled(block)),), label="finding factors")
    factors = np.linalg.eigh(gram)[1][:, ::-1][:, : min(most, n - 2)].copy()
    log_variances, p = matrix.sum(lambda block: _log_variances(filled(block), factors), label="measuring the fit")
    if not p:
        raise ValueError("No feature varies beyond a low-rank fit, so AIC and BIC are undefined. Check the matrix.")
    penalty = 2 if method == "aic" else np.log(n)
    return {k: float(penalty * (p + k * (p + n)) + p * n + n * total) for k, total in enumerate(log_variances)}


def _gram(block: np.ndarray) -> np.ndarray:
    return block.T @ block


def _log_variances(block: np.ndarray, factors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    squares = np.einsum("ij,ij->i", block, block)[:, None]
    residuals = np.hstack([squares, squares - np.cumsum((block @ factors) ** 2, axis=1)])
    inexact = residuals[:, -1] > 1e-12 * squares[:, 0]
    return np.log(residuals[inexact] / block.shape[1]).sum(axis=0), inexact.sum()
