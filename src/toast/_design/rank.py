"""Which columns of a design add nothing to those before them."""

import numpy as np

_TOLERANCE = 1e-7  # as in R's lm


def independent(columns: np.ndarray) -> np.ndarray:
    """For each column, whether it lies outside the span of the earlier ones."""
    basis = np.empty((0, len(columns)))
    kept = np.zeros(columns.shape[1], bool)
    for j, column in enumerate(columns.T):
        rest = column - basis @ column @ basis
        rest -= basis @ rest @ basis
        if (size := np.linalg.norm(rest)) > _TOLERANCE * np.linalg.norm(column):
            kept[j], basis = True, np.vstack([basis, rest / size])
    return kept


def first_dependence(columns: np.ndarray) -> tuple[int, np.ndarray] | None:
    """The first column that earlier ones add up to, and those columns."""
    if (kept := independent(columns)).all():
        return None
    j = int(kept.argmin())
    weights = np.linalg.lstsq(columns[:, :j] / np.linalg.norm(columns[:, :j], axis=0), columns[:, j])[0]
    return j, np.flatnonzero(np.abs(weights) > 1e-5 * np.linalg.norm(columns[:, j]))
