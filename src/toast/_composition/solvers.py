"""Reference-free solvers, as they plug into the feature selection loop."""

from collections.abc import Callable

import numpy as np
from scipy.linalg.lapack import dsyev

from .._kernels.constrained import normal_equations, solve_box, solve_subsimplex
from .._matrix.gaps import filled

# From a block of features x samples, with NaN for gaps, and K, to samples x K. Rows may sum to less than 1.
Solver = Callable[[np.ndarray, int], np.ndarray]

MOST_CLUSTERED = 10_000  # a tree of the samples needs every distance between them
_DECONF_TOLERANCE = 1e-3


def reffreecellmix(block: np.ndarray, k: int, *, upper: float) -> np.ndarray:
    """Houseman et al. 2016. `upper` bounds the profiles: 1 for beta values, and infinity otherwise."""
    profiles = _cluster_means(filled(block), k)
    for step in range(10):
        proportions = revived(solve_subsimplex(*normal_equations(profiles, block.T)), block)
        if step < 9:
            profiles = solve_box(*normal_equations(proportions, block), upper)
    return proportions


def deconf(block: np.ndarray, k: int, *, rng: np.random.Generator) -> np.ndarray:
    """Repsilber et al. 2010."""
    block = block * _inverse(filled(block).mean(axis=0))
    squares = np.nansum(block**2, axis=0)
    # Random rows go to the samples by rank, so that their order does not change the start.
    proportions = shares(rng.random((block.shape[1], k))[np.argsort(np.argsort(squares))])
    previous = np.inf
    for _ in range(1000):
        profiles = solve_box(*normal_equations(proportions, block))
        gram, targets = normal_equations(profiles * _inverse(profiles.mean(axis=0)), block.T)
        proportions = revived(shares(solve_box(gram, targets)), block)
        residual = squares.sum() + np.vdot(proportions, (gram @ proportions[..., None])[..., 0] - 2 * targets)
        if residual > previous * (1 - _DECONF_TOLERANCE):
            break
        previous = residual
    return proportions


def from_callable(function: Callable[[np.ndarray, int], np.ndarray]) -> Solver:
    """A user's solver, which sees samples x features with no gaps."""

    def solver(block: np.ndarray, k: int) -> np.ndarray:
        proportions = np.array(function(filled(block).T.copy(), k), float)
        if proportions.shape != (block.shape[1], k):
            raise ValueError(f"The solver must return samples x k, {(block.shape[1], k)}, not {proportions.shape}.")
        if not np.isfinite(proportions).all() or proportions.min() < -1e-6:
            raise ValueError("The solver must return proportions that are finite and not negative.")
        return revived(np.maximum(proportions, 0), block)

    return solver


def shares(amounts: np.ndarray) -> np.ndarray:
    """Rows rescaled to sum to 1. Empty rows stay empty."""
    return amounts * _inverse(amounts.sum(axis=1, keepdims=True))


def revived(proportions: np.ndarray, block: np.ndarray) -> np.ndarray:
    """Give each component that vanished, or became a mix of others, the sample that the rest fit worst."""
    used: list[int] = []
    while len(used) < proportions.shape[1]:
        sizes, directions, _ = dsyev(proportions.T @ proportions)  # NumPy's wrapper would cost more than the solver
        if sizes[0] > 1e-10 * sizes[-1]:
            break
        values = filled(block).T
        misfit = ((values - proportions @ np.linalg.lstsq(proportions, values)[0]) ** 2).sum(axis=1)
        misfit[used] = -1
        used.append(int(misfit.argmax()))
        proportions[used[-1]] = np.eye(len(sizes))[np.abs(directions[:, 0]).argmax()]
    return proportions


def _cluster_means(block: np.ndarray, k: int) -> np.ndarray:
    from scipy.cluster.hierarchy import linkage
    from scipy.spatial.distance import squareform

    n = block.shape[1]
    if n > MOST_CLUSTERED:
        raise ValueError(
            f"The RefFreeCellMix solver clusters the samples, which is limited to {MOST_CLUSTERED:,} of them, and "
            f"there are {n:,}. Use the default method and solver, or solver='deconf'."
        )
    centred = block - block.mean(axis=1, keepdims=True)
    squared = centred.T @ centred
    norms = squared.diagonal().copy()
    squared *= -2
    squared += norms
    squared += norms[:, None]
    merges = linkage(np.maximum(squareform(squared, checks=False), 0), "complete")  # squaring keeps the order
    clusters = {i: [i] for i in range(n)}
    for step, (a, b) in enumerate(merges[: n - k, :2].astype(int).tolist()):
        clusters[n + step] = clusters.pop(a) + clusters.pop(b)
    return np.column_stack([block[:, members].mean(axis=1) for members in clusters.values()])


def _inverse(values: np.ndarray) -> np.ndarray:
    return 1 / np.where(values > 0, values, np.inf)
