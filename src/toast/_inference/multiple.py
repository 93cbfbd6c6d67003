"""Control of the false discovery rate."""

from functools import partial

import numpy as np

from .._matrix import on_threads


def benjamini_hochberg(pvalues: np.ndarray, n_tests: int = 0) -> np.ndarray:
    """Adjusted p-values. NaN stays NaN and is no test. Those of `n_tests` that are not among them count as 1."""
    untested = np.isnan(pvalues)
    n = len(pvalues) - int(np.count_nonzero(untested))
    order = np.argsort(np.where(untested, 2, pvalues))[:n]  # NaN would disable the vectorised sort
    adjusted = np.full(len(pvalues), np.nan)
    scaled = pvalues[order] * (max(n, n_tests) / np.arange(1, n + 1))
    adjusted[order] = np.minimum.accumulate(scaled[::-1])[::-1].clip(max=1)
    return adjusted


def adjust_columns(pvalues: np.ndarray) -> np.ndarray:
    return np.array(list(on_threads([partial(benjamini_hochberg, column) for column in pvalues.T]))).T
