"""Ordinary least squares with contrasts for each feature: the model of both marker selection and the classic test."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from . import jit

# In an orthonormal basis the Gram matrix of the observed samples has eigenvalues in [0, 1]. The ridge lets a
# singular one factorise, and leaves what the samples cannot estimate with an unmistakably large variance.
_RIDGE = 1e-12
_SINGULAR = 1e-8


class Fit(NamedTuple):
    """By feature. The last three have a column for each contrast."""

    coef: np.ndarray
    rss: np.ndarray
    df: np.ndarray
    mean_square: np.ndarray  # F times the residual variance
    effect: np.ndarray  # NaN for a contrast of several rows
    unit_variance: np.ndarray  # of the effect, for a residual variance of 1

    @property
    def variance(self) -> np.ndarray:
        return self.rss / np.where(self.df > 0, self.df, np.nan)


class LeastSquares:
    """Fits blocks of features on one design of full rank, each feature on its observed samples."""

    def __init__(self, design: np.ndarray, contrasts: Sequence[np.ndarray] = (), *, bound_negative: bool = False):
        basis, triangle = np.linalg.qr(design)
        self.basis = np.ascontiguousarray(basis)
        self.to_coef = np.ascontiguousarray(np.linalg.inv(triangle))
        self.rows = np.ascontiguousarray(np.vstack([np.empty((0, design.shape[1])), *contrasts]))
        self.starts = np.cumsum([0, *map(len, contrasts)])
        self.bound_negative = bound_negative

    def __call__(self, block: np.ndarray) -> Fit:
        n, p, n_rows, n_contrasts = len(block), self.basis.shape[1], len(self.rows), len(self.starts) - 1
        fit = Fit(block @ self.basis, np.empty(n), np.empty(n), *np.empty((3, n, n_contrasts)))
        model = self.basis, self.to_coef, self.rows, self.rows @ self.to_coef, self.starts, self.bound_negative
        scratch = np.empty((p, p)), np.empty((n_rows, p)), np.empty((2, n_rows, n_rows)), np.empty(n_rows)
        _fit(block, *model, *scratch, *fit)
        return fit


def variance_floor(variance: np.ndarray, quantile: float) -> float:
    """The paper's guard against features whose residual variance is tiny by chance."""
    known = variance[~np.isnan(variance)] if quantile else ()
    if not len(known):
        return 0.0
    below, weight = divmod(quantile * (len(known) - 1), 1)  # as np.quantile does, which takes five times as long
    upper = np.partition(known, int(below))[int(below) :]
    return float(upper[0] + weight * (upper[1:].min() - upper[0])) if weight else float(upper[0])


@jit
def cholesky(matrix: np.ndarray, start: int, stop: int) -> None:
    """Factorise the lower triangle of `matrix[start:stop, start:stop]` in place."""
    for i in range(start, stop):
        for j in range(start, i + 1):
            value = matrix[i, j]
            for k in range(start, j):
                value -= matrix[i, k] * matrix[j, k]
            matrix[i, j] = value / matrix[j, j] if j < i else np.sqrt(max(value, 1e-16 * matrix[i, i]))


@jit
def substitute(factor: np.ndarray, vector: np.ndarray, start: int, stop: int) -> None:
    """Solve with that lower triangle, in place."""
    for i in range(start, stop):
        value = vector[i]
        for k in range(start, i):
            value -= factor[i, k] * vector[k]
        vector[i] = value / factor[i, i]


@jit
def _fit_observed(y: np.ndarray, basis: np.ndarray, gram: np.ndarray, coordinates: np.ndarray) -> int:
    """Fit a feature with gaps. Leaves the Cholesky factor in `gram`, and returns the number of gaps."""
    n, p = basis.shape
    gaps = 0
    for a in range(p):
        coordinates[a] = 0.0
        for b in range(a + 1):
            gram[a, b] = 1 + _RIDGE if a == b else 0.0
    for i in range(n):
        if np.isnan(y[i]):
            gaps += 1
            for a in range(p):
                for b in range(a + 1):
                    gram[a, b] -= basis[i, a] * basis[i, b]
        else:
            for a in range(p):
                coordinates[a] += y[i] * basis[i, a]
    cholesky(gram, np.intp(0), p)  # a literal 0 would compile it a second time
    substitute(gram, coordinates, np.intp(0), p)
    for a in range(p - 1, -1, -1):
        for b in range(a + 1, p):
            coordinates[a] -= gram[b, a] * coordinates[b]
        coordinates[a] /= gram[a, a]
    return gaps


