"""From centred signals to proportions: correlation fixes neither a proportion's zero nor its scale."""

import numpy as np

from ..solvers import shares
from .pool import Pool, top, unit

TOWARDS_MARKERS = 0.75  # where a zero is put between its two bounds, on a log scale


def proportions(pool: Pool, signals: np.ndarray, prior_means: np.ndarray | None) -> np.ndarray:
    """Samples x K, from K signals that sum to zero in each sample."""
    nearest, farthest = zero_bounds(pool, signals)
    zeros = nearest ** (1 - TOWARDS_MARKERS) * farthest**TOWARDS_MARKERS
    if prior_means is None:
        return _by_amount(shares(np.maximum(signals.T + zeros, 0)), pool.sizes)
    means = np.empty(len(zeros))
    means[np.argsort(zeros)] = np.sort(prior_means)
    # One factor is left to find. Known means narrow it down, since every type's bounds apply to it.
    total = np.median([zeros.sum(), (nearest / means).max(), (farthest / means).min()])
    estimate = _by_amount(shares(np.maximum(signals.T + total * means, 0)), pool.sizes)
    for _ in range(20):
        estimate = shares(estimate * means / estimate.mean(axis=0))
    return estimate


def zero_bounds(pool: Pool, signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """How far below its mean each signal's zero may lie.

    No sample holds less than none of a cell type, and no marker's line leaves the scale before the type is gone.
    """
    adjusted = signals - signals @ pool.covariates @ pool.covariates.T  # as the pool's features are
    lengths = np.linalg.norm(adjusted, axis=1)
    nearest = np.maximum(-np.quantile(signals, 0.01, axis=1), 0.1 * lengths / pool.n_samples**0.5)
    correlation = unit(adjusted) @ pool.signals.T
    near = top(np.abs(correlation), min(3 * pool.module_size, len(pool.features)))
    correlation = np.take_along_axis(correlation, near, 1)
    contrast = np.where(correlation > 0, pool.contrast[near, 0], pool.contrast[near, 1]) * np.abs(correlation)
    contrast *= correlation**2 / (correlation**2).max(axis=1, keepdims=True)
    clearest = np.sort(contrast)[:, -min(3, pool.module_size - 1) :].mean(axis=1)
    return nearest, np.clip(lengths / np.maximum(clearest, 1e-12), nearest, 20 * nearest)


def _by_amount(of_signal: np.ndarray, sizes: np.ndarray) -> np.ndarray:
    """Shares of the mixture from shares of its intensity, as far as the samples' sizes show unequal yields."""
    n, k = of_signal.shape
    inverse = (1 / sizes) / np.mean(1 / sizes)
    amounts = np.linalg.lstsq(of_signal, inverse)[0]
    explained, residual = np.sum((of_signal @ amounts - 1) ** 2), np.sum((inverse - of_signal @ amounts) ** 2)
    if explained < 1e-12:
        return of_signal
    certainty = max(0, 1 - 5 * (residual / (n - k)) / (explained / (k - 1)))
    return shares(of_signal * np.clip(1 + certainty * (amounts - 1), 0.1, 10))
