"""The published loop (Li and Wu 2019): deconvolve, test each cell type against the rest, keep the best features."""

from itertools import cycle, islice
from typing import NamedTuple

import numpy as np

from .._matrix import Matrix, progress
from .markers import largest, marker_model, marker_statistics
from .screen import Screen
from .solvers import Solver, shares


class Path(NamedTuple):
    """The iterations of a loop. Components correspond from one to the next, and the largest comes first."""

    proportions: np.ndarray  # iterations x samples x K
    rmse: np.ndarray
    best: int
    features: np.ndarray  # those that the best iteration was solved on


def refine(
    matrix: Matrix,
    k: int,
    solver: Solver,
    features: np.ndarray,
    *,
    n_features: int,
    n_iter: int,
    min_variance_quantile: float,
    bound_negative: bool,
    repeatable: bool,
) -> Path:
    """A `repeatable` solver always gives the same features the same answer, so a cycle needs computing only once."""
    screen, block = Screen(matrix), matrix.take(features)
    n_each = max(1, 12 * min(n_features, matrix.n_features) // (10 * k))
    selections: list[np.ndarray] = []
    estimates, rmse = [], []
    steps = list(range(n_iter + 1))  # for each iteration, the computed one that it equals
    for iteration in progress(range(n_iter + 1), "refining"):
        if repeatable and (earlier := [i for i, old in enumerate(selections) if np.array_equal(old, features)]):
            steps[iteration:] = islice(cycle(range(earlier[0], iteration)), n_iter + 1 - iteration)
            break
        proportions = solver(block, k)
        model = marker_model(proportions, bound_negative=bound_negative)
        error, floor, shortlist = screen(model, n_each, min_variance_quantile)
        selections.append(features)
        estimates.append(shares(proportions))
        rmse.append(error)
        if iteration < n_iter:
            block = matrix.take(shortlist)
            strength = np.abs(marker_statistics(model(block), floor))
            kept = np.unique([largest(of_type, n_each) for of_type in strength.T])
            features, block = shortlist[kept], block[kept]
    best = int(np.argmin(rmse))
    return Path(aligned(estimates, best)[steps], np.array(rmse)[steps], best, selections[best])


def aligned(estimates: list[np.ndarray], best: int) -> np.ndarray:
    """Every estimate with its components in the order of the best one's, which is by mean share."""
    from scipy.optimize import linear_sum_assignment

    target = estimates[best][:, np.argsort(-estimates[best].mean(axis=0), kind="stable")]
    return np.array([each[:, linear_sum_assignment(target.T @ each, maximize=True)[1]] for each in estimates])
