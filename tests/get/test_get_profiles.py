import numpy as np
import pytest
from scipy.optimize import lsq_linear

import toast


@pytest.fixture
def adata():
    adata = toast.datasets.simulate_methylation(40, 60, alpha={"Neu": 4, "T/NK": 1, "B": 0.2})
    adata.obsm["proportions"] = adata.obsm["true_proportions"].copy()
    return adata


def test_profiles_by_group_against_scipy(adata):
    adata.X[:5, 0] = np.nan
    profiles = toast.get.profiles(adata, "disease")
    assert list(profiles["case"]) == ["Neu", "T/NK", "B"] and profiles.isin([0, 1]).any(axis=None)
    for group in ("case", "control"):
        for j in range(adata.n_vars):
            rows = (adata.obs["disease"] == group).to_numpy() & ~np.isnan(adata.X[:, j])
            expected = lsq_linear(adata.obsm["proportions"][rows], adata.X[rows, j], (0, 1), method="bvls").x
            np.testing.assert_allclose(profiles[group].iloc[j], expected, atol=1e-7)


def test_what_cannot_be_estimated(adata):
    adata.obsm["proportions"].loc[adata.obs["disease"] == "case", "B"] = 0
    adata.obsm["proportions"] = adata.obsm["proportions"].div(adata.obsm["proportions"].sum(axis=1), axis=0)
    assert toast.get.profiles(adata, "disease").isna().all().to_numpy().nonzero()[0].tolist() == [5]
    adata.X[2:, 0] = np.nan
    assert toast.get.profiles(adata).isna().any(axis=1).to_numpy().nonzero()[0].tolist() == [0]
    with pytest.raises(ValueError, match="too few"):
        toast.get.profiles(adata[np.flatnonzero(adata.obs["disease"] == "control")[:2]])
