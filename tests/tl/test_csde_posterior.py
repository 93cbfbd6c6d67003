import itertools

import anndata as ad
import numpy as np
import pytest
from scipy.stats import multivariate_normal

import toast
from toast._inference.posterior import tree as trees
from toast._inference.posterior.evidence import Evidence, likelihood

CASE = ("disease", "case", "control")
TYPES = ["T/NK", "B", "Mono", "Neu"]


def study(n_types=4, n=150, n_features=1200):
    """The first 100 features change in types 0 and 2 together, the next 100 in type 1 alone."""
    names = TYPES if n_types == 4 else [f"t{k}" for k in range(n_types)]
    adata = toast.datasets.simulate_methylation(n, n_features, alpha=dict.fromkeys(names, 1.5), effect_rate=0, rng=5)
    effects = np.zeros((n_features, n_types))
    effects[:100, [0, 2]] = effects[100:200, 1] = 0.2
    effects *= np.sign(0.5 - adata.X.mean(axis=0))[:, None]
    case = (adata.obs[["disease"]] == "case").to_numpy()
    adata.X = (adata.X + case * adata.obsm["true_proportions"].to_numpy() @ effects.T).clip(0, 1)
    adata.obsm["proportions"] = adata.obsm["true_proportions"]
    return adata, effects != 0


@pytest.fixture(scope="module")
def fitted():
    adata, changed = study()
    toast.tl.csde(adata, "~ disease", CASE)
    toast.tl.csde_posterior(adata)
    return adata, changed


@pytest.mark.parametrize("q", [1, 2])
def test_likelihood_is_the_normal_density_of_each_state(q):
    rng = np.random.default_rng(0)
    correlation = np.corrcoef(rng.normal(size=(3 * q, 12)))
    scores, reach = rng.normal(size=(3, q)), np.array([1.0, 2.0, 5.0])
    found = likelihood(Evidence(scores[None], correlation[None], reach[None], np.ones((1, 3), bool)), 1.5)[0]
    states = [state[::-1] for state in itertools.product([0, 1], repeat=3)]
    extra = [np.diag(np.repeat(state * (1.5 * reach) ** 2, q)) for state in states]
    expected = np.array([multivariate_normal(cov=correlation + slab).pdf(scores.ravel()) for slab in extra])
    np.testing.assert_allclose(found, expected / expected.max())


def test_tree_prior_recovers_the_chances_behind_observed_states():
    rng = np.random.default_rng(0)
    root, pair, a, b, c = rng.random((5, 100_000)) < np.array([[0.3], [0.5], [0.8], [0.6], [0.4]])
    states = root * (pair * (a + 2 * b) + 4 * c)
    chances, prior = trees.fit(trees.complete([3], 3), np.eye(8), np.bincount(states).astype(float))
    np.testing.assert_allclose(chances, [0.8, 0.6, 0.4, 0.5, 0.3], atol=0.02)
    np.testing.assert_allclose(prior, np.bincount(states) / len(states), atol=0.003)


def test_finds_more_than_the_tests_and_is_rarely_wrong(fitted):
    adata, changed = fitted
    called = adata.varm["csde_posterior"].to_numpy() > 0.5
    assert called[changed].mean() > 0.97
    assert called[changed].mean() > (adata.varm["csde_padj"].to_numpy()[:, :4] < 0.05)[changed].mean()
    assert (called & ~changed).sum() < 0.05 * called.sum()


def test_tells_unique_from_shared_changes(fitted):
    unique = fitted[0].varm["csde_unique"].to_numpy()
    assert np.median(unique[100:200, 1]) > 0.9
    assert unique[:100].sum(axis=1).mean() < 0.05
    assert (unique <= fitted[0].varm["csde_posterior"].to_numpy() + 1e-12).all()


def test_estimated_tree_joins_the_types_that_change_together(fitted):
    assert [True, False, True, False] in fitted[0].uns["csde_posterior"]["tree"].tolist()


def test_given_tree_is_used_and_survives_a_file(fitted, tmp_path):
    fitted[0].copy().write_h5ad(tmp_path / "fitted.h5ad")
    adata = toast.tl.csde_posterior(
        ad.read_h5ad(tmp_path / "fitted.h5ad"), tree=[["T/NK", "B"], "Mono", "Neu"], copy=True
    )
    assert adata.uns["csde_posterior"]["tree"][4:].tolist() == [[True, True, False, False], [True] * 4]
    assert not adata.varm["csde_posterior"].equals(fitted[0].varm["csde_posterior"])


def test_order_changes_nothing(fitted):
    adata = fitted[0][::-1, ::-1].copy()
    toast.tl.csde(adata, "~ disease", CASE)
    toast.tl.csde_posterior(adata)
    np.testing.assert_allclose(adata.varm["csde_posterior"][::-1], fitted[0].varm["csde_posterior"], atol=1e-6)


def test_no_change_gives_no_calls(fitted):
    adata = fitted[0].copy()
    toast.tl.csde(adata, "~ bs(age, df=3)", "age", mask_var=np.arange(adata.n_vars) >= 200)
    assert "csde_unique" not in adata.varm
    toast.tl.csde_posterior(adata)
    assert adata.varm["csde_posterior"][:200].isna().all().all()
    assert adata.varm["csde_posterior"][200:].to_numpy().max() < 0.9


def test_a_type_that_cannot_be_tested_stays_empty(fitted):
    adata = fitted[0].copy()
    adata.obsm["proportions"] = adata.obsm["proportions"].assign(Eos=0.0)
    toast.tl.csde(adata, "~ disease", CASE)
    toast.tl.csde_posterior(adata, tree=[[*TYPES], "Eos"])
    assert adata.varm["csde_posterior"].isna().all().tolist() == [False] * 4 + [True]
    assert adata.varm["csde_posterior"]["B"][100:200].median() > 0.95


def test_twelve_types():
    adata, changed = study(12, 300, 400)
    toast.tl.csde(adata, "~ disease", CASE)
    toast.tl.csde_posterior(adata)
    called = adata.varm["csde_posterior"].to_numpy() > 0.5
    assert called[changed].mean() > 0.85
    assert (called & ~changed).sum() < 0.08 * called.sum()


@pytest.mark.parametrize("tree", [TYPES[:3], [TYPES, "B"], [*TYPES, "Eos"], "B"])
def test_refuses_a_tree_that_does_not_name_each_type_once(fitted, tree):
    with pytest.raises(ValueError, match="name each of"):
        toast.tl.csde_posterior(fitted[0], tree=tree)


def test_refuses_results_that_it_cannot_use():
    adata, _ = study(15, 60, 200)
    with pytest.raises(ValueError, match="no result"):
        toast.tl.csde_posterior(adata)
    toast.tl.csde(adata, "~ disease", CASE, method="classic")
    with pytest.raises(ValueError, match="up to 14"):
        toast.tl.csde_posterior(adata)
    toast.tl.csde(adata, "~ disease", CASE, between=("t0", "t1"), method="classic")
    with pytest.raises(ValueError, match="single test"):
        toast.tl.csde_posterior(adata)
