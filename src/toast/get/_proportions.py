"""Proportions under the user's own names."""

import pandas as pd
from anndata import AnnData

from .._annotated import read_proportions, shown


def proportions(adata: AnnData, *, key: str = "proportions") -> pd.DataFrame:
    """Each sample's proportions, as the tools use them.

    Parameters
    ----------
    adata
        Samples x features.
    key
        The ``.obsm`` key.

    Returns
    -------
    Samples x cell types, with rows that sum to 1, and with any ``/`` back in the names.
    """
    return read_proportions(adata, key).rename(columns=shown)
