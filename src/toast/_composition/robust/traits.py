"""What makes a single module look like a cell type, and unlike sex, batch, disease or a subgroup of one type."""

import numpy as np

from .modules import Modules
from .pool import Pool, clipped, top, unit


def traits(pool: Pool, modules: Modules) -> np.ndarray:
    """Modules x (as it stands, negated) x (tightness, coherence, smoothness, skew, two sides, upper side)."""
    n = pool.n_samples
    correlation = clipped(modules.signals) @ pool.clipped.T
    standard = np.stack([modules.signals, -modules.signals], axis=1) * n**0.5
    evidence = n / (n + 20)  # few samples say little about the shape of a distribution
    lean = _lean(correlation, pool.module_size)[:, None]
    columns = [
        -np.log(1.003 - modules.tightness)[:, None],
        _coherence(pool, modules.signals, correlation)[:, None],
        evidence * _smoothness(np.sort(standard)),
        evidence * np.tanh((standard * standard * standard).mean(axis=-1)),
        -np.abs(lean) * pool.is_beta,  # methylation marks a cell type both up and down
        lean * [1, -1] * (not pool.is_beta),  # expression marks it up
    ]
    return np.stack(np.broadcast_arrays(*columns), axis=-1)


def _lean(correlation: np.ndarray, size: int) -> np.ndarray:
    """The log odds of the variance explained in the best features that rise, less that in those that fall."""
    ends = np.partition(correlation, [size - 1, -size], axis=1)
    explained = np.array([ends[:, -size:].mean(axis=1), -ends[:, :size].mean(axis=1)], float).clip(0.05, 1) ** 2
    rising, falling = np.log(explained / (1.01 - explained))
    return rising - falling


def _coherence(pool: Pool, signals: np.ndarray, correlation: np.ndarray) -> np.ndarray:
    """High where the nearest features share nothing but the signal; between two cell types they share more."""
    nearest = top(np.abs(correlation), min(4 * pool.module_size, len(pool.features)))
    coherence = np.empty(len(signals))
    for row, (signal, near) in enumerate(zip(signals, nearest, strict=True)):
        features = pool.signals[near]
        residuals = unit(features - np.outer(features @ signal, signal))
        coherence[row] = -np.log(np.mean((residuals @ residuals.T) ** 2) + 1e-3)
    return coherence


def _smoothness(ordered: np.ndarray) -> np.ndarray:
    """Entropy at unit variance, which clumps of samples lower. Half of it is taken after the root that undoes skew."""
    n = ordered.shape[-1]
    step = max(2, int(n**0.5 / 2))
    lifted = ordered - ordered[..., :1] + 0.02
    entropies = []
    for _ in range(3):
        spacings = (lifted[..., step:] - lifted[..., :-step]) / lifted.std(axis=-1, keepdims=True).clip(1e-9)
        entropies.append(np.log(spacings * n / step + 0.02).mean(axis=-1))
        lifted = np.sqrt(lifted)
    return (entropies[0] + np.max(entropies, axis=0)) / 2
