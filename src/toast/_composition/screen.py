"""The regression of every feature on the proportions, at the cost of one float32 product."""

import numpy as np

from .._kernels.contrasts import LeastSquares, variance_floor
from .._kernels.products import project
from .._matrix import Matrix, gaps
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
        score = _Score(model)
        rss, variance, *mean_squares = self.centred.map(score, self.means, self.squares, label="scoring features")
        floor = variance_floor(variance, quantile)
        precision = 1 / np.maximum(variance, max(floor, 1e-30))
        shortlist = np.unique([largest(each * precision, n + _MARGIN) for each in mean_squares])
        return float(np.sqrt(rss.sum(dtype=float) / self.n_values)), floor, shortlist


def _centre(block: np.ndarray) -> tuple[np.ndarray, ...]:
    means, seen = gaps.means(block)
    block -= means[:, None]
    return block.astype(np.float32), means, np.vecdot(block, block).astype(np.float32), seen


class _Score:
    """Residual sums and contrasts of a centred block, from its product with K directions.

    Proportions need not sum to 1, so the mean that centring removed has a fit and a residual of its own. The basis is
    turned until its first direction is that fit. The mean then enters through small terms only, and nothing cancels.
    """

    def __init__(self, model: LeastSquares):
        self.model = model
        constant = model.basis.sum(axis=0)
        turn = np.linalg.qr(constant[:, None], "complete")[0]
        self.length = float(constant @ turn[:, 0])
        self.leftover = float(np.sum((1 - model.basis @ constant) ** 2))
        directions = model.basis @ turn
        self.directions = (directions - directions.mean(axis=0)).T
        self.to_coef = model.to_coef @ turn
        self.to_statistic = model.rows / np.linalg.norm(model.rows @ model.to_coef, axis=1, keepdims=True)

    def __call__(self, centred: np.ndarray, means: np.ndarray, squares: np.ndarray) -> tuple[np.ndarray, ...]:
        n, k = self.model.basis.shape
        product, level = project(centred, self.directions), means.astype(np.float32)
        rss = squares - np.einsum("kf,kf->f", product, product)
        rss += level * (level * self.leftover - 2 * self.length * product[0])
        variance = rss / (n - k)
        product[0] += self.length * level
        if self.model.bound_negative:
            mean_squares = np.square(self.to_statistic @ np.maximum(self.to_coef @ product, 0), dtype=np.float32)
        else:
            mean_squares = np.square((self.to_statistic @ self.to_coef).astype(np.float32) @ product)
        if len(doubtful := np.flatnonzero(~(rss > _LOST_DIGITS * squares))):  # also those with gaps, whose rss is NaN
            fit = self.model(centred[doubtful] + means[doubtful, None])
            rss[doubtful], variance[doubtful], mean_squares[:, doubtful] = fit.rss, fit.variance, fit.mean_square.T
        return rss, variance, *mean_squares
