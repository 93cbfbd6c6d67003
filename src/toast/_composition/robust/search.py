"""One criterion, which sees no labels, for how much K modules look like the cell types of a mixture."""

from typing import NamedTuple

import numpy as np

from ..._kernels.circuits import climb, score_set
from .modules import Modules
from .pool import Pool
from .traits import traits

# Fitted on mixtures with a known answer; docs/composition.md says which.
SET_WEIGHTS = np.array([3.5, 7.7, 2.4])  # closure, volume, balance
TRAIT_WEIGHTS = np.array([5.1, 3.3, 28.5, 10.2, 2.6, 5.9])
N_STARTS = 16


class Simplex(NamedTuple):
    """K modules, turned so that each rises with its cell type."""

    modules: Modules
    weights: np.ndarray  # positive; the signals cancel under them
    score: float

    @property
    def closed(self) -> np.ndarray:
        """Centred proportions, up to one factor. What keeps them from cancelling is charged to the noisiest."""
        signals = self.weights[:, None] * self.modules.signals
        noise = self.weights**2 * self.modules.noise
        return signals - np.outer(noise / noise.sum(), signals.sum(axis=0))


class Candidates:
    def __init__(self, pool: Pool, modules: Modules) -> None:
        self.modules = modules
        merit = traits(pool, modules) @ TRAIT_WEIGHTS
        self._terms = modules.signals @ modules.signals.T, modules.noise, merit, SET_WEIGHTS

    def best(self, k: int, rng: np.random.Generator, n_rounds: int = 4) -> Simplex:
        """The first round climbs from random sets, and later ones from the best so far with half of it redrawn."""
        best, best_score = np.zeros(k, np.int64), -np.inf
        for round_ in range(n_rounds):
            sets = rng.integers(len(self.modules.signals), size=(N_STARTS, k))
            if round_:
                sets = np.where(rng.random(sets.shape) < 0.5, best, sets)
            scores = np.empty(N_STARTS)
            climb(sets, *self._terms, np.empty((k + 1, k)), np.empty(k), scores)
            if scores.max() > best_score + 1e-9:
                best, best_score = np.sort(sets[scores.argmax()]), scores.max()
        return self.simplex(best)

    def simplex(self, chosen: np.ndarray) -> Simplex:
        null = np.empty(len(chosen))
        score = score_set(chosen, *self._terms, np.empty((len(chosen) + 1, len(chosen))), null)
        modules = self.modules.take(chosen)
        turned = modules._replace(signals=modules.signals * np.where(null < 0, -1, 1)[:, None])
        return Simplex(turned, np.maximum(np.abs(null), 0.02), float(score))
