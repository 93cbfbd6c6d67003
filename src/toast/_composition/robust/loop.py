"""TOAST's loop from the best simplex: select each component's features, deconvolve them, and find its markers anew."""

from typing import NamedTuple

import numpy as np

from ..solvers import Solver, shares
from . import scale, solve
from .modules import modules_around
from .pool import Pool
from .search import Candidates, Simplex

PATIENCE = 3  # iterations without a better score
LEAST_LIKENESS = 0.9  # a module that moves further from its start has slid to a stronger signal, and is no refinement


class Settings(NamedTuple):
    solver: Solver | None  # None is weighted least squares
    prior_means: np.ndarray | None
    n_features: int
    n_iter: int
    min_variance_quantile: float


class Step(NamedTuple):
    simplex: Simplex
    selected: np.ndarray  # positions in the pool
    proportions: np.ndarray


def iterate(pool: Pool, simplex: Simplex, settings: Settings) -> list[Step]:
    """Components correspond from one step to the next."""
    solver, prior_means, n_features, n_iter, min_variance_quantile = settings
    k = len(simplex.weights)
    steps: list[Step] = []
    while True:
        closed = simplex.closed
        basis, selected = solve.span(closed), solve.select(pool, closed, n_features)
        moves = solve.through_composition(pool, closed, selected)
        if solver is None:
            signals = solve.weighted(pool, closed, selected, min_variance_quantile)
            proportions = scale.proportions(pool, signals + closed @ basis.T @ moves @ pool.covariates.T, prior_means)
        else:
            proportions = _matched(shares(solver(_block(pool, selected, basis, moves), k)), closed)
            found = solve.span(proportions.T - proportions.T @ pool.covariates @ pool.covariates.T)
            signals = closed @ found.T @ found
        steps.append(Step(simplex, selected, proportions))
        if len(steps) > min(n_iter, best_of(steps) + PATIENCE):
            return steps
        simplex = Candidates(pool, modules_around(pool, signals, exclusive=True)).all()
        if (simplex.modules.signals * steps[0].simplex.modules.signals).sum(axis=1).min() < LEAST_LIKENESS:
            return steps


def best_of(steps: list[Step]) -> int:
    scores = np.array([step.simplex.score for step in steps])
    return int(np.argmax(scores > scores.max() - 1e-4))


def _block(pool: Pool, selected: np.ndarray, basis: np.ndarray, moves: np.ndarray) -> np.ndarray:
    """The selected features as they were measured, less the direct effects of the covariates."""
    values = pool.values[selected]
    if moves.size:
        direct = pool.effects[selected] - pool.signals[selected] @ basis.T @ moves
        values = values - (direct * pool.spread[selected, None]) @ pool.covariates.T
        values = values.clip(0, 1 if pool.is_beta else None)
    return values * pool.sizes


def _matched(proportions: np.ndarray, signals: np.ndarray) -> np.ndarray:
    from scipy.optimize import linear_sum_assignment

    return proportions[:, linear_sum_assignment(signals @ proportions, maximize=True)[1]]
