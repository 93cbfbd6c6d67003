"""ReFACTor (Rahmani et al. 2016): the sites that a low-rank model rebuilds best."""

from functools import partial

import numpy as np
from scipy.linalg import orth

from .._matrix import Matrix
from .._matrix.gaps import filled
from .markers import largest

N_SITES = 500
SMALLEST_SD = 0.02  # sites that vary less come last
_SPARE_DIRECTIONS = 20
_POWER_STEPS = 3


def refactor(matrix: Matrix, k: int, covariates: np.ndarray | None = None, n_sites: int = N_SITES) -> np.ndarray:
    """The positions of the sites. Subspace iteration finds the components, so time is linear in the samples."""
    constant = np.ones((matrix.n_samples, 1))
    standardise = partial(_standardised, orth(constant if covariates is None else np.hstack([constant, covariates])))

    def times_covariance(block: np.ndarray, directions: np.ndarray) -> tuple[np.ndarray]:
        block, sd = standardise(block)
        return (block.T @ (block @ directions * np.where(sd > SMALLEST_SD, 1, 1e-6)[:, None]),)

    (sd,) = matrix.map(lambda block: standardise(block)[1:], label="ReFACTor")
    variable = standardise(matrix.take(largest(sd, N_SITES)))[0]
    product = np.linalg.svd(variable, full_matrices=False)[2][: k + _SPARE_DIRECTIONS].T
    for _ in range(_POWER_STEPS):
        (product,) = matrix.sum(partial(times_covariance, directions=np.linalg.qr(product)[0]), label="ReFACTor")
    components = np.linalg.svd(product, full_matrices=False)[0][:, :k]
    (rebuilt,) = matrix.map(
        lambda block: (np.sum((standardise(block)[0] @ components) ** 2, axis=1),), label="ReFACTor"
    )
    return np.sort(largest(rebuilt + (sd > SMALLEST_SD), n_sites))


def _standardised(nuisance: np.ndarray, block: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Rows of length 1 without their projection on `nuisance`, and their standard deviations."""
    block = filled(block)
    block = block - block @ nuisance @ nuisance.T
    lengths = np.sqrt(np.vecdot(block, block))
    return block / np.where(lengths > 1e-9, lengths, np.inf)[:, None], lengths / np.sqrt(block.shape[1])
