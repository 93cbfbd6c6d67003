import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import toast
from toast import metrics


@pytest.fixture
def truth():
    values = np.random.default_rng(0).dirichlet([2, 3, 1], 40)
    return pd.DataFrame(values, [f"s{i}" for i in range(40)], ["B", "T/NK", "Mono"])


@pytest.fixture
def estimate(truth):
    noisy = truth + np.random.default_rng(1).normal(0, 0.05, truth.shape)
    return noisy.set_axis(["C3", "C1", "C2"], axis=1)


def test_scores_do_not_depend_on_sample_or_component_order(estimate, truth):
    shuffled = estimate.sample(frac=1, random_state=0).sort_index(axis=1)
    expected = [np.corrcoef(estimate.iloc[:, k], truth.iloc[:, k])[0, 1] for k in range(3)]
    assert metrics.correlation(shuffled, truth).to_dict() == pytest.approx(dict(zip(truth, expected, strict=True)))
    assert metrics.rms_bias(shuffled, truth) == pytest.approx(np.sqrt(np.mean((estimate.values - truth.values) ** 2)))
    np.testing.assert_array_equal(metrics.match_components(shuffled, truth).loc[truth.index], estimate)


def test_a_wrong_name_is_not_forgiven(truth):
    swapped = truth.set_axis(["Mono", "T∕NK", "B"], axis=1)
    r = metrics.correlation(swapped, truth)
    assert r["T/NK"] == pytest.approx(1)
    assert r["B"] == pytest.approx(truth["B"].corr(truth["Mono"]))


def test_column_numbers_are_not_names(truth):
    np.testing.assert_allclose(metrics.correlation(truth.to_numpy()[:, [2, 0, 1]], truth.to_numpy()), 1)


def test_a_missing_component_counts_against_the_estimate(estimate, truth):
    assert metrics.correlation(estimate[["C1", "C2"]], truth)["B"] == 0
    assert metrics.rms_bias(truth[["T/NK", "Mono"]], truth) == pytest.approx(np.sqrt((truth["B"] ** 2).mean() / 3))


def test_truth_for_some_samples_and_types(estimate, truth):
    r = metrics.correlation(estimate, truth.iloc[10:][["Mono"]])
    assert r.to_dict() == pytest.approx({"Mono": estimate["C2"].iloc[10:].corr(truth["Mono"])})
    with pytest.raises(ValueError, match="share fewer than 2"):
        metrics.correlation(estimate, truth.reset_index(drop=True))


@pytest.mark.parametrize("gaps", [False, True])
@pytest.mark.parametrize("container", [np.asarray, sparse.csr_matrix])
def test_fit_against_one_regression_per_feature(gaps, container):
    adata = toast.datasets.simulate_methylation(30, 40)
    y, shares = adata.X.astype(float), adata.obsm["true_proportions"]
    if gaps:
        y[np.random.default_rng(0).random(y.shape) < 0.03] = np.nan
    seen = ~np.isnan(y)
    fitted = np.column_stack(
        [shares.values @ np.linalg.lstsq(shares.values[ok], v[ok])[0] for v, ok in zip(y.T, seen.T, strict=True)]
    )
    adata.X = container(y)
    assert metrics.rmse(adata, proportions=shares[::-1]) == pytest.approx(np.sqrt(np.nanmean((y - fitted) ** 2)))
    r = np.corrcoef(y[seen], fitted[seen])[0, 1]
    assert metrics.goodness_of_fit(adata, proportions="true_proportions") == pytest.approx(r, abs=1e-10)


def test_tdr_by_name_with_undecided_and_untested_features():
    pvalues = pd.DataFrame({"joint": 0.5, "B": [0.3, 0.01, np.nan, 0.02, 0.001]}, list("abcde"))
    truth = pd.DataFrame({"T": 0.0, "B": [np.nan, 0, 2, -1, 0.5]}, list("edcba"))
    rates = metrics.tdr(pvalues, truth, top=10)
    assert list(rates) == ["B"]
    assert rates["B"].to_dict() == pytest.approx({1: 1, 2: 1 / 2, 3: 2 / 3, 4: 3 / 4})
    assert len(metrics.tdr(pvalues, truth)) == 3


def test_tdr_does_not_gain_from_the_order_of_ties():
    truth = pd.DataFrame({"B": [True, True, False, False, False]})
    np.testing.assert_allclose(metrics.tdr(pd.DataFrame({"B": [0.1] * 5}), truth)["B"], 0.4)


def test_tdr_asks_for_common_names():
    with pytest.raises(ValueError, match=r"toast\.tl\.label"):
        metrics.tdr(pd.DataFrame({"C1": [0.1]}), pd.DataFrame({"B": [1]}))
    with pytest.raises(ValueError, match="no feature name"):
        metrics.tdr(pd.DataFrame({"B": [0.1]}, ["a"]), pd.DataFrame({"B": [1]}, ["b"]))


def test_marker_overlap_goes_by_fold_change():
    profiles = pd.DataFrame({"B": [900, 9, 0, 5, 0], "T": [300, 1, 4, 5, 0]}, list("abcde"))
    assert metrics.marker_overlap(["a", "b", "d"], profiles, n_markers=2) == 1
    assert metrics.marker_overlap(pd.Series([True, True, False], list("cba")), profiles, n_markers=2) == 2
