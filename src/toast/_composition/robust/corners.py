"""Genes are expressed in every combination of cell types, so the tightest module need not be the purest."""

import numpy as np

from . import scale, solve
from .modules import modules_of
from .pool import Pool, top
from .search import Candidates, Simplex

N_STEPS = 6
NOISE_PENALTY = 0.3


def to_corners(pool: Pool, simplex: Simplex) -> Simplex:
    """Move each module to the features that owe the largest share of their level to its cell type.

    Methylation is left as it is: its markers stay far from 0 and 1, so their share says little.
    """
    k = len(simplex.weights)
    if pool.is_beta or not pool.contrast[:, 0].all():
        return simplex
    for _ in range(N_STEPS):
        closed = simplex.closed
        basis = solve.span(closed)
        # Divided by their means, features and cell types are points in one plane, and shares are barycentric.
        corners = closed @ basis.T / scale.zero_bounds(pool, closed)[1][:, None]
        points = pool.signals @ basis.T * pool.contrast[:, :1]
        shares = np.c_[points, np.ones(len(points))] @ np.linalg.pinv(np.c_[corners, np.ones(k)])
        noise = np.sqrt(solve.unexplained(pool, closed)) * pool.contrast[:, 0]
        purity = shares.T - NOISE_PENALTY * noise / np.linalg.norm(corners, axis=1, keepdims=True)
        simplex = Candidates(pool, modules_of(pool, top(purity, pool.module_size), closed)).all()
    return simplex
