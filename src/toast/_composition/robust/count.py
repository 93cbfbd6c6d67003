"""The number of cell types: the largest simplex in which every component is distinct and needed."""

import numpy as np

from .modules import LEAST_NOISE
from .search import Candidates, Simplex

PATIENCE = 3  # larger numbers that are tried after the best so far
# Fitted on mixtures with a known answer, like the weights of the criterion.
SIZE_WEIGHT, DISTINCT_WEIGHT, NEED_WEIGHT, PAIR_BONUS = 22, 30, 2, 3


def scan(candidates: Candidates, most: int, rng: np.random.Generator) -> dict[int, float]:
    """The score of the best simplex of each size from 2 on."""
    scores: dict[int, float] = {}
    for k in range(2, most + 1):
        scores[k] = _score(candidates.best(k, rng))
        if k >= max(8, max(scores, key=scores.__getitem__) + PATIENCE):
            break
    return scores


def _score(simplex: Simplex) -> float:
    """Merging cell types keeps a simplex valid, so size is rewarded."""
    modules, k = simplex.modules, len(simplex.weights)
    correlation = modules.signals @ modules.signals.T + np.diag(modules.noise - LEAST_NOISE + 0.003)
    first, second = np.linalg.eigvalsh(correlation)[:2]
    without_each = np.linalg.eigvalsh([np.delete(np.delete(correlation, j, 0), j, 1) for j in range(k)])[:, 0]
    distinct = min(second / 0.8, 1)  # a second way to cancel shows a duplicate
    needed = min(without_each.min() / first / 3, 1)  # the others should cancel much worse without any one
    rewards = SIZE_WEIGHT * np.log(k) + DISTINCT_WEIGHT * np.log(distinct) + NEED_WEIGHT * np.log(needed)
    return simplex.score + rewards + PAIR_BONUS * (k == 2)  # only pairs pay for being one-sided
