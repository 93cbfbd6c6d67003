import anndata as ad
import numpy as np
import pandas as pd
import pytest
import statsmodels.api as sm

import toast
from toast._composition import solvers


@pytest.fixture
def adata():
    return toast.datasets.simulate_methylation(40, 1500, alpha=[2, 1, 1], effect_rate=0)


def refine(adata, k=3, **options):
    toast.tl.refine(adata, k, **{"method": "classic", "n_features": 150, "n_iter": 4} | options)
    return adata.obsm["proportions"]


def selected(adata):
    return set(adata.var_names[adata.var["proportions_selected"]])


def accuracy(adata):
    return toast.metrics.correlation(adata.obsm["proportions"], adata.obsm["true_proportions"]).mean()


def plain_loop(values, solver, start, n_iter, quantile, bound_negative):
    """The published loop for K = 3 and 150 features, in float64 and with no shortcuts."""
    selections, errors = [start], []
    for _ in range(n_iter + 1):
        shares = solver(values[:, selections[-1]], 3)
        coef, rss = np.linalg.lstsq(shares, values)[:2]
        errors.append(np.sqrt(rss.sum() / values.size))
        coef = np.maximum(coef, 0) if bound_negative else coef
        strength = np.abs(3 * coef - coef.sum(axis=0)) / np.sqrt(np.maximum(rss, np.quantile(rss, quantile)))
        selections.append(np.unique(np.argsort(-strength)[:, :60]))
    return selections[:-1], errors


@pytest.mark.parametrize(
    ("quantile", "bound_negative", "offset"), [(0, False, 0), (0.5, False, 0), (0.1, True, -0.2), (0.1, False, 1e3)]
)
def test_each_step_matches_a_plain_loop(adata, quantile, bound_negative, offset):
    adata.X = adata.X.astype(float) + offset  # a large offset cancels in float32
    seen = []

    def solver(values, k):
        seen.append(values)
        return solvers.reffreecellmix(np.ascontiguousarray(values.T) - offset, k, upper=1)

    refine(
        adata,
        solver=solver,
        init=adata.var_names[:150],
        min_variance_quantile=quantile,
        bound_negative=bound_negative,
        scale="linear",
    )
    ours = seen.copy()
    selections, errors = plain_loop(adata.X, solver, np.arange(150), 4, quantile, bound_negative)
    for values, features in zip(ours, selections, strict=True):
        np.testing.assert_array_equal(values, adata.X[:, features])
    np.testing.assert_allclose(adata.uns["proportions"]["rmse"], errors, rtol=1e-5)


def test_a_cycle_is_replayed_as_if_it_were_computed(adata, monkeypatch):
    calls, original = [], solvers.reffreecellmix
    monkeypatch.setattr(
        solvers, "reffreecellmix", lambda *given, upper: calls.append(1) or original(*given, upper=upper)
    )
    refine(adata, n_iter=30)
    replayed = adata.uns["proportions"]
    refine(adata, n_iter=30, solver=lambda values, k: original(np.ascontiguousarray(values.T), k, upper=1))
    assert len(calls) < 20
    for name in ("rmse", "iterations", "best_iteration"):
        np.testing.assert_allclose(replayed[name], adata.uns["proportions"][name], atol=1e-9)


def test_stored_results_belong_to_the_best_iteration(adata):
    truth, rng, seen = adata.obsm["true_proportions"].to_numpy(), np.random.default_rng(0), []

    def best_second(values, k):
        seen.append(values)
        return truth if len(seen) == 2 else rng.dirichlet(np.ones(k), len(values))

    shares = refine(adata, solver=best_second)
    record = adata.uns["proportions"]
    assert record["best_iteration"] == 1
    np.testing.assert_allclose(shares, truth[:, np.argsort(-truth.mean(axis=0))])
    np.testing.assert_array_equal(record["iterations"][1], shares)
    np.testing.assert_array_equal(adata.X[:, adata.var["proportions_selected"]], seen[1])
    np.testing.assert_allclose(adata.varm["proportions_profiles"].T, np.linalg.lstsq(shares, adata.X)[0], atol=1e-9)
    assert adata.var["proportions_marker"].notna().equals(adata.var["proportions_selected"])


def test_rmse_of_an_exact_mixture_is_not_lost_to_rounding(adata):
    truth = adata.obsm["true_proportions"].to_numpy()
    adata.X = truth @ adata.varm["true_profiles"].to_numpy(float).T
    refine(adata, solver=lambda values, k: truth)
    assert adata.uns["proportions"]["rmse"].max() < 1e-8


@pytest.mark.parametrize(
    ("simulate", "solver", "used"),
    [
        (toast.datasets.simulate_methylation, "auto", "reffreecellmix"),
        (toast.datasets.simulate_expression, "auto", "deconf"),
        (toast.datasets.simulate_rna_seq, "auto", "deconf"),
        (toast.datasets.simulate_expression, "reffreecellmix", "reffreecellmix"),  # values far above 1
    ],
)
def test_recovers_simulated_studies(simulate, solver, used):
    adata = simulate(60, 3000, alpha=[1, 1, 1], effect_rate=0)
    shares = refine(adata, solver=solver, n_features=300, n_iter=10)
    assert adata.uns["proportions"]["params"]["solver"] == used
    assert accuracy(adata) > 0.9
    np.testing.assert_allclose(shares.sum(axis=1), 1)
    assert shares.mean().is_monotonic_decreasing


