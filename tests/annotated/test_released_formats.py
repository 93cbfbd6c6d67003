"""Results that a release stored still open. Never write these files again: add a pair for each new format."""

from pathlib import Path

import anndata as ad
import pandas as pd
import pytest

import toast
from toast._annotated import FORMAT_VERSION

DATA = Path(__file__).parents[1] / "data"


@pytest.mark.parametrize("version", range(1, FORMAT_VERSION + 1))
def test_stored_results_open_and_can_be_worked_on(version):
    adata = ad.read_h5ad(DATA / f"format_{version}.h5ad")
    expected = pd.read_csv(DATA / f"format_{version}_top.tsv", sep="\t")
    found = toast.get.csde_df(adata, n_top=10)[expected.columns].astype(expected.dtypes)
    pd.testing.assert_frame_equal(found, expected)
    assert set(toast.get.proportions(adata)) == {"Neu", "T/NK", "B"}

    toast.tl.csde_posterior(adata)
    toast.tl.refine(adata, 2)
    assert adata.obsm["proportions"].shape[1] == 2
