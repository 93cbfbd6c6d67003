"""Empirical Bayes for the variance parameters: a normal prior, fitted to a sample of features by EM."""

import numpy as np

from ..._kernels.robust.state import Prior
from ..._matrix import progress
from .problem import Problem
from .sampling import spaced

SAMPLE_SIZES = (200,) * 9 + (800,) * 3  # for each iteration; the early ones need only point the way
START_WEIGHT = 10  # the starting prior counts for this many features, so a small panel stays near it


def learn_prior(problem: Problem, sample: np.ndarray) -> Prior:
    n_types, count = problem.n_types, problem.n_parameters
    component = np.arange(count) < n_types + 2
    start_mean = np.r_[np.zeros(n_types), -3.0, -3.0, np.zeros(count - n_types - 2)]
    start_covariance = np.diag(np.where(component, 1.5, 0.02))
    start_odds_variance = 3.0
    # The directions that leave the overall scale alone; only they have a prior.
    shape = np.linalg.svd(component[None].astype(float))[2][1:].T

    mean, covariance, odds_mean, odds_variance = start_mean, start_covariance, 0.0, start_odds_variance
    prior = _prior(problem, mean, covariance, shape, odds_mean, odds_variance)
    for size in progress(SAMPLE_SIZES, "learning the prior"):
        fitted = problem.fit_on_threads(sample[spaced(len(sample), size)], prior, parameter_factor=True)
        usable = np.isfinite(fitted.parameters).all(axis=1)
        if not usable.any():
            break
        deviations = (fitted.parameters[usable] - mean) @ shape @ shape.T
        step, covariance = _update(
            deviations, _posterior_covariance(fitted.parameter_factor[usable]), start_mean - mean, start_covariance
        )
        mean = mean + step
        if problem.subjects is not None:
            odds, doubt = fitted.odds[usable].T
            step, spread = _update(odds[:, None] - odds_mean, doubt.sum(), -odds_mean, start_odds_variance)
            odds_mean, odds_variance = odds_mean + step.item(), spread.item()
        prior = _prior(problem, mean, covariance, shape, odds_mean, odds_variance)
    return prior


def _update(
    deviations: np.ndarray, doubt: np.ndarray, to_start: np.ndarray | float, start_covariance: np.ndarray | float
) -> tuple[np.ndarray, np.ndarray]:
    """The step of the mean, lengthened because EM crawls, and the new covariance."""
    total = len(deviations) + START_WEIGHT
    step = (deviations.sum(axis=0) + START_WEIGHT * to_start) / total
    centred = deviations - step
    return 1.5 * step, (centred.T @ centred + doubt + START_WEIGHT * start_covariance) / total


def _posterior_covariance(factors: np.ndarray) -> np.ndarray:
    """The sum over features."""
    lower, diagonal = np.tril(factors), np.arange(factors.shape[1])
    lower[:, diagonal, diagonal] = 1 / np.maximum(lower[:, diagonal, diagonal], 1e-12)
    roots = np.linalg.inv(lower).reshape(-1, len(diagonal))
    return 2 * roots.T @ roots


def _prior(
    problem: Problem, mean: np.ndarray, covariance: np.ndarray, shape: np.ndarray, odds: float, odds_variance: float
) -> Prior:
    design, n_types = problem.layout.design, problem.n_types
    root = shape @ np.linalg.cholesky(np.linalg.inv(shape.T @ covariance @ shape))
    sizes = np.exp(mean[: n_types + 2])
    variance = sizes[:n_types] @ design[:n_types] ** 2 + sizes[n_types:].sum()
    variance *= np.exp(mean[n_types + 2 :] @ problem.layout.covariates)
    repeats = np.ones(1) if problem.subjects is None else np.diff(problem.subjects)
    relatives = (repeats**2).sum() / repeats.sum() - 1
    return Prior(
        mean=mean,
        root=np.column_stack([root, np.zeros(len(root))]),
        weight=variance.mean() / variance,
        odds_mean=odds,
        odds_variance=odds_variance,
        information=1 / (1 + relatives / (1 + np.exp(-odds)) ** 2),
        bias=np.zeros((len(design), n_types)),
    )
