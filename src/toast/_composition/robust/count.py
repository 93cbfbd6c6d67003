"""The number of cell types: the largest simplex in which every component is distinct."""

import numpy as np

from .search import Candidates, Simplex

PATIENCE = 3  # larger numbers that are tried after the best so far
SIZE_WEIGHT = 14
DISTINCT = 0.78
PAIR_BONUS = 1.5  # the criterion has a penalty that only pairs pay


def scan(candidates: Candidates, most: int, rng: np.random.Generator) -> dict[int, float]:
    """The score of the best simplex of each size from 2 on."""
    scores: dict[int, float] = {}
    for k in range(2, most + 1):
        scores[k] = _score(candidates.best(k, rng))
        if k >= max(8, max(scores, key=scores.__getitem__) + PATIENCE):
            break
    return scores


def _score(simplex: Simplex) -> float:
    """Merging cell types keeps a simplex valid, so size is rewarded. A second small eigenvalue shows a duplicate."""
    signals = simplex.modules.signals
    k, second = len(signals), np.linalg.eigvalsh(signals @ signals.T)[1]
    distinct = np.clip(second / DISTINCT, 1e-3, 1)
    return simplex.score + SIZE_WEIGHT * np.log(k * distinct) + PAIR_BONUS * (k == 2)
