"""Each cell type against the mean of the others."""

import numpy as np

from .._kernels.contrasts import Fit, LeastSquares


def one_against_rest(k: int) -> list[np.ndarray]:
    return list((k * np.eye(k)[:, None] - 1) / (k - 1))


def marker_model(proportions: np.ndarray, *, bound_negative: bool = False) -> LeastSquares:
    return LeastSquares(proportions, one_against_rest(proportions.shape[1]), bound_negative=bound_negative)


def marker_statistics(fit: Fit, floor: float = 0) -> np.ndarray:
    """t for each feature and cell type, with residual variances no smaller than `floor`. 0 where there is none."""
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(fit.effect / np.sqrt(fit.unit_variance * np.maximum(fit.variance, floor)[:, None]))


def marked_type(statistics: np.ndarray) -> np.ndarray:
    """The cell type that each feature sets apart most. Of two types, which always tie, it is the higher."""
    return (np.abs(statistics) + 1e-9 * statistics).argmax(axis=1)


def largest(scores: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest scores, largest first. NaN counts as smallest."""
    candidates = np.arange(len(scores)) if len(scores) < 8 * n else _reaching(scores, scores[::8], n)
    if len(candidates) > 2 * n:
        candidates = candidates[_reaching(scores[candidates], scores[candidates], n)]
    return candidates[np.argsort(-scores[candidates], kind="stable")[:n]]


def _reaching(scores: np.ndarray, some: np.ndarray, n: int) -> np.ndarray:
    """Where `scores` reach the n-th largest of `some` of them: a lower bound for that of all, and cheaper."""
    cutoff = -np.partition(-some, n - 1)[n - 1]
    return np.arange(len(scores)) if np.isnan(cutoff) else np.flatnonzero(scores >= cutoff)
