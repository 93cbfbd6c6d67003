"""What differs between the simulated assays: pure profiles, their variation, disease effects and measurement.

Profiles are cell types x features. The constants were fitted to purified samples: neurons and glia (GSE41826),
four immune lines (GSE11058), three lung cancer lines (GSE118767) and blood cells of eight donors (GSE96583).
"""

from dataclasses import dataclass
from typing import ClassVar, Protocol

import numpy as np
from numpy.random import Generator
from scipy.special import expit


class Assay(Protocol):
    """`level` is a pure cell type's mean on the linear scale, and `spread` how much it varies between people."""

    feature_name: ClassVar[str]
    upper_bound: ClassVar[float]

    def draw_levels(self, shape: tuple[int, int], rng: Generator) -> np.ndarray: ...

    def draw_spread(self, level: np.ndarray, rng: Generator) -> np.ndarray: ...

    def summarise(self, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Level and spread of one cell type's purified samples (samples x features)."""

    def shift(self, level: np.ndarray, size: np.ndarray, rng: Generator) -> np.ndarray:
        """The level in cases, which is `level` itself where `size` is zero."""

    def measure(self, proportions: np.ndarray, level: np.ndarray, spread: np.ndarray, rng: Generator) -> np.ndarray:
        """Observed values of mixed samples (samples x features)."""


@dataclass
class Methylation:
    noise: float
    feature_name: ClassVar[str] = "cg{:08d}"
    upper_bound: ClassVar[float] = 1.0

    def draw_levels(self, shape: tuple[int, int], rng: Generator) -> np.ndarray:
        n_features = shape[1]
        methylated = rng.random(n_features) < 0.59
        logit = np.where(methylated, rng.normal(1.52, 0.86, n_features), rng.normal(-2.32, 1.06, n_features))
        # Most sites barely differ between cell types; a few switch state in one of them.
        departure = rng.lognormal(-2.2, 1.5, shape).clip(max=5)
        return expit(logit + np.where(methylated, -departure, departure))

    def draw_spread(self, level: np.ndarray, rng: Generator) -> np.ndarray:
        return level * (1 - level) * rng.lognormal(-1.4, 0.34, level.shape[1]) * rng.lognormal(0, 0.19, level.shape)

    def summarise(self, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return replicates.mean(axis=0), replicates.std(axis=0, ddof=1)

    def shift(self, level: np.ndarray, size: np.ndarray, rng: Generator) -> np.ndarray:
        return (level + np.where(level < 0.5, size, -size)).clip(0, 1)

    def measure(self, proportions: np.ndarray, level: np.ndarray, spread: np.ndarray, rng: Generator) -> np.ndarray:
        # A mixture of normal profiles is normal, so one draw serves all cell types and the measurement error.
        mean = proportions @ level
        variance = proportions**2 @ spread**2 + (0.02 * self.noise) ** 2 * np.abs(mean * (1 - mean))
        return rng.normal(mean, np.sqrt(variance)).clip(0, 1)


class _LogNormal:
    """Expression that varies log-normally between people; `spread` is the standard deviation of its logarithm."""

    upper_bound: ClassVar[float] = np.inf

    def summarise(self, replicates: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        return replicates.mean(axis=0), np.log1p(replicates).std(axis=0, ddof=1)

    def shift(self, level: np.ndarray, size: np.ndarray, rng: Generator) -> np.ndarray:
        return level * np.exp(size * rng.choice([-1, 1], level.shape))

    def mix(self, proportions: np.ndarray, level: np.ndarray, spread: np.ndarray, rng: Generator) -> np.ndarray:
        medians = (level * np.exp(-(spread**2) / 2)).astype(np.float32)
        mixed = np.zeros((len(proportions), level.shape[1]), np.float32)
        for share, median, sd in zip(proportions.T.astype(np.float32), medians, spread.astype(np.float32), strict=True):
            mixed += np.outer(share, median) * np.exp(sd * rng.standard_normal(mixed.shape, np.float32))
        return mixed


def _log_normal_levels(mean: float, sd: float, shape: tuple[int, int], rng: Generator) -> np.ndarray:
    """Genes differ in their overall level, and in how far the cell types depart from it."""
    departure = rng.lognormal(-0.85, 0.6, shape[1]).clip(max=2.5) * rng.standard_normal(shape)
    return np.exp(rng.normal(mean, sd, shape[1]) + departure)


@dataclass
class Microarray(_LogNormal):
    noise: float
    feature_name: ClassVar[str] = "gene{:05d}"

    def draw_levels(self, shape: tuple[int, int], rng: Generator) -> np.ndarray:
        background, saturation = 3, 60_000
        return (background + _log_normal_levels(4.8, 1.8, shape, rng)).clip(max=saturation)

    def draw_spread(self, level: np.ndarray, rng: Generator) -> np.ndarray:
        return (0.11 + 0.62 * expit(1.5 * (4.5 - np.log(level + 1)))) * rng.lognormal(-0.1, 0.3, level.shape)

    def measure(self, proportions: np.ndarray, level: np.ndarray, spread: np.ndarray, rng: Generator) -> np.ndarray:
        mixed = self.mix(proportions, level, spread, rng)
        # The error model of Li et al. (2019), with a floor where their line is negative.
        error = np.maximum(0.11 * mixed / len(level) - 8.06, 1)
        return np.maximum(mixed + self.noise * error * rng.standard_normal(mixed.shape, np.float32), 0)


@dataclass
class RnaSeq(_LogNormal):
    feature_name: ClassVar[str] = "gene{:05d}"

    def draw_levels(self, shape: tuple[int, int], rng: Generator) -> np.ndarray:
        return _log_normal_levels(2.9, 1.6, shape, rng)

    def draw_spread(self, level: np.ndarray, rng: Generator) -> np.ndarray:
        return rng.lognormal(-2.07, 0.63, level.shape)

    def measure(self, proportions: np.ndarray, level: np.ndarray, spread: np.ndarray, rng: Generator) -> np.ndarray:
        return rng.poisson(self.mix(proportions, level, spread, rng))
