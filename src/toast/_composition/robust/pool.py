"""A bounded pool of features, held in memory."""

from dataclasses import dataclass, replace

import numpy as np

from ..._matrix import Matrix
from ..._matrix.gaps import filled

CLIP = 2  # standard deviations; features that share only a few extreme samples should not look alike


@dataclass(frozen=True)
class Pool:
    """Arrays of two dimensions are features x samples, unless noted."""

    features: np.ndarray  # positions in the matrix, rising
    n_rivals: int  # how many features they were chosen from
    is_beta: bool
    values: np.ndarray  # divided by `sizes`, with NaN for gaps
    sizes: np.ndarray  # each sample's overall intensity
    covariates: np.ndarray  # samples x columns, centred and orthonormal
    signals: np.ndarray  # `values` without gaps, mean and covariates, at unit length
    clipped: np.ndarray  # `signals` without extremes, in single precision
    spread: np.ndarray  # the length that each signal had
    effects: np.ndarray  # features x covariates: what was removed, on the scale of `signals`
    contrast: np.ndarray  # features x 2: `spread` over the mean's distance from the lower and from the upper bound

    @classmethod
    def of(
        cls, matrix: Matrix, features: np.ndarray, sizes: np.ndarray, covariates: np.ndarray, n_rivals: int
    ) -> "Pool":
        """Those of `features` that are usable."""
        values, basis = matrix.take(features) / sizes, orthonormal(covariates)
        usable = standardised(values.copy(), basis)[1] > 0
        features, values = features[usable], values[usable]
        complete = _imputed(values, basis) if np.isnan(values.sum()) else values
        signals, spread = standardised(complete.copy(), basis)
        is_beta, mean = matrix.scale == "beta", complete.mean(axis=1)
        room = np.column_stack([mean, (1 - mean) * is_beta])
        return cls(
            features=features,
            n_rivals=n_rivals,
            is_beta=is_beta,
            values=values,
            sizes=sizes,
            covariates=basis,
            signals=signals,
            clipped=clipped(signals),
            spread=spread,
            effects=complete @ basis / np.maximum(spread, 1e-300)[:, None],
            contrast=spread[:, None] / np.where(room > 0, room, np.inf),
        )

    def resampled(self, samples: np.ndarray) -> "Pool":
        signals = unit(self.signals[:, samples])
        return replace(
            self,
            values=self.values[:, samples],
            sizes=self.sizes[samples],
            covariates=self.covariates[samples],
            signals=signals,
            clipped=clipped(signals),
            contrast=self.contrast * (len(samples) / self.n_samples) ** 0.5,
        )

    @property
    def n_samples(self) -> int:
        return len(self.sizes)

    @property
    def module_size(self) -> int:
        return int(np.clip(round(self.n_rivals**0.5 / 3), 2, 15))


def unit(rows: np.ndarray) -> np.ndarray:
    """Centred and of length 1, so that products of rows are correlations. Constant rows become 0."""
    rows = rows - rows.mean(axis=-1, keepdims=True)
    rows /= np.maximum(np.sqrt(np.einsum("...i,...i->...", rows, rows)), 1e-30)[..., None]
    return rows


def clipped(signals: np.ndarray) -> np.ndarray:
    limit = CLIP / signals.shape[1] ** 0.5
    return unit(signals.astype(np.float32).clip(-limit, limit))


def top(scores: np.ndarray, n: int) -> np.ndarray:
    """The positions of the `n` largest scores along the last axis, in no order."""
    return np.argpartition(scores, -n)[..., -n:]


def standardised(block: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Unit signals and their former lengths. Both are 0 for features that are constant, or mostly gaps or zeros."""
    n = block.shape[1]
    usable = np.count_nonzero(block, axis=1) > n / 5 if not block.all() else np.ones(len(block), bool)
    mean = block.mean(axis=1)
    if np.isnan(mean).any():
        usable &= (np.isnan(block).sum(axis=1) <= n / 2) & ((np.abs(block) > 0).sum(axis=1) > n / 5)
        block = filled(block)
        mean = block.mean(axis=1)
    block -= mean[:, None]
    if basis.size:
        block -= (block @ basis) @ basis.T
    spread = np.sqrt(np.einsum("ij,ij->i", block, block))
    spread *= usable & (spread > 1e-6 * n**0.5 * np.abs(mean))
    block *= (1 / np.where(spread > 0, spread, np.inf))[:, None]
    return block, spread


def _imputed(values: np.ndarray, basis: np.ndarray) -> np.ndarray:
    """Gaps filled from the factors that stand out of the noise, and from the covariates."""
    gaps, complete = np.isnan(values), filled(values)
    for _ in range(5):
        signals, spread = standardised(complete.copy(), basis)
        singular, factors = _factors(signals)
        kept = singular > 2 * np.median(singular)
        factors, shrinkage = factors[kept], 1 - (2 * np.median(singular) / singular[kept]) ** 2
        residual = signals - (signals @ factors.T * shrinkage) @ factors
        complete = complete - gaps * residual * spread[:, None]
    return complete


def orthonormal(covariates: np.ndarray) -> np.ndarray:
    if not covariates.size:
        return covariates
    basis, singular, _ = np.linalg.svd(unit(covariates.T).T, full_matrices=False)
    return basis[:, singular > 1e-8]


def _factors(signals: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Singular values and right singular vectors, from the smaller of the two Gram matrices."""
    wide = signals.shape[1] > len(signals)
    squares, vectors = np.linalg.eigh(signals @ signals.T if wide else signals.T @ signals)
    singular = np.sqrt(np.maximum(squares, 1e-12))
    return singular, vectors.T @ signals / singular[:, None] if wide else vectors.T
