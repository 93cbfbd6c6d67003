"""Modules: small groups of features that rise and fall together, as a cell type's markers do."""

from typing import NamedTuple

import numpy as np

from .pool import Pool, top, unit

N_CANDIDATES = 80
ALIKE = 0.95, 0.99  # modules that correlate more than this are one; the finer limit fills the room that is left
LEAST_NOISE = 0.02  # no feature is taken to follow a signal more closely than this share of its variance


class Modules(NamedTuple):
    """Every array has a row for each module."""

    signals: np.ndarray  # the members' weighted mean in each sample, centred and of length 1
    members: np.ndarray  # positions in the pool
    tightness: np.ndarray  # the members' mean squared correlation with the signal

    def take(self, rows: np.ndarray) -> "Modules":
        return Modules(*(field[rows] for field in self))

    @property
    def noise(self) -> np.ndarray:
        """The share of each signal's variance that is error. Some of it is common to the members."""
        return (1 - self.tightness) / self.tightness / self.members.shape[1] + LEAST_NOISE


def find_modules(pool: Pool, seeds: np.ndarray) -> Modules:
    """The tightest distinct modules that grow from the features at the positions `seeds`."""
    features = pool.clipped
    centres = features[seeds]
    for n_distinct in (4 * N_CANDIDATES, 4 * N_CANDIDATES, N_CANDIDATES):
        steps = [
            _shifted(part, features, pool.module_size) for part in np.array_split(centres, len(centres) // 500 + 1)
        ]
        centres, tightness = map(np.concatenate, zip(*steps, strict=True))
        centres = centres[_distinct(centres, tightness, n_distinct)]
    correlation = centres @ features.T
    members = top(np.abs(correlation), pool.module_size)
    return modules_around(pool, _mean(pool.signals, members, np.take_along_axis(correlation, members, 1)))


def modules_around(pool: Pool, signals: np.ndarray, *, exclusive: bool = False) -> Modules:
    """The best markers of each signal: features that follow it closely and come near a bound of the scale.

    With `exclusive`, a feature can mark only the signal that it follows best.
    """
    explained = (unit(signals) @ pool.signals.T) ** 2
    contrast = pool.contrast.max(axis=1) + 1e-12
    score = explained * np.log(contrast / pool.n_samples**0.5) - np.log(1 + LEAST_NOISE - explained)
    if exclusive:
        score[explained < explained.max(axis=0) - 1e-9] -= 100
    return modules_of(pool, top(score, pool.module_size), signals)


def modules_of(pool: Pool, members: np.ndarray, signals: np.ndarray) -> Modules:
    """Each row of `members` is weighted by how closely it follows its row of `signals`."""
    correlation = np.einsum("cmn,cn->cm", pool.signals[members], unit(signals))
    signals = _mean(pool.signals, members, correlation / (1 + LEAST_NOISE - correlation**2))
    centres = _mean(pool.clipped, members, correlation.astype(np.float32))
    tightness = (np.einsum("cmn,cn->cm", pool.clipped[members], centres).astype(float) ** 2).mean(axis=1)
    return Modules(signals, members, tightness.clip(1e-3, 1))


def carried_over(modules: Modules, source: Pool, target: Pool) -> Modules:
    """The same modules in a pool that holds their members, and maybe more samples."""
    members = np.searchsorted(target.features, source.features[modules.members]).clip(max=len(target.features) - 1)
    correlation = np.einsum("cmn,cn->cm", source.signals[modules.members], modules.signals)
    correlation *= target.features[members] == source.features[modules.members]
    return modules_of(target, members, _mean(target.signals, members, correlation))


def _shifted(centres: np.ndarray, features: np.ndarray, size: int) -> tuple[np.ndarray, np.ndarray]:
    """One step of mean shift: the mean of each centre's nearest features, and how near they are."""
    correlation = centres @ features.T
    members = top(np.abs(correlation), size)
    correlation = np.take_along_axis(correlation, members, 1)
    return _mean(features, members, correlation), (correlation**2).mean(axis=1)


def _mean(features: np.ndarray, members: np.ndarray, weights: np.ndarray) -> np.ndarray:
    return unit(
        np.sum(
            [features[member] * weight[:, None] for member, weight in zip(members.T, weights.T, strict=True)], axis=0
        )
    )


def _distinct(centres: np.ndarray, tightness: np.ndarray, most: int) -> list[int]:
    kept: list[int] = []
    likeness = np.zeros(len(centres))
    for limit in ALIKE:
        while len(kept) < most and (likeness <= limit).any():
            kept.append(int(np.where(likeness <= limit, tightness, -1).argmax()))
            np.maximum(likeness, np.abs(centres @ centres[kept[-1]]), out=likeness)
            likeness[kept[-1]] = 1
    return kept
