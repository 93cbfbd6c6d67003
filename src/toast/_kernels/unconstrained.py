"""Many small least-squares problems without bounds, in the terms of `constrained`."""

import numpy as np


def solve_free(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """A trace of ridge gives a solution where missing values leave a column empty."""
    gram = gram + np.eye(targets.shape[1]) * (1e-13 * gram + 1e-200)
    if gram.ndim == 2:
        return targets @ np.linalg.inv(gram)
    return np.linalg.solve(gram, targets[:, :, None])[:, :, 0]
