"""What the loops read and the memory they work in. n samples, p coefficients, K cell types, C variance parameters."""

import math
from typing import NamedTuple

import numpy as np

# The range of the values, which sets how a variance grows with a level.
SIGNED, POSITIVE, FRACTION = range(3)


class Layout(NamedTuple):
    """A study's design. Its rows are the K proportions, then each type's covariate terms, then the shared terms."""

    design: np.ndarray  # p x n
    bounds: np.ndarray  # K + 1: the covariate terms of type k are the rows bounds[k] to bounds[k + 1]
    covariates: np.ndarray  # m x n, uncorrelated and of unit variance
    per_read: np.ndarray  # n: the value of one read, or zeros if the values are no counts
    support: int
    model_df: float  # what the variance model counts for against the sandwich estimate


class Prior(NamedTuple):
    """What the features have in common.

    The C parameters are the log variances of the K cell types, of noise and of whole-sample variation,
    then the slopes of the log variance on the m covariates.
    """

    mean: np.ndarray  # C
    root: np.ndarray  # C x C; root @ root.T is the precision, which leaves the overall scale free
    weight: np.ndarray  # n: of each sample in a typical feature
    odds_mean: float  # of the log odds of the share of variance that a subject's samples have in common
    odds_variance: float
    information: float  # what one sample tells about variances, where an independent one tells 1
    bias: np.ndarray  # p x K: the error in the coefficients per unit of each type's level


class Fit(NamedTuple):
    """A weighted least-squares fit."""

    weight: np.ndarray  # n; zero where the value is missing
    rows: np.ndarray  # p x n: an orthonormal basis of the weighted design
    factor: np.ndarray  # p x p: the weighted design is L @ rows
    leverage: np.ndarray  # n
    residual: np.ndarray  # n, weighted
    scores: np.ndarray  # p: the weighted values in that basis
    unit_variance: np.ndarray  # p: of each coefficient, for a residual variance of 1; kept for the first fit only


class Errors(NamedTuple):
    """The variance of each sample."""

    parameters: np.ndarray  # C
    basis: np.ndarray  # (K + 2) x n: the variance that one unit of each component adds
    poisson: np.ndarray  # n
    room: np.ndarray  # n: the reciprocal of the squared distance from the fitted value to the end of the range
    variance: np.ndarray  # n
    shares: np.ndarray  # C x n: the derivatives of the log variance
    factor: np.ndarray  # C x C, of twice the parameters' posterior precision
    damping: np.ndarray  # n: what the variance is multiplied by for leverage; infinite where the value is missing
    inflation: np.ndarray  # n: the same, for leverage and outliers together


class Results(NamedTuple):
    """One row per feature; T contrasts, which have R rows in all."""

    coef: np.ndarray  # p
    profile: np.ndarray  # K: each type's level, fitted without covariates
    variance: np.ndarray  # the mean over samples
    estimate: np.ndarray  # R
    stat: np.ndarray  # T
    se: np.ndarray  # T; of the first row
    df: np.ndarray  # T
    parameters: np.ndarray  # C
    odds: np.ndarray  # 2: the estimate and its variance
    parameter_factor: np.ndarray  # C x C, or nothing
    estimate_root: np.ndarray  # R x p, or nothing; root @ root.T is the covariance of the estimates


class Work(NamedTuple):
    """Memory that each feature uses afresh. q is the most rows of a contrast."""

    typical: Fit  # with the prior's weights and no gaps; its basis serves every complete feature
    fit: Fit
    errors: Errors
    values: np.ndarray  # n: the feature over its root mean square, and zero where it is missing
    miss: np.ndarray  # n
    doubt: np.ndarray  # n
    system: np.ndarray  # (C + 1) x at least n + C + 2
    traits: np.ndarray  # 6 x n
    roots: np.ndarray  # q x p
    contrast_factor: np.ndarray  # q x q
    directions: np.ndarray  # q x n
    subject_covariance: np.ndarray  # (K + 2) x (K + 2)
    subject_state: np.ndarray  # (K + 2) x (p + 1)
    coef: np.ndarray  # p
    scratch: np.ndarray  # 3 x as many


def aligned_zeros(*shapes: int | tuple[int, ...]) -> list[np.ndarray]:
    """Arrays that start on a cache line, where vector instructions run a third faster."""
    sizes = [shape if isinstance(shape, int) else math.prod(shape) for shape in shapes]
    memory = np.zeros(sum(sizes) + 8 * len(sizes) + 8)
    start, arrays = -memory.ctypes.data % 64 // 8, []
    for shape, size in zip(shapes, sizes, strict=True):
        arrays.append(memory[start : start + size].reshape(shape))
        start += size + -size % 8
    return arrays


def empty_work(layout: Layout, c: int, q: int) -> Work:
    (p, n), k = layout.design.shape, len(layout.bounds) + 1
    wide = (n + c + 9) // 8 * 8
    typical, fit = (Fit(*aligned_zeros(n, (p, n), (p, p), n, n, p, p)) for _ in range(2))
    errors = Errors(*aligned_zeros(c, (k, n), n, n, n, (c, n), (c, c), n, n))
    rest = aligned_zeros(n, n, n, (c + 1, wide), (6, n), (q, p), (q, q), (q, n), (k, k), (k, p + 1), p, (3, wide))
    return Work(typical, fit, errors, *rest)