@pytest.mark.parametrize(
    ("init", "window"), [(None, (150, 300)), ("variance", (0, 150)), ((500, 600), (500, 600)), ("cv", (0, 150))]
)
def test_initial_features(adata, init, window):
    adata.X[0, ::7] = np.nan
    values = adata.to_df().astype(float)
    spread = values.std() / values.mean() if init == "cv" else np.log1p(values).var()
    refine(adata, init=init, n_iter=0)
    assert selected(adata) == set(spread.sort_values(ascending=False).index[slice(*window)])


def test_random_start_follows_the_seed(adata):
    draws = []
    for seed in (1, 1, 2):
        refine(adata, init="random", n_iter=0, rng=seed)
        draws.append(selected(adata))
    assert draws[0] == draws[1] != draws[2]


def test_small_panels_need_no_options(adata):
    panel = adata[:, adata.X.var(axis=0).argsort()[-40:]].copy()
    toast.tl.refine(panel, 3, method="classic")
    assert accuracy(panel) > 0.9


@pytest.mark.parametrize("solver", ["reffreecellmix", "deconf"])
def test_order_does_not_matter(adata, solver):
    rng = np.random.default_rng(0)
    other = adata[rng.permutation(adata.n_obs), rng.permutation(adata.n_vars)].copy()
    pd.testing.assert_frame_equal(
        refine(other, solver=solver).loc[adata.obs_names], refine(adata, solver=solver), atol=1e-6
    )
    assert selected(other) == selected(adata)


def test_units_do_not_matter():
    adata = toast.datasets.simulate_expression(40, 1000)
    other = ad.AnnData(adata.to_df() * 1e-3)
    pd.testing.assert_frame_equal(refine(other, init="cv", scale="linear"), refine(adata, init="cv"), atol=1e-5)


def test_one_missing_value_shifts_nothing(adata):
    refine(adata)
    complete = selected(adata)
    adata.X[0, 0] = np.nan
    refine(adata)
    assert len(selected(adata) ^ complete) <= 1


@pytest.mark.parametrize("solver", ["reffreecellmix", "deconf"])
def test_many_missing_values(adata, solver):
    adata.X[np.random.default_rng(0).random(adata.shape) < 0.1] = np.nan
    adata.X[:, 3] = np.nan
    refine(adata, solver=solver, n_iter=8)
    assert accuracy(adata) > 0.9


@pytest.mark.parametrize(
    "solver", ["reffreecellmix", "deconf", lambda values, k: np.ones((len(values), k)) * [1, 1, 0, 0, 0]]
)
def test_collapsed_components_are_recovered(solver):
    rng = np.random.default_rng(0)
    adata = ad.AnnData(rng.dirichlet([1, 1], 20) @ rng.random((2, 300)))  # two types, no noise
    shares = refine(adata, 5, solver=solver)
    assert np.linalg.matrix_rank(shares) == 5
    np.testing.assert_allclose(shares.sum(axis=1), 1)


def test_mask_equals_a_subset(adata):
    adata.var["autosomal"] = np.arange(adata.n_vars) % 3 > 0
    subset = adata[:, adata.var["autosomal"]].copy()
    adata.X[:, 0] = np.inf
    pd.testing.assert_frame_equal(refine(adata, mask_var="autosomal"), refine(subset))
    assert selected(adata) == selected(subset)
    assert adata.varm["proportions_profiles"].notna().all(axis=1).tolist() == adata.var["autosomal"].tolist()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"k": 1}, "at least 2"),
        ({"k": 2.5}, "whole number"),
        ({"k": 40}, "too large"),
        ({"solver": "nmf"}, "'deconf'"),
        ({"solver": lambda values, k: values}, "samples x k"),
        ({"solver": lambda values, k: -values[:, :k]}, "not negative"),
        ({"init": ["nowhere", "else"]}, "'nowhere'"),
        ({"init": (5000, 6000)}, "no ranks"),
        ({"mask_var": np.ones(3, bool)}, "each of the 1500"),
        ({"min_variance_quantile": 10}, "below 1"),
        ({"key_added": "true_proportions"}, "key_added"),
    ],
)
def test_bad_input_names_its_cause_and_writes_nothing(adata, options, message):
    before = repr(adata)
    with pytest.raises(ValueError, match=message):
        refine(adata, **options)
    assert repr(adata) == before


def test_too_many_samples_to_cluster():
    with pytest.raises(ValueError, match="limited to 10,000"):
        refine(ad.AnnData(np.random.default_rng(0).random((10_001, 5))))


def test_rank_markers_matches_statsmodels(adata):
    toast.tl.rank_markers(adata, proportions="true_proportions", min_variance_quantile=0)
    expected = sm.OLS(adata.X[:, 7].astype(float), adata.obsm["true_proportions"]).fit().t_test([-0.5, 1, -0.5])
    found = [adata.varm[f"markers_{name}"]["type2"].iloc[7] for name in ("effect", "score", "pvalue")]
    assert found == pytest.approx([expected.effect.item(), expected.tvalue.item(), expected.pvalue.item()])
