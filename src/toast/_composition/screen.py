"""The regression of every feature on the proportions, at the cost of one float32 product."""

from functools import partial

import numpy as np

from .._kernels.contrasts import LeastSquares, variance_floor
from .._matrix import Matrix
from .markers import largest

_LOST_DIGITS = 1e-3  # below this share of a feature's variance, a float32 residual is not trusted
_MARGIN = 16  # candidates past the cut, so that rounding cannot change who makes it


class Screen:
    """Shortlists markers from a centred float32 copy of the matrix."""

    def __init__(self, matrix: Matrix):
        self.centred, (self.means, self.squares, seen) = matrix.working_copy(_centre, "centring")
        self.n_values = seen.sum()

    def __call__(self, model: LeastSquares, n: int, quantile: float) -> tuple[float, float, np.ndarray]:
        """The whole matrix's RMSE, the variance floor, and features that include each type's `n` best."""
        score = partial(_score, model, *_projections(model))
        rss, variance, *mean_squares = self.centred.map(score, self.means, self.squares, label="scoring features")
        floor = variance_floor(variance, quantile)
        precision = 1 / np.maximum(variance, max(floor, 1e-30))
        shortlist = np.unique([largest(each * precision, n + _MARGIN) for each in mean_squares])
        return float(np.sqrt(rss.sum(dtype=float) / self.n_values)), floor, shortlist


def _centre(block: np.ndarray) -> tuple[np.ndarray, ...]:
    means, seen = block.mean(axis=1), np.full(len(block), block.shape[1])
    if (gapped := np.isnan(means)).any():
        seen[gapped] = (~np.isnan(block[gapped])).sum(axis=1)
        means[gapped] = np.nansum(block[gapped], axis=1) / np.maximum(seen[gapped], 1)
    block -= means[:, None]
    return block.astype(np.float32), means, np.vecdot(block, block).astype(np.float32), seen


def _projections(model: LeastSquares) -> tuple[np.ndarray, np.ndarray, np.ndarray, float]:
    """Proportions need not sum to 1, so the constant that centring removed has a fit and a residual of its own."""
    constant = model.basis.sum(axis=0)
    leftover = 1 - model.basis @ constant
    directions = np.column_stack([model.basis, leftover]).astype(np.float32)
    to_coef = np.column_stack([model.to_coef, model.to_coef @ constant])
    to_statistic = model.rows / np.linalg.norm(model.rows @ model.to_coef, axis=1, keepdims=True)
    return directions, to_coef, to_statistic, float(leftover @ leftover)


def _score(
    model: LeastSquares,
    directions: np.ndarray,
    to_coef: np.ndarray,
    to_statistic: np.ndarray,
    leftover_squares: float,
    centred: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
) -> tuple[np.ndarray, ...]:
    n, k = model.basis.shape
    product = np.ascontiguousarray((centred @ directions).T)
    level = means.astype(np.float32)
    rss = squares - np.einsum("kf,kf->f", product[:k], product[:k])
    rss += level * (2 * product[k] + level * leftover_squares)
    variance = rss / (n - k)
    product[k] = level
    if model.bound_negative:
        mean_squares = np.square(to_statistic @ np.maximum(to_coef @ product, 0), dtype=np.float32)
    else:
        mean_squares = np.square((to_statistic @ to_coef).astype(np.float32) @ product)
    if len(doubtful := np.flatnonzero(~(rss > _LOST_DIGITS * squares))):  # features with gaps too, as theirs is NaN
        fit = model(centred[doubtful] + means[doubtful, None])
        rss[doubtful], variance[doubtful], mean_squares[:, doubtful] = fit.rss, fit.variance, fit.mean_square.T
    return rss, variance, *mean_squares
