"""Control of the false discovery rate."""

from functools import partial

import numpy as np

from .._matrix import on_threads


def benjamini_hochberg(pvalues: np.ndarray) -> np.ndarray:
    """Adjusted p-values. NaN stays NaN and does not count as a test, which SciPy's version does not allow."""
    untested = np.isnan(pvalues)
    n = len(pvalues) - np.count_nonzero(untested)
    order = np.argsort(np.where(untested, 2, pvalues))[:n]  # NaN would disable the vectorised sort
    adjusted = np.full(len(pvalues), np.nan)
    adjusted[order] = np.minimum.accumulate((pvalues[order] * (n / np.arange(1, n + 1)))[::-1])[::-1]
    return adjusted


def adjust_columns(pvalues: np.ndarray) -> np.ndarray:
    return np.array(list(on_threads([partial(benjamini_hochberg, column) for column in pvalues.T]))).T
