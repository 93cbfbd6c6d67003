"""Wald tests that allow for estimated weights, skewed errors and a wrong variance model."""

import numpy as np

from . import inlined
from .fit import SLACK
from .rows import dot, factorise, forward_solve, project, subtract, whiten
from .state import Errors, Fit

# The share of a gamma distribution's kurtosis that is left to allow for, once outliers have lost weight.
SKEW = 0.3
MIN_DF = 0.1


@inlined
def describe_samples(fit: Fit, errors: Errors, traits: np.ndarray) -> None:
    """What every contrast needs of each sample. Leaves `errors.shares` in units of the parameters' uncertainty."""
    weight, leverage, residual = fit.weight, fit.leverage, fit.residual
    variance, inflation, room = errors.variance, errors.inflation, errors.room
    whiten(errors.shares, len(errors.shares), errors.factor, traits[1])
    squares = df = 0.0
    for i in range(len(weight)):
        squares += residual[i] ** 2
        df += (1 - leverage[i]) * (weight[i] > 0) / errors.damping[i]
    per_scale = df / (squares + 1e-300)
    for i in range(len(weight)):
        free = max(1 - leverage[i], SLACK)
        traits[0, i] = weight[i] * variance[i] * inflation[i] if weight[i] > 0 else 0.0
        traits[1, i] *= 2 * free
        traits[2, i] = free
        traits[3, i] = residual[i] ** 2 * per_scale / free
        traits[4, i] = 1 / free
        traits[5, i] = variance[i] * room[i]


@inlined
def aim(contrast: np.ndarray, fit: Fit, roots: np.ndarray, factor: np.ndarray) -> bool:
    """The contrast's rows in the basis of the fit, and the factor of their covariance. False if not estimable."""
    count, p = contrast.shape
    for r in range(count):
        for j in range(p):
            roots[r, j] = contrast[r, j]
        if forward_solve(fit.factor, p, roots[r]) > 1e-10 * dot(contrast[r], contrast[r]):
            return False
    return factorise(roots, count, factor) == count


@inlined
def log_volume(factor: np.ndarray, count: int) -> float:
    """The log of the geometric mean variance that a factor stands for."""
    total = 0.0
    for r in range(count):
        total -= 2 * np.log(factor[r, r])
    return total / count


@inlined
def locate(
    fit: Fit, roots: np.ndarray, factor: np.ndarray, count: int, directions: np.ndarray, influence: np.ndarray
) -> None:
    """Orthonormal directions of a contrast among the samples, and each sample's share of its variance."""
    for r in range(count):
        for i in range(len(influence)):
            directions[r, i] = 0.0
        subtract(fit.rows, len(fit.rows), roots[r], directions[r])
    whiten(directions, count, factor, influence)
    for i in range(len(influence)):
        influence[i] *= 1 / count


@inlined
def weigh_evidence(
    influence: np.ndarray, count: int, traits: np.ndarray, shares: np.ndarray, work: np.ndarray
) -> tuple[float, float, float, float, float, float]:
    """Averages over the samples that carry a contrast.

    Returns the variance under the final parameters over that under the weights; what estimating the weights adds
    to it; the variance of its log; the sandwich estimate over the model's, with its degrees of freedom; and
    the kurtosis of the estimate, over 6, if the errors are gamma-like.
    """
    project(shares, len(shares), influence, work)
    uncertainty = 0.0
    for c in range(len(shares)):
        uncertainty += 2 * work[c] ** 2
    project(traits, 4, influence, work)
    concentration = kurtosis = 0.0
    for i in range(len(influence)):
        concentration += influence[i] ** 2 * traits[4, i]
        kurtosis += influence[i] ** 2 * traits[5, i]
    # The prior absorbs half of what noisy weights cost one estimate; several also differ in how well each is known.
    added = max(work[1] - uncertainty * work[2], 0.0) * (1 - 0.5 / count)
    return work[0], added, uncertainty, work[3], 1 / concentration, count * kurtosis


@inlined
def moderate(
    model_df: float, uncertainty: float, sandwich: float, sandwich_df: float, kurtosis: float
) -> tuple[float, float]:
    """The factor on the model's variance, and the degrees of freedom of the test."""
    trust = sandwich_df / (sandwich_df + model_df)
    inverse_df = (1 - trust**2) * uncertainty / 2 + trust**2 / sandwich_df + SKEW * kurtosis
    return 1 + trust * (sandwich - 1), max(1 / inverse_df, MIN_DF)
