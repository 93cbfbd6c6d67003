"""A bounded pool of features, held in memory, that covers every direction in which features vary together."""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np

from ..._matrix import Matrix
from ..solvers import filled

N_DIRECTIONS = 100
PER_DIRECTION = 30
MOST_FACTORS = 20
MOST_SCREENED_SAMPLES = 400
MOST_SCREENED_FEATURES = 60_000
CLIP = 2  # standard deviations; features that share only a few extreme samples should not look alike


@dataclass(frozen=True)
class Pool:
    """Every array of two dimensions is features x samples."""

    features: np.ndarray  # positions in the matrix
    is_beta: bool
    n_usable: int  # how many features they were chosen from
    values: np.ndarray  # divided by `sizes`, with NaN for gaps
    sizes: np.ndarray  # each sample's overall intensity
    covariates: np.ndarray  # samples x columns, centred and orthonormal
    signals: np.ndarray  # `values` without gaps, mean and covariates, at unit length
    clipped: np.ndarray  # `signals` without extremes, in single precision
    spread: np.ndarray  # the length that each signal had
    effects: np.ndarray  # features x covariates: what was removed, on the scale of `signals`
    contrast: np.ndarray  # features x 2: `spread` over the mean's distance from the lower and from the upper bound

    @classmethod
    def of(cls, matrix: Matrix, covariates: np.ndarray, include: np.ndarray, n_wanted: int = 0) -> "Pool":
        """The features of `include` are in it wherever they are usable."""
        sizes, key = _survey(matrix)
        n_each = max(PER_DIRECTION, -(-n_wanted // N_DIRECTIONS))
        if matrix.n_features > N_DIRECTIONS * n_each:
            features, n_usable = _screen(matrix, sizes, key, covariates, n_each)
            features = np.union1d(features, include)
        else:
            features, n_usable = np.arange(matrix.n_features), 0
        values = matrix.take(features) / sizes
        basis = _orthonormal(covariates)
        signals, spread = _standardised(values.copy(), basis)
        usable = spread > 0
        features, values, signals, spread = features[usable], values[usable], signals[usable], spread[usable]
        complete = values
        if matrix.has_missing and usable.any():
            complete = _imputed(values, basis)
            signals, spread = _standardised(complete.copy(), basis)
        mean = complete.mean(axis=1)
        room = np.column_stack([mean, 1 - mean if matrix.scale == "beta" else np.full_like(mean, np.inf)])
        contrast = spread[:, None] / np.where(room > 0, room, np.inf)
        is_beta, n_usable = matrix.scale == "beta", n_usable or len(features)
        effects = complete @ basis / spread[:, None]
        return cls(
            features, is_beta, n_usable, values, sizes, basis, signals, clipped(signals), spread, effects, contrast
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
        return int(np.clip(round(len(self.features) ** 0.5 / 3), 2, 15))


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


def _survey(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """Each sample's size, and a number that orders the samples whatever order they came in."""
    if matrix.scale != "linear" and not matrix.has_missing and matrix.n_samples <= MOST_SCREENED_SAMPLES:
        return np.ones(matrix.n_samples), np.zeros(matrix.n_samples)
    total, expected, n_seen = matrix.sum(_totals, label="sizing samples")
    if not n_seen.all():
        raise ValueError(f"{np.sum(n_seen == 0)} samples have no value in any feature. Remove them.")
    has_sizes = matrix.scale == "linear" and (total > 0).all() and (expected > 0).all()
    return total / expected if has_sizes else np.ones(matrix.n_samples), total


def _totals(block: np.ndarray) -> tuple[np.ndarray, ...]:
    total = block.sum(axis=0)
    if not np.isnan(total).any():
        return total, np.full_like(total, total.mean()), np.full_like(total, len(block))
    seen = ~np.isnan(block)
    return np.nansum(block, axis=0), filled(block).mean(axis=1) @ seen, seen.sum(axis=0)


def _screen(
    matrix: Matrix, sizes: np.ndarray, key: np.ndarray, covariates: np.ndarray, n_each: int
) -> tuple[np.ndarray, int]:
    """Two passes: one finds the leading factors, and one each feature's loadings on them."""
    if matrix.n_samples > MOST_SCREENED_SAMPLES:
        spaced = np.linspace(0, matrix.n_samples - 1, MOST_SCREENED_SAMPLES).astype(int)
        samples = np.sort(np.argsort(key)[spaced])
        matrix, sizes, covariates = matrix.select(samples=samples), sizes[samples], covariates[samples]
    prepare = partial(_prepared, sizes=sizes, basis=_orthonormal(covariates))
    (gram,) = matrix.sum(lambda block: (_gram(prepare(block)),), label="finding factors")
    factors = _leading(gram).astype(np.float32)
    (loadings,) = matrix.map(lambda block: (prepare(block) @ factors,), label="screening features")
    return _cover(loadings, n_each), int(loadings.any(axis=1).sum())


def _prepared(block: np.ndarray, sizes: np.ndarray, basis: np.ndarray) -> np.ndarray:
    block /= sizes
    return clipped(_standardised(block, basis)[0])


def _gram(rows: np.ndarray) -> np.ndarray:
    return (rows.T @ rows).astype(float)


def _leading(gram: np.ndarray) -> np.ndarray:
    return np.linalg.eigh(gram)[1][:, -int(np.clip(len(gram) // 3, 2, MOST_FACTORS)) :]


def _cover(loadings: np.ndarray, n_each: int) -> np.ndarray:
    """Again and again, take the direction that is served worst so far, and the features that follow it best."""
    shared = np.einsum("ij,ij->i", loadings, loadings)
    strong = top(shared, min(len(shared), max(MOST_SCREENED_FEATURES, N_DIRECTIONS * n_each)))
    loadings, shared = np.asfortranarray(loadings[strong]), shared[strong]
    served, free = np.zeros_like(shared), shared > 0
    for _ in range(N_DIRECTIONS):
        if not free.any():
            break
        seed = np.where(free, shared - served, -1).argmax()
        along = (loadings @ loadings[seed]) ** 2 / shared[seed]
        np.maximum(served, along, out=served)
        free[top(np.where(free, along, -along - 1), n_each)] = False
    return strong[~free & (shared > 0)]


def _standardised(block: np.ndarray, basis: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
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
        signals, spread = _standardised(complete.copy(), basis)
        sketch = signals[top(np.abs(signals).sum(axis=1), min(len(signals), 1000))]
        rows = signals if signals.shape[1] <= len(sketch) else sketch
        _, singular, factors = np.linalg.svd(rows, full_matrices=False)
        kept = singular > 2 * np.median(singular)
        factors, shrinkage = factors[kept], 1 - (2 * np.median(singular) / singular[kept]) ** 2
        residual = signals - (signals @ factors.T * shrinkage) @ factors
        complete = complete - gaps * residual * spread[:, None]
    return complete


def _orthonormal(covariates: np.ndarray) -> np.ndarray:
    if not covariates.size:
        return covariates
    basis, singular, _ = np.linalg.svd(unit(covariates.T).T, full_matrices=False)
    return basis[:, singular > 1e-8]
