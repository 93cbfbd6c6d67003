"""Proportions from known profiles. Each method fits every sample on its own.

A method takes samples x features values, with NaN where one is missing, and returns samples x cell types amounts.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from .._kernels.constrained import normal_equations, solve_box, solve_simplex
from .._kernels.unconstrained import solve_free
from .._matrix import Matrix, on_threads, progress
from .fit import agreement, mixture_agreement, varies
from .informative import Reference, typical_level
from .solvers import shares

HUBER = 1.345
MAD_OF_NORMAL = 0.6745
MAX_STEPS = 50
TOLERANCE = 1e-4  # of the change in residuals, relative to their size
BATCH_VALUES = 2**24  # read at once
PART_VALUES = 2**16  # fitted at once, in the processor's cache
BRIEF_VALUES = 2**21  # a direct solve of fewer is done before parts and threads pay


def deconvolve(
    matrix: Matrix, average: Callable[[np.ndarray], np.ndarray], reference: Reference, method: str
) -> tuple[np.ndarray, np.ndarray]:
    """Proportions and each sample's fit. `average` turns the features of `matrix` into those of `reference`.

    A sample that cannot be fitted gets a row of zeros.
    """
    solve = {"auto": robust, "rpc": rpc, "cp": nnls if matrix.scale == "counts" else cp, "lsfit": lsfit}[method]

    def fit(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        amounts = solve(values, reference)
        if matrix.has_missing:
            amounts[np.sum(~np.isnan(values), axis=1) <= amounts.shape[1] + 1] = 0
        if reference.is_beta:
            fits = mixture_agreement(values, amounts, reference.profiles)
        else:
            values = np.sqrt(np.maximum(values, 0))
            fits = agreement(values, np.sqrt(np.maximum(amounts @ reference.profiles.T, 0)))
        unrelated = np.flatnonzero(fits < 1e-3)  # only these can be constant
        amounts[unrelated[~varies(values[unrelated])]] = 0
        return shares(amounts), fits

    results: list[tuple[np.ndarray, np.ndarray]] = []
    batch, part = (max(1, size // matrix.n_features) for size in (BATCH_VALUES, PART_VALUES))
    for samples in progress(np.split(np.arange(matrix.n_samples), range(batch, matrix.n_samples, batch)), "fitting"):
        some = matrix if len(samples) == matrix.n_samples else matrix.select(samples=samples)
        values = average(some.take(np.arange(some.n_features))).T
        step = len(values) if solve not in (robust, rpc) and values.size < BRIEF_VALUES else part
        results += on_threads([partial(fit, values[start : start + step]) for start in range(0, len(values), step)])
    proportions, fits = zip(*results, strict=True)
    return np.concatenate(proportions), np.concatenate(fits)


def rpc(values: np.ndarray, reference: Reference) -> np.ndarray:
    """Robust partial correlations (Teschendorff et al. 2017): Huber regression with an intercept."""
    design = _with_intercept(reference.profiles)
    return np.maximum(solve_free(*_huber_equations(design, values, np.ones(len(design))))[:, :-1], 0)


def cp(values: np.ndarray, reference: Reference) -> np.ndarray:
    """Constrained projection (Houseman et al. 2012): least squares on the simplex."""
    return solve_simplex(*normal_equations(reference.profiles, values))


def nnls(values: np.ndarray, reference: Reference) -> np.ndarray:
    """Constrained projection where each sample has a depth of its own."""
    return solve_box(*normal_equations(reference.profiles, values))


def lsfit(values: np.ndarray, reference: Reference) -> np.ndarray:
    """Least squares, dropping the most negative cell type until none is left (Abbas et al. 2009)."""
    gram, targets = normal_equations(reference.profiles, values)
    amounts = solve_free(gram, targets)
    grams = np.broadcast_to(gram, (len(values), *gram.shape[-2:])).copy()
    while len(rows := np.flatnonzero(amounts.min(axis=1) < 0)):
        worst = amounts[rows].argmin(axis=1)
        grams[rows, worst, :] = grams[rows, :, worst] = targets[rows, worst] = 0
        grams[rows, worst, worst] = 1
        amounts[rows] = solve_free(grams[rows], targets[rows])
    return amounts


def robust(values: np.ndarray, reference: Reference) -> np.ndarray:
    """Non-negative Huber regression, with each feature weighted by the inverse of its variance."""
    profiles = reference.profiles
    if reference.is_beta:
        # The intercept takes up a shift between platforms. It has no bound, so it is eliminated before the last solve.
        gram, targets = _huber_equations(_with_intercept(profiles), values, 1 / reference.variances.mean(axis=1))
        means = gram[:, :-1, -1] / gram[:, -1:, -1]
        return solve_box(
            gram[:, :-1, :-1] - means[:, :, None] * gram[:, -1:, :-1], targets[:, :-1] - means * targets[:, -1:]
        )
    # The variance of expression grows with its mean, which a first fit supplies.
    levels = np.maximum(profiles, 0)
    background = typical_level(levels.mean(axis=1)) / 10
    precision = 1 / (levels.mean(axis=1) + background)
    root = np.sqrt(precision)
    amounts = solve_box(*normal_equations(profiles * root[:, None], values * root))
    precision = 1 / (shares(amounts) @ levels.T + background)
    return solve_box(*_huber_equations(profiles, values, precision))


def _with_intercept(profiles: np.ndarray) -> np.ndarray:
    return np.column_stack([profiles, np.ones(len(profiles))])


def _huber_equations(design: np.ndarray, values: np.ndarray, precision: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's normal equations under the weights at which reweighted least squares settles."""
    k = design.shape[1]
    products = (design[:, :, None] * design[:, None, :]).reshape(-1, k * k)
    missing = np.isnan(values)
    precision = np.where(missing, 0, precision)
    values, root = np.ascontiguousarray(np.where(missing, 0, values)), np.sqrt(precision)
    # Missing values have residuals of zero, which sort first.
    n_missing = missing.sum(axis=1, keepdims=True)
    middle = (n_missing + len(design) - np.array([1, 0])) // 2
    exact = 1e-9 * np.abs(values * root).max(axis=1)  # below this, residuals are rounding errors

    gram, targets = np.empty((len(values), k, k)), np.empty((len(values), k))
    rows, weights, previous = np.arange(len(values)), precision, np.zeros_like(values)
    for _ in range(MAX_STEPS + 1):
        gram[rows], targets[rows] = (weights @ products).reshape(-1, k, k), (weights * values) @ design
        residuals = (values - solve_free(gram[rows], targets[rows]) @ design.T) * root
        change, sizes = residuals - previous, np.abs(residuals)
        limit = HUBER / MAD_OF_NORMAL * np.take_along_axis(np.sort(sizes), middle, axis=1).mean(axis=1, keepdims=True)
        moving = np.vecdot(change, change) > TOLERANCE**2 * np.vecdot(previous, previous)
        moving &= limit[:, 0] > exact[rows]
        if not moving.all():
            state = rows, values, precision, root, middle, residuals, sizes, limit
            rows, values, precision, root, middle, residuals, sizes, limit = (each[moving] for each in state)
        if not len(rows):
            break
        weights, previous = precision * (limit / np.maximum(sizes, limit)), residuals
    return gram, targets
