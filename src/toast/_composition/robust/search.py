"""One criterion, which sees no labels, for how much K modules look like the cell types of a mixture."""

from typing import NamedTuple

import numpy as np

from ..._kernels.circuits import climb, score_set
from .modules import Modules
from .pool import Pool
from .traits import traits

# Fitted on mixtures with a known answer; docs/composition.md says which.
SET_WEIGHTS = np.array([3.9, 5.5, 2.8])  # closure, volume, balance
TRAIT_WEIGHTS = {
    "tightness": 6.9,
    "coherence": 3.6,
    "funnel": -10.0,
    "smoothness": 16.3,
    "skew": 11.3,
    "tails": 3.4,
    "raised": 5.7,
}
ONE_SIDED_WEIGHT = -3.8
N_STARTS = 24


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
        found, self._one_sided = traits(pool, modules)
        self._merit = sum(weight * getattr(found, name) for name, weight in TRAIT_WEIGHTS.items())
        self._correlation = modules.signals @ modules.signals.T

    def _terms(self, k: int) -> tuple[np.ndarray, ...]:
        # Any signal and its opposite cancel. So two cell types must each show markers, which move in opposite ways.
        merit = self._merit + (k == 2) * ONE_SIDED_WEIGHT * self._one_sided[:, None]
        return self._correlation, self.modules.noise, merit, SET_WEIGHTS

    def best(self, k: int, rng: np.random.Generator, n_rounds: int = 4) -> Simplex:
        """The first round climbs from random sets, and later ones from the best so far with half of it redrawn."""
        best, best_score = np.zeros(k, np.int64), -np.inf
        n_starts = N_STARTS if k <= 10 else N_STARTS // 3
        for round_ in range(n_rounds):
            sets = rng.integers(len(self.modules.signals), size=(n_starts, k))
            if round_:
                sets = np.where(rng.random(sets.shape) < 0.5, best, sets)
            scores = np.empty(n_starts)
            climb(sets, *self._terms(k), np.empty((k + 1, k)), np.empty(k), scores)
            if scores.max() > best_score + 1e-9:
                best, best_score = np.sort(sets[scores.argmax()]), scores.max()
        null, score = self._judge(best)
        modules = self.modules.take(best)
        return _simplex(modules._replace(signals=modules.signals * np.where(null < 0, -1, 1)[:, None]), null, score)

    def all(self) -> Simplex:
        """The simplex of all the modules, each turned as it is."""
        return _simplex(self.modules, *self._judge(np.arange(len(self.modules.signals))))

    def _judge(self, chosen: np.ndarray) -> tuple[np.ndarray, float]:
        k = len(chosen)
        null = np.empty(k)
        return null, score_set(chosen, *self._terms(k), np.empty((k + 1, k)), null)


def _simplex(modules: Modules, null: np.ndarray, score: float) -> Simplex:
    return Simplex(modules, np.maximum(np.abs(null), 0.02), float(score))
