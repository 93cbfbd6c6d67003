"""How far each component can be trusted."""

import numpy as np

from .modules import Modules, modules_around
from .pool import Pool, unit
from .search import Candidates
from .traits import leading_share, ranks

N_RESAMPLES = 12
MOST_RESAMPLED = 400
LOOSE = 0.6  # the variance left by a relation among unit signals, from which on it counts for nothing


def marker_strength(pool: Pool, modules: Modules, p: int) -> np.ndarray:
    """Tightness, from 0 for what the tightest module among `p` features of pure noise could reach, to 1.

    It is taken on ranks, so that one bound holds for noise of any distribution, and ties earn nothing.
    """
    from scipy.special import betaincinv, gammaln

    m, n = pool.module_size, pool.n_samples
    seen = ~np.isnan(pool.values[modules.members])  # a filled gap is no evidence
    n_seen = seen.sum(axis=2, keepdims=True)
    ranked = ranks(np.where(seen, pool.signals[modules.members], 2))  # gaps rank last, and are then dropped
    untied_length = np.sqrt(n_seen * (n_seen**2 - 1) / 12)
    tightness = leading_share((ranked + (n - n_seen) / 2) * seen / untied_length)
    dimensions = np.maximum(n_seen.mean(axis=(1, 2)) - 1 - pool.covariates.shape[1], 1)
    log_n_modules = gammaln(p + 1) - gammaln(p - m + 1) - gammaln(m + 1) + m * np.log(2) + np.log(20)
    chance = 1 - betaincinv((m - 1) * dimensions / 2, dimensions / 2, np.exp(-log_n_modules))
    return np.clip((tightness - chance) / (1 - chance + 1e-12), 0, 1)


def distinctness(modules: Modules) -> np.ndarray:
    """Proportions obey one linear relation, their sum. A component is near 0 where it takes part in a second."""
    sizes, relations = np.linalg.eigh(modules.signals @ modules.signals.T)
    exactness = np.clip(1 - sizes[1:] / LOOSE, 0, 1)
    return np.clip(1 - 2 * relations[:, 1:] ** 2 @ exactness, 0, 1)


def stability(pool: Pool, candidates: Modules, proportions: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Each component's mean correlation with its match when half of the samples choose markers and simplex."""
    from scipy.optimize import linear_sum_assignment

    n, k = proportions.shape
    signals = proportions.T - proportions.T @ pool.covariates @ pool.covariates.T
    ranked = np.argsort(candidates.signals[0] ** 2)  # draws go by rank, so the samples' order does not matter
    size = min(max(n // 2, min(n - 1, 2 * k + 2)), MOST_RESAMPLED)
    total = np.zeros(k)
    for _ in range(N_RESAMPLES):
        samples = rng.choice(ranked, size, replace=False)
        part = pool.resampled(samples)
        rival = Candidates(part, modules_around(part, candidates.signals[:, samples])).best(k, rng, n_rounds=2)
        correlation = unit(signals[:, samples]) @ unit(rival.closed).T
        total += correlation[linear_sum_assignment(correlation, maximize=True)].clip(0, 1)
    return total / N_RESAMPLES
