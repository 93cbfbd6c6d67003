"""A reference as users hold it: a table of profiles, or an AnnData of purified samples or single cells."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd
from anndata import AnnData

from .._composition.informative import Reference
from .._log import listing, warn
from .._matrix import groups, scales
from .._matrix.scales import Survey
from .features import Replicates, match_features
from .inputs import read_values, table
from .names import check_unique, locate, shown


class DataScale(NamedTuple):
    """What the reference has to agree with."""

    stored: str
    is_taken_as_is: bool = False  # small values, perhaps logged, that the user declared linear

    @classmethod
    def of(cls, stored: str, some_values: Callable[[], np.ndarray]) -> "DataScale":
        return cls(stored, stored == "linear" and not (some_values() > scales.LARGEST_LOG).any())


class Profiles(NamedTuple):
    """Features x cell types on the linear scale. With replicates, also the sums of squares about them."""

    features: pd.Index
    cell_types: list[str]
    means: np.ndarray
    squares: np.ndarray | None
    df: np.ndarray | None
    is_beta: bool

    def reference(self, rows: Replicates) -> Reference:
        def on_rows(values: np.ndarray) -> np.ndarray:
            return rows.average(values[rows.positions])

        if self.squares is None or self.df is None:
            return Reference.of(on_rows(self.means), self.is_beta)
        return Reference.of(on_rows(self.means), self.is_beta, on_rows(self.squares), on_rows(self.df))


def read_groups(adata: AnnData, column: str) -> pd.Categorical:
    """A column of `.obs` as groups, without the unused ones."""
    obs = table(adata.obs)
    values = obs.iloc[:, locate(column, obs.columns, ".obs column")]
    found = pd.Categorical(values).remove_unused_categories()
    if not len(found.categories):
        raise ValueError(f".obs[{column!r}] holds only missing values. Name a column that labels the rows.")
    return found


def layer_of(reference: pd.DataFrame | AnnData, named: str | None, data_layer: str | None) -> str | None:
    """Purified samples cut from the same study have their values in the same layer."""
    if named is None and isinstance(reference, AnnData) and data_layer in reference.layers:
        return data_layer
    return named


def read_reference(
    reference: pd.DataFrame | AnnData, groupby: str | None, layer: str | None, scale: str, data: DataScale | None = None
) -> Profiles:
    """The profiles of the features that have a value in every cell type.

    Where `scale` is "auto" and the values leave it open, they are taken to be on the scale of the `data`.
    """
    scales.check_name(scale)
    reference = table(reference)
    if isinstance(reference, AnnData):
        if groupby is None:
            raise ValueError("Name the .obs column of the reference that holds its cell types, with `groupby=`.")
        labels = read_groups(reference, groupby)
        codes, names, features = labels.codes.astype(int), list(labels.categories), reference.var_names
        values, log1p_base = read_values(reference, layer)
    elif isinstance(reference, pd.DataFrame):
        if groupby is not None:
            raise ValueError("`groupby` is for an AnnData reference. A table has its cell types in columns.")
        names = list(dict.fromkeys(reference.columns.tolist()))  # columns of one name are replicates
        codes, features = np.array([names.index(name) for name in reference.columns.tolist()]), reference.index
        values, log1p_base = _numbers(reference).T, None
    else:
        raise ValueError("Pass the reference as a DataFrame of features x cell types, or an AnnData with `groupby`.")
    cell_types = [shown(name) for name in names]
    check_unique(pd.Index(cell_types, object), "cell types of the reference")

    def settle_scale(survey: Survey) -> str:
        likely = scale
        if scale == "auto" and data is not None and np.isfinite([survey.low, survey.high]).all():
            likely = _likely_scale(survey, data, isinstance(reference, AnnData), log1p_base is not None)
        try:
            return scales.resolve(likely, survey, log1p_hint=log1p_base is not None)
        except ValueError as error:
            hint = " For the reference, that argument is `reference_scale`." if data else ""
            raise ValueError(f"In the reference: {error}{hint}") from None

    replicated = len(codes) > len(cell_types)
    total, _, scale = groups.group_sums(values, codes, settle_scale, log1p_base or np.e, squares=replicated)
    complete = (total.counts > 0).all(axis=0)
    sums, counts = total.sums[:, complete].T, total.counts[:, complete].T
    if (empty := ~(sums.any(axis=0) if complete.any() else total.sums.any(axis=1))).any():
        blank = listing(np.array(cell_types)[empty])
        raise ValueError(f"The reference has only zeros or missing values for {blank}. Leave those cell types out.")
    if not complete.any():
        raise ValueError("No feature of the reference has a value in every cell type. Leave out the sparsest types.")
    means = sums / counts
    if scale == "counts":
        means *= 1e6 / means.sum(axis=0)
    if data is not None:
        _check_same_kind(means, scale, data)
    is_beta = _is_beta(scale if data is None else data.stored)
    features = features if complete.all() else features[complete]
    if total.squares is None or scale == "counts":  # counts vary mostly by sampling, which their mean already tells
        return Profiles(features, cell_types, means, None, None, is_beta)
    squares = total.squares[:, complete].T - sums * means
    squares[squares < 1e-12 * sums * means] = 0
    return Profiles(features, cell_types, means, squares, counts - 1.0, is_beta)


def shared_features(features: pd.Index, profiles: Profiles) -> tuple[Replicates, Replicates]:
    """Where the data and the reference hold the features that they share, if those are enough."""
    ours, theirs = match_features(features, profiles.features)
    k, possible = len(profiles.cell_types), min(len(features), len(profiles.features))
    overlap = f"{len(ours):,} of the reference's {len(profiles.features):,} features are in the data"
    if len(ours) < max(k + 2, min(10 * k, possible / 2)):
        raise ValueError(
            f"Only {overlap}, which is too little overlap for {k} cell types. Its rows are named like "
            f"{listing(profiles.features[:3])}, and the data's features like {listing(features[:3])}. Use a reference "
            "with features in rows, for the same platform and with the same kind of identifier."
        )
    if len(ours) < possible / 2:
        warn(f"Only {overlap}")
    return ours, theirs


def _numbers(reference: pd.DataFrame) -> np.ndarray:
    if not all(numeric := [pd.api.types.is_numeric_dtype(kind) for kind in reference.dtypes.tolist()]):
        text = reference.columns[~np.array(numeric)]
        raise ValueError(
            f"These columns of the reference are not numbers: {listing(text)}. Drop them, or make the feature names "
            "the index."
        )
    if reference.empty:
        raise ValueError("The reference is empty. It needs features in rows and cell types in columns.")
    return reference.to_numpy(float, na_value=np.nan)


def _likely_scale(survey: Survey, data: DataScale, has_samples: bool, log1p_hint: bool) -> str:
    if data.is_taken_as_is:
        return "linear"
    if survey.like_beta and (_is_beta(data.stored) or survey.fractional):
        return "beta"
    if not survey.fractional and survey.low >= 0:
        return "counts" if data.stored == "counts" or (has_samples and survey.low == 0) else "linear"
    if survey.high > scales.LARGEST_LOG:
        return "counts" if data.stored == "counts" and has_samples else "linear"
    if log1p_hint:
        return "log1p"
    if data.stored in scales.LINEAR_SCALE:
        return data.stored
    raise _mismatch(f"values from {survey.low:.3g} to {survey.high:.3g}, which look logged", data)


def _check_same_kind(means: np.ndarray, scale: str, data: DataScale) -> None:
    high = means.max()
    if _is_beta(data.stored):
        differs = high > 1 + scales.BETA_SLACK
    elif data.is_taken_as_is:
        differs = high > scales.LARGEST_LOG
    else:  # expression may also come as shares of the total
        differs = _is_beta(scale) and means.sum(axis=0).max() > 1.01
    if differs:
        raise _mismatch("beta values" if _is_beta(scale) else f"values up to {high:.3g}", data)


def _mismatch(reference: str, data: DataScale) -> ValueError:
    return ValueError(
        f"The reference is on another scale than the data: it holds {reference}, while the data has "
        f"scale={data.stored!r}. Use a reference of the same kind, or name the scales with `scale=` and "
        "`reference_scale=`."
    )


def _is_beta(scale: str) -> bool:
    return scales.LINEAR_SCALE.get(scale, scale) == "beta"
