"""The false changes that wrong proportions and library sizes bring.

If the proportions err differently in two groups, every feature seems to change by one and the same linear
function of its profile. Most features do not change, so a robust regression across features finds that function.
"""

import numpy as np
from scipy.special import chdtri

from ..._kernels.robust.state import Prior, Results
from .problem import Problem

ITERATIONS = 30
FEATURES_PER_SLOPE = 10


def learn_bias(problem: Problem, prior: Prior, sample: Results) -> np.ndarray:
    """Coefficients x cell types: the error in a feature's coefficients per unit of each of its levels."""
    design, k = problem.layout.design, problem.n_types
    bias = np.zeros((len(design), k))
    # Errors in proportions sum to zero, so they act through differences between levels; library sizes scale all levels.
    acting = np.eye(k) if problem.layout.per_read.any() else np.linalg.svd(np.ones((1, k)))[2][1:].T
    if len(design) == k or not acting.size:
        return bias

    root = np.linalg.cholesky((design * prior.weight) @ design.T)
    usable = np.isfinite(sample.coef).all(axis=1)
    noise = np.sqrt(sample.variance[usable, None])
    changes = sample.coef[usable, k:] @ root[k:, k:] / noise
    level_root = np.linalg.inv(root[:k, :k]) @ acting
    to_scores = acting @ np.linalg.inv(np.linalg.cholesky(level_root.T @ level_root)).T
    profiles = sample.profile[usable] @ to_scores / noise

    # A true change also moves the pooled profile, by about as much. Only a far stronger profile is evidence.
    strong = (profiles**2).sum(axis=1) > 4 * (changes**2).sum(axis=1) + chdtri(acting.shape[1], 1e-6)
    if strong.sum() < FEATURES_PER_SLOPE * acting.shape[1]:
        return bias
    slopes = _robust_slopes(profiles[strong], changes[strong])
    # The pooled profile is the fit's first scores, so the levels move with the changes and it stays as it is.
    return np.linalg.solve(root.T, np.vstack([np.zeros((k, k)), (to_scores @ slopes).T]))


def _robust_slopes(x: np.ndarray, y: np.ndarray) -> np.ndarray:
    """Bisquare regression of whole rows of `y`, started from no slope and shrunk as far as noise explains it."""
    slopes = np.zeros((x.shape[1], y.shape[1]))
    reach = chdtri(y.shape[1], 1e-4) / chdtri(y.shape[1], 0.5)
    # No single feature may set a slope.
    strength = (x**2).sum(axis=1)
    bounded = np.minimum(1, np.quantile(strength, 0.9) / strength)
    columns = np.ascontiguousarray(x.T)
    for _ in range(ITERATIONS):
        misfit = np.einsum("ij,ij->i", errors := y - x @ slopes, errors)
        typical = max(np.median(misfit), 1e-12)
        weight = bounded * np.maximum(1 - misfit / (reach * typical), 0) ** 2
        weighted = columns * weight
        slopes = np.linalg.lstsq(weighted @ x, weighted @ y)[0]
    explained = weight @ ((x @ slopes) ** 2).sum(axis=1)
    by_chance = 3 * x.shape[1] * typical
    return slopes * (1 - by_chance / explained) if explained > by_chance else 0 * slopes
