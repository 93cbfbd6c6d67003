"""How well a sample is explained."""

import numpy as np


def agreement(values: np.ndarray, fitted: np.ndarray) -> np.ndarray:
    """Each sample's correlation between observed and fitted values, or 0 where either is constant."""
    n: np.ndarray | int = values.shape[1]
    if np.isnan(values.sum()):
        seen = ~np.isnan(values)
        values, fitted, n = np.where(seen, values, 0), fitted * seen, np.maximum(seen.sum(axis=1), 1)

    def covariance(a: np.ndarray, b: np.ndarray, a_sum: np.ndarray, b_sum: np.ndarray) -> np.ndarray:
        return np.einsum("ij,ij->i", a, b) - a_sum * b_sum / n

    ones = np.ones(values.shape[1])
    x, y = values @ ones, fitted @ ones
    spread = covariance(values, values, x, x) * covariance(fitted, fitted, y, y)
    return np.clip(covariance(values, fitted, x, y) / np.sqrt(np.where(spread > 0, spread, np.inf)), -1, 1)


def varies(rows: np.ndarray) -> np.ndarray:
    """Which rows hold at least two different values."""
    return np.fmax.reduce(rows, axis=1) > np.fmin.reduce(rows, axis=1)
