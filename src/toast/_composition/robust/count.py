"""The number of cell types: the largest simplex in which every component is distinct and needed."""

import numpy as np

from .modules import LEAST_NOISE
from .search import Candidates, Simplex

PATIENCE = 3  # larger numbers that are tried after the best so far


def scan(candidates: Candidates, most: int, rng: np.random.Generator) -> dict[int, float]:
    """The score of the best simplex of each size from 2 on."""
    scores: dict[int, float] = {}
    for k in range(2, most + 1):
        scores[k] = _score(candidates.best(k, rng, n_rounds=3))
        if k >= max(8, max(scores, key=scores.__getitem__) + PATIENCE):
            break
    return scores


def need(simplex: Simplex) -> np.ndarray:
    """For each component, how many times worse the others cancel without it."""
    correlation = _correlation(simplex)
    others = [np.delete(np.delete(correlation, j, 0), j, 1) for j in range(len(correlation))]
    return np.linalg.eigvalsh(others)[:, 0] / np.linalg.eigvalsh(correlation)[0]


def _score(simplex: Simplex) -> float:
    """Merging cell types keeps a simplex valid, so size is rewarded. A second small eigenvalue shows a duplicate."""
    second = np.linalg.eigvalsh(_correlation(simplex))[1]
    distinct, needed = min(second, 0.8) / 0.8, min(need(simplex).min(), 2.5) / 2.5
    return simplex.score + 14 * np.log(len(simplex.weights)) + 12 * np.log(distinct) + 4 * np.log(needed)


def _correlation(simplex: Simplex) -> np.ndarray:
    modules = simplex.modules
    return modules.signals @ modules.signals.T + np.diag(modules.noise - LEAST_NOISE + 0.003)
