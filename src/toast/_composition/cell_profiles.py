"""Each cell type's profile, and the data without the part that composition explains, given the proportions."""

from collections.abc import Sequence

import numpy as np
from scipy.linalg import orth

from .._kernels.constrained import normal_equations, solve_box
from .._kernels.unconstrained import solve_free
from .._matrix import Matrix


def fit_profiles(matrix: Matrix, proportions: np.ndarray) -> np.ndarray:
    """Features x cell types by least squares, at least 0 and for beta values at most 1."""
    return fit_group_profiles(matrix, proportions, [slice(None)])[0]


def fit_group_profiles(
    matrix: Matrix, proportions: np.ndarray, groups: Sequence[np.ndarray | slice]
) -> tuple[np.ndarray, ...]:
    """The same for each group of samples, in one pass. NaN where too few values are left to tell the types apart."""
    upper = 1.0 if matrix.scale == "beta" else np.inf
    has_missing = matrix.has_missing

    def fit(block: np.ndarray, design: np.ndarray) -> np.ndarray:
        profiles = solve_box(*normal_equations(design, block), upper)
        profiles[:, ~design.any(axis=0)] = np.nan
        if has_missing:
            profiles[np.sum(~np.isnan(block), axis=1) < min(design.shape)] = np.nan
        return profiles

    return matrix.map(lambda block: tuple(fit(block[:, g], proportions[g]) for g in groups), label="profiles")


def without_composition(matrix: Matrix, proportions: np.ndarray, kept: np.ndarray) -> np.ndarray:
    """Samples x features less what the centred proportions explain, beside a constant and the columns of `kept`."""
    others = orth(np.column_stack([np.ones(len(kept)), kept / np.maximum(np.abs(kept).max(axis=0), 1e-300)]))
    composition = orth(proportions - proportions.mean(axis=0), rcond=1e-8)
    design, k = np.column_stack([composition, others]), composition.shape[1]
    if len(design) <= design.shape[1] or np.linalg.matrix_rank(design, 1e-8) < design.shape[1]:
        raise ValueError(
            f"{len(design)} samples cannot separate composition from the rest of the model. Merge cell types, or name "
            "fewer columns in `keep`."
        )
    dtype = np.float32 if matrix.values.dtype == np.float32 else np.float64

    def subtract(block: np.ndarray) -> np.ndarray:
        block -= solve_free(*normal_equations(design, block))[:, :k] @ composition.T
        return block

    return matrix.transformed(subtract, dtype, "adjusting")
