"""The features that the loop starts from."""

import numpy as np

from .._matrix import Matrix
from .._matrix.gaps import centred
from .markers import largest

RULES = ("variance", "cv", "random")

# A rule, a window of ranks by variance counted from 0, or the features' positions. None is the paper's choice.
Init = str | range | np.ndarray | None


def initial_features(matrix: Matrix, init: Init, n: int, rng: np.random.Generator) -> np.ndarray:
    if isinstance(init, np.ndarray):
        return init
    if init == "random":
        return np.sort(rng.choice(matrix.n_features, min(n, matrix.n_features), replace=False))
    if init is None and matrix.n_features >= 2 * n:
        init = range(n, 2 * n)  # the most variable features are often so within a cell type
    window = init if isinstance(init, range) else range(n)
    spread = _variation if init == "cv" else _log_variance
    (rough,) = matrix.map(lambda block: (spread(block.astype(np.float32)),), label="ranking features")
    candidates = largest(rough, window.stop + 64)
    return np.sort(candidates[largest(spread(matrix.take(candidates)), window.stop)][window.start :])


def _log_variance(block: np.ndarray) -> np.ndarray:
    np.maximum(block, 0, out=block)
    block += 1
    return _moments(np.log(block, out=block))[1]


def _variation(block: np.ndarray) -> np.ndarray:
    means, variances = _moments(block)
    return np.sqrt(variances) / np.where(means > 0, means, np.nan)


def _moments(block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each feature's mean and variance over its observed samples. Overwrites `block`."""
    block, means, seen = centred(block)
    return means, np.vecdot(block, block) / np.maximum(seen - 1, 1)
