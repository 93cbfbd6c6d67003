"""What makes a single module look like a cell type, and unlike sex, batch, disease or a subgroup of one type."""

from typing import NamedTuple

import numpy as np

from .modules import Modules
from .pool import Pool, clipped, top, unit


class Traits(NamedTuple):
    """Each is modules x (as it stands, negated), or x 1 where the sign makes no difference."""

    tightness: np.ndarray  # the log odds of the variance that the members' ranks share
    coherence: np.ndarray  # the nearest features share nothing but the signal
    funnel: np.ndarray  # their scatter grows with the signal, as that of one type's own variation does
    smoothness: np.ndarray  # the samples form no clumps, as they do by sex, batch, donor or disease
    skew: np.ndarray
    tails: np.ndarray
    raised: np.ndarray  # expression marks a cell type by rising with it


def traits(pool: Pool, modules: Modules) -> tuple[Traits, np.ndarray]:
    """Also how one-sided each module is, which counts against it as the signal of two types in beta values."""
    n = pool.n_samples
    correlation = clipped(modules.signals) @ pool.clipped.T
    nearest = top(np.abs(correlation), min(4 * pool.module_size, len(pool.features)))
    coherence, funnel = _residual_traits(pool, modules.signals, nearest)
    standard = np.stack([modules.signals, -modules.signals], axis=1) * n**0.5
    squares = standard * standard
    evidence = n / (n + 20)  # few samples say little about the shape of a distribution
    lean = _lean(correlation, pool.module_size)
    share = leading_share(unit(ranks(pool.signals[modules.members])))[:, None]
    found = Traits(
        tightness=np.log((share + 0.005) / (1.005 - share)),
        coherence=coherence,
        funnel=funnel,
        smoothness=evidence * _smoothness(np.sort(standard)),
        skew=evidence * np.tanh((squares * standard).mean(axis=-1)),
        tails=evidence * np.log(np.maximum((squares * squares).mean(axis=-1), 1)),
        raised=np.outer(lean, [1, -1]) * (not pool.is_beta),
    )
    return found, np.abs(lean) * pool.is_beta


def ranks(values: np.ndarray) -> np.ndarray:
    """Along the last axis and centred, with ties at their mean."""
    order = np.argsort(values)
    n, ordered = values.shape[-1], np.take_along_axis(values, order, -1)
    places = np.broadcast_to(np.arange(n), values.shape)
    starts = np.diff(ordered, prepend=-np.inf) > 1e-12
    first = np.maximum.accumulate(places * starts, axis=-1)
    from_end = np.maximum.accumulate(places * np.roll(starts, -1, axis=-1)[..., ::-1], axis=-1)[..., ::-1]
    centred = np.empty(values.shape)
    np.put_along_axis(centred, order, (first - from_end) / 2, -1)
    return centred


def leading_share(members: np.ndarray) -> np.ndarray:
    """For modules x members x samples at unit length: the share of the variance that one factor explains."""
    return np.linalg.eigvalsh(members @ members.transpose(0, 2, 1))[:, -1] / members.shape[1]


def _lean(correlation: np.ndarray, size: int) -> np.ndarray:
    """The log odds of the variance explained in the best features that rise, less that in those that fall."""
    ends = np.partition(correlation, [size - 1, -size], axis=1)
    explained = np.array([ends[:, -size:].mean(axis=1), -ends[:, :size].mean(axis=1)], float).clip(0.05, 1) ** 2
    rising, falling = np.log(explained / (1.01 - explained))
    return rising - falling


def _residual_traits(pool: Pool, signals: np.ndarray, nearest: np.ndarray) -> np.ndarray:
    found = np.empty((2, len(signals), 1))
    for row, (signal, order, near) in enumerate(zip(signals, unit(ranks(signals)), nearest, strict=True)):
        residuals = pool.signals[near]
        residuals -= np.outer(residuals @ signal, signal)
        residuals /= np.sqrt(np.einsum("ij,ij->i", residuals, residuals) + 1e-12)[:, None]
        shared = residuals @ residuals.T
        found[:, row, 0] = (
            -np.log(np.vdot(shared, shared) / shared.size + 1e-3),
            (unit(np.abs(residuals).sum(axis=0)) @ order) ** 2,
        )
    return found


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
