"""Estimated proportions against known ones."""

from typing import TypeAlias

import numpy as np
import pandas as pd

from .._annotated import check_unique, shown, table

Proportions: TypeAlias = pd.DataFrame | np.ndarray


def match_components(estimate: Proportions, truth: Proportions) -> pd.DataFrame:
    """Give each true cell type the estimated component that stands for it.

    Columns that have the same name in both tables belong together. The others are paired one to one, so that the
    sum of the correlations is largest.

    Parameters
    ----------
    estimate, truth
        Samples x cell types. Two DataFrames are compared on the samples that both name and have complete. An array is
        taken in the order of the other table.

    Returns
    -------
    `estimate` with the columns of `truth`. Spare components are dropped, and a type left without one is zero.
    """
    estimate, truth = common_samples(estimate, truth)
    pairs = pair_components(estimate, truth)
    return pd.DataFrame({name: estimate[pairs[name]] if name in pairs else 0.0 for name in truth}, estimate.index)


def correlation(estimate: Proportions, truth: Proportions) -> pd.Series:
    """Pearson's r between estimated and true proportions, after :func:`match_components`.

    Returns
    -------
    One value per true cell type: 0 where the estimate is constant, and NaN where the truth is.
    """
    estimate, truth = common_samples(estimate, truth)
    r = np.diag(_cross_correlation(truth, match_components(estimate, truth)))
    return pd.Series(r, truth.columns, name="r").where(truth.nunique() > 1)


def rms_bias(estimate: Proportions, truth: Proportions) -> float:
    """Root mean squared difference between estimated and true proportions, after :func:`match_components`.

    Returns
    -------
    The RMSBias of Li and Wu (2019), over all samples and true cell types.
    """
    estimate, truth = common_samples(estimate, truth)
    return float(np.sqrt(np.mean((match_components(estimate, truth) - truth).to_numpy() ** 2)))


def common_samples(estimate: Proportions, truth: Proportions) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Both tables on the samples that they share, with names as the user wrote them."""
    estimate, truth = table(estimate), table(truth)
    if isinstance(estimate, pd.DataFrame) and isinstance(truth, pd.DataFrame):
        for each in (estimate, truth):
            check_unique(each.index, "sample names of the proportions")
        estimate, truth = estimate.rename(index=str), truth.rename(index=str)
    else:
        if len(estimate) != len(truth):
            raise ValueError(f"The estimate has {len(estimate)} samples and the truth {len(truth)}. Pass DataFrames.")
        samples = next((each.index for each in (estimate, truth) if isinstance(each, pd.DataFrame)), None)
        estimate, truth = pd.DataFrame(estimate, samples), pd.DataFrame(truth, samples)
    estimate, truth = (
        each.astype(float).dropna().rename(columns=lambda name: shown(name) if isinstance(name, str) else name)
        for each in (estimate, truth)
    )
    samples = estimate.index.intersection(truth.index, sort=False)
    if len(samples) < 2:
        raise ValueError("The estimate and the truth share fewer than 2 complete samples. Index both by sample name.")
    return estimate.loc[samples], truth.loc[samples]


def pair_components(estimate: pd.DataFrame, truth: pd.DataFrame) -> dict[str, str]:
    """The component of each true cell type, for tables with the same rows. Column numbers are not names."""
    from scipy.optimize import linear_sum_assignment

    named = [name for name in truth if isinstance(name, str) and name in estimate]
    estimate, truth = estimate.drop(columns=named), truth.drop(columns=named)
    types, components = linear_sum_assignment(_cross_correlation(truth, estimate), maximize=True)
    return {name: name for name in named} | dict(zip(truth.columns[types], estimate.columns[components], strict=True))


def _cross_correlation(first: pd.DataFrame, second: pd.DataFrame) -> np.ndarray:
    def standardised(table: pd.DataFrame) -> np.ndarray:
        return ((table - table.mean()) / table.std(ddof=0).where(table.max() > table.min())).fillna(0).to_numpy(float)

    return standardised(first).T @ standardised(second) / len(first)
