import anndata as ad
import numpy as np
import pandas as pd
import pytest

import toast


@pytest.fixture(scope="module")
def blood():
    """Six cell types, and a sex effect that is stronger than any of them."""
    prior = toast.datasets.tissue_prior("blood")
    adata = toast.datasets.simulate_methylation(120, 5000, alpha=dict(prior["mean"] * 22.7), effect_rate=0)
    sex_linked = adata.X[:, :500]
    sex_linked += 0.7 * (0.5 - sex_linked) * adata.obs["sex"].cat.codes.to_numpy()[:, None]
    return adata


def test_measured_counts_fix_names_and_scale(blood, tmp_path):
    truth = blood.obsm["true_proportions"]
    known = 100 * truth.iloc[19::-1, ::-1]
    toast.tl.refine(blood, solver="bayescce", prior="blood", known=known, n_iter=2, copy=True).write_h5ad(
        tmp_path / "a.h5ad"
    )
    error = (ad.read_h5ad(tmp_path / "a.h5ad").obsm["proportions"] - truth).iloc[20:].to_numpy()
    assert np.sqrt(np.mean(error**2)) < 0.02


def test_covariates_keep_sex_out(blood):
    def r(covariates):
        options = {"method": "classic", "solver": "bayescce", "prior": "blood", "n_iter": 0, "covariates": covariates}
        estimate = toast.tl.refine(blood, 6, **options, copy=True).obsm["proportions"]
        return toast.metrics.correlation(estimate, blood.obsm["true_proportions"]).mean()

    assert r(["sex"]) > 0.9 > r(None)


def test_bad_input(blood):
    truth = blood.obsm["true_proportions"]
    for options, message in [
        ({"known": truth.iloc[:7]}, "at least 8"),
        ({"known": truth.iloc[:, :5]}, "must agree"),
        ({"known": truth * 0 + 1 / 6}, "constant or collinear"),
        ({"known": truth.set_axis(pd.Index(list("abcdef")), axis=1), "prior": "blood"}, "no entry for 'a'"),
        ({"scale": "linear"}, "for beta values"),
    ]:
        with pytest.raises(ValueError, match=message):
            toast.tl.refine(blood, 6, method="classic", solver="bayescce", **options)
