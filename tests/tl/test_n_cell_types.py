import logging

import anndata as ad
import numpy as np
import pandas as pd
import pytest

import toast
from toast.datasets import simulate_expression, simulate_methylation


def counted(adata, **options):
    return toast.tl.estimate_n_cell_types(adata, copy=True, **options).uns["n_cell_types"]


@pytest.mark.parametrize("simulate", [simulate_methylation, simulate_expression])
@pytest.mark.parametrize("alpha", [[3, 2], [4, 2, 1.5], [3, 2, 2, 1.5, 1]])
def test_finds_the_number(simulate, alpha):
    result = counted(simulate(100, 3000, alpha=alpha, effect_rate=0))
    assert result["best"] == len(alpha) == result["scores"].set_index("n_cell_types")["score"].idxmax()


def test_refine_says_what_it_chose_and_gives_the_same_answer(caplog):
    adata = simulate_methylation(80, 2000, alpha=[4, 2, 1.5])
    with caplog.at_level(logging.INFO, "toast"):
        chosen = toast.tl.refine(adata, copy=True)
    assert "Chose 3 cell types" in caplog.text
    assert "n_cell_types" not in adata.uns
    pd.testing.assert_frame_equal(chosen.uns["n_cell_types"]["scores"], counted(adata)["scores"])
    toast.tl.refine(adata, 3)
    pd.testing.assert_frame_equal(chosen.obsm["proportions"], adata.obsm["proportions"])


def test_noise_counts_as_one_and_is_not_refined():
    adata = ad.AnnData(np.random.default_rng(0).beta(2, 2, (50, 1000)))
    assert counted(adata)["best"] == 1
    with pytest.raises(ValueError, match="no structure"):
        toast.tl.refine(adata)


def test_the_users_own_entry_is_kept():
    adata = simulate_methylation(30, 500)
    adata.uns["n_cell_types"] = 7
    for tool in (toast.tl.refine, toast.tl.estimate_n_cell_types):
        with pytest.raises(ValueError, match="did not write"):
            tool(adata)
    assert adata.uns["n_cell_types"] == 7
    assert "proportions" not in adata.obsm


def test_aic_follows_its_formula():
    adata = simulate_methylation(30, 400)
    values = adata.X.astype(float)
    n, p = values.shape
    left, singular, right = np.linalg.svd(values, full_matrices=False)
    variances = [((values - left[:, :k] * singular[:k] @ right[:k]) ** 2).mean(axis=0) for k in range(6)]
    expected = [2 * (p + k * (p + n)) + p * n + n * np.log(each).sum() for k, each in enumerate(variances)]
    np.testing.assert_allclose(counted(adata, method="aic", max_cell_types=5)["scores"]["score"], expected)


@pytest.mark.parametrize(("method", "best"), [("aic", 10), ("bic", 1)])
def test_aic_and_bic_match_r(shared, method, best):
    adata = ad.AnnData(pd.read_csv(shared / "data" / "blood_vignette" / "matrix.tsv.gz", sep="\t", index_col=0).T)
    expected = pd.read_csv(shared / "r_results" / "estdimic.tsv", sep="\t")[method.upper()]
    result = counted(adata, method=method)
    np.testing.assert_allclose(result["scores"]["score"], expected, rtol=1e-8)
    assert result["best"] == best