@jit
def _factor_covariances(rows: np.ndarray, starts: np.ndarray, factor: np.ndarray) -> None:
    """The Cholesky factor of R R' for the rows R of each contrast, along the diagonal of `factor`."""
    for c in range(len(starts) - 1):
        for a in range(starts[c], starts[c + 1]):
            for b in range(starts[c], a + 1):
                value = 0.0
                for k in range(rows.shape[1]):
                    value += rows[a, k] * rows[b, k]
                factor[a, b] = value
        cholesky(factor, starts[c], starts[c + 1])


@jit
def _fit(
    block: np.ndarray,
    basis: np.ndarray,
    to_coef: np.ndarray,
    rows: np.ndarray,
    basis_rows: np.ndarray,
    starts: np.ndarray,
    bound_negative: bool,
    gram: np.ndarray,
    whitened: np.ndarray,
    factors: np.ndarray,
    estimates: np.ndarray,
    coef: np.ndarray,
    rss: np.ndarray,
    df: np.ndarray,
    mean_square: np.ndarray,
    effect: np.ndarray,
    unit_variance: np.ndarray,
) -> None:
    """`coef` comes in as each feature's coordinates in the orthonormal basis."""
    n, p = basis.shape
    _factor_covariances(basis_rows, starts, factors[0])
    for f in range(len(block)):
        gaps, rank, total, residual = 0, p, 0.0, 0.0
        if np.isnan(coef[f, 0]):
            gaps = _fit_observed(block[f], basis, gram, coef[f])
            for a in range(p):
                rank -= gram[a, a] ** 2 < _SINGULAR
            for r in range(len(rows)):
                for a in range(p):
                    whitened[r, a] = basis_rows[r, a]
                substitute(gram, whitened[r], np.intp(0), p)
            _factor_covariances(whitened, starts, factors[1])
        else:
            for i in range(n):
                total += block[f, i] ** 2
            residual = total
            for a in range(p):
                residual -= coef[f, a] ** 2
        if residual <= 1e-6 * total:  # there are gaps, or the difference lost too many digits
            total, residual = 0.0, 0.0
            for i in range(n):
                value = block[f, i]
                if not np.isnan(value):
                    total += value**2
                    for a in range(p):
                        value -= basis[i, a] * coef[f, a]
                    residual += value**2
        rss[f] = max(residual, 1e-20 * total)  # an exact fit must not turn rounding errors into effects
        df[f] = n - gaps - rank

        for a in range(p):
            value = 0.0
            for b in range(a, p):
                value += to_coef[a, b] * coef[f, b]
            coef[f, a] = max(value, 0.0) if bound_negative else value
        own = min(gaps, 1)
        for c in range(len(starts) - 1):
            start, stop = starts[c], starts[c + 1]
            squares, first = 0.0, np.nan
            for r in range(start, stop):
                value = 0.0
                for a in range(p):
                    value += rows[r, a] * coef[f, a]
                if factors[own, r, r] ** 2 * _SINGULAR > factors[0, r, r] ** 2:
                    value = np.nan
                first = value if stop - start == 1 else np.nan
                for k in range(start, r):
                    value -= factors[own, r, k] * estimates[k]
                estimates[r] = value / factors[own, r, r]
                squares += estimates[r] ** 2
            mean_square[f, c], effect[f, c] = squares / (stop - start), first
            unit_variance[f, c] = np.nan if np.isnan(first) else factors[own, start, start] ** 2
        if rank < p:
            for a in range(p):
                coef[f, a] = np.nan
