"""What a sample of the features teaches about all of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from ..._kernels.robust.state import Prior, Results
from ..._matrix import Matrix, gaps
from ..model import Model
from .bias import learn_bias
from .prior import learn_prior
from .problem import Problem
from .sampling import representative_features

FEATURES_PER_FLOOR = 200


@dataclass(frozen=True)
class Study:
    problem: Problem
    prior: Prior
    floor_means: np.ndarray  # the variance floor is piecewise linear in a feature's mean
    floors: np.ndarray

    @classmethod
    def learn(cls, matrix: Matrix, model: Model, min_variance_quantile: float) -> Self:
        # A library holds the masked genes too, and a chosen few may all have changed.
        sample = representative_features(replace(matrix, features=None) if matrix.scale == "counts" else matrix)
        problem = Problem.of(matrix, model, sample)
        prior = learn_prior(problem, sample)
        fitted = problem.fit_on_threads(sample, prior)
        if matrix.scale == "counts":
            problem = problem.resized(learn_bias(problem, prior, fitted))
            fitted = problem.fit_on_threads(sample, prior)
        prior = prior._replace(bias=learn_bias(problem, prior, fitted))
        return cls(problem, prior, *_floors(gaps.means(sample)[0], fitted.variance, min_variance_quantile))

    def test(self, block: np.ndarray, contrasts: Sequence[np.ndarray], *, estimate_root: bool = False) -> Results:
        """The tests of a block, with each variance raised to its floor."""
        results = self.problem.fit(block, self.prior, contrasts, estimate_root=estimate_root)
        floors = np.interp(gaps.means(block)[0], self.floor_means, self.floors)
        raised = np.maximum(floors / results.variance, 1)[:, None]
        return results._replace(stat=results.stat / raised, se=results.se * np.sqrt(raised))


def _floors(means: np.ndarray, variances: np.ndarray, quantile: float) -> tuple[np.ndarray, np.ndarray]:
    """The quantile of the variances among features of like mean. One floor for all would mute every faint feature."""
    usable = np.flatnonzero(np.isfinite(variances))
    if not quantile or not len(usable):
        return np.zeros(1), np.zeros(1)
    ranked = usable[np.lexsort([variances[usable], means[usable]])]
    groups = np.array_split(ranked, max(len(ranked) // FEATURES_PER_FLOOR, 1))
    middles = [np.median(means[group]) for group in groups]
    return np.array(middles), np.array([np.quantile(variances[group], quantile) for group in groups])
