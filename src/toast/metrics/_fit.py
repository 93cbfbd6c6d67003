"""How much of the data a set of proportions explains."""

from functools import partial

import numpy as np
import pandas as pd
from anndata import AnnData

from .._annotated import Mask, read_matrix, read_proportions
from .._matrix import Scale, single_threaded_blas


def rmse(
    adata: AnnData,
    *,
    proportions: str | pd.DataFrame = "proportions",
    layer: str | None = None,
    mask_var: Mask = None,
    scale: Scale = "auto",
) -> float:
    """Root mean squared error of the data, once each feature is regressed on the proportions.

    Parameters
    ----------
    adata
        Samples x features. Missing values are left out.
    proportions
        An ``.obsm`` key, or a DataFrame indexed by sample name.
    layer, mask_var, scale
        Which values to read, and their scale, as in :func:`toast.tl.refine`.

    Returns
    -------
    The error on the linear scale, which for counts is counts per million.
    """
    n, _, _, residual = _sums(adata, proportions, layer, mask_var, scale)
    return float(np.sqrt(residual / n))


def goodness_of_fit(
    adata: AnnData,
    *,
    proportions: str | pd.DataFrame = "proportions",
    layer: str | None = None,
    mask_var: Mask = None,
    scale: Scale = "auto",
) -> float:
    """Pearson's r between all observed and fitted values, once each feature is regressed on the proportions.

    The features' means alone bring it close to 1, so use it to compare estimates on the same features.
    The parameters are those of :func:`rmse`.

    Returns
    -------
    The goodness of fit of Li and Wu (2019).
    """
    n, total, squares, residual = _sums(adata, proportions, layer, mask_var, scale)
    # Proportions sum to 1, so the model holds a constant and r² is the share of the variance that it explains.
    return float(np.sqrt(max(1 - residual / (squares - total**2 / n), 0)))


@single_threaded_blas()
def _sums(adata: AnnData, proportions: str | pd.DataFrame, layer: str | None, mask_var: Mask, scale: str) -> np.ndarray:
    shares = read_proportions(adata, proportions).to_numpy()
    return read_matrix(adata, layer, mask_var, scale).sum(partial(_block_sums, shares), label="fitting")[0]


def _block_sums(shares: np.ndarray, block: np.ndarray) -> tuple[np.ndarray]:
    """The number of observed values, their sum, their sum of squares and that of their residuals."""
    observed = ~np.isnan(block)
    block[~observed] = 0
    coef = block @ np.linalg.pinv(shares).T
    if (gaps := ~observed.all(axis=1)).any():
        grams = np.einsum("fs,sj,sk->fjk", observed[gaps].astype(float), shares, shares, optimize=True)
        coef[gaps] = np.einsum("fjk,fk->fj", np.linalg.pinv(grams, hermitian=True), block[gaps] @ shares)
    residuals = (block - coef @ shares.T) * observed
    return (np.array([observed.sum(), block.sum(), np.vdot(block, block), np.vdot(residuals, residuals)]),)
