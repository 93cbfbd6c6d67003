"""Bulk samples from single cells."""

import numpy as np
import pandas as pd
from anndata import AnnData

from .._annotated import check_unique, stored, table
from .._annotated.inputs import read_values
from .._annotated.reference import read_groups
from .._log import info, listing, warn
from .._matrix import Scale, groups, scales
from .._matrix.scales import Survey

# Where rows are already sums of cells: the column with their number, from scanpy, decoupler 2, decoupler 1 and us.
_CELL_COUNTS = ("n_obs_aggregated", "psbulk_cells", "psbulk_n_cells", "n_cells_summed")


def pseudobulk(
    adata: AnnData, sample: str, cell_type: str | None = None, *, layer: str | None = None, scale: Scale = "auto"
) -> AnnData:
    """Add up the single cells of each sample.

    Parameters
    ----------
    adata
        Cells x genes, or sums by sample and cell type from :func:`scanpy.get.aggregate` or decoupler.
    sample
        The `.obs` column that names each cell's sample. Cells that have none are left out, and so are samples
        without any counts.
    cell_type
        The `.obs` column of cell types, for the true composition. Cells that have none count as ``"unlabelled"``.
    layer
        The layer that holds the counts, in place of `.X`.
    scale
        The scale of the values. Logged values are converted back before they are added.

    Returns
    -------
    A new AnnData of samples x genes, with

    ``.X``
        The sums; integers if the values were counts.
    ``.obs``
        The columns that are constant within every sample, and ``n_cells_summed``.
    ``.obsm["true_proportions"]``
        Each cell type's share of the sample's RNA, which is what deconvolution estimates.
    ``.obsm["true_cell_proportions"]``
        Each cell type's share of the sample's cells. Like ``n_cells_summed``, it is absent where the rows are sums
        that do not say how many cells they hold.
    """
    scales.check_name(scale)
    samples = read_groups(adata, sample)
    types = None if cell_type is None else _with_unlabelled(read_groups(adata, cell_type))
    values, log1p_base = read_values(adata, layer)

    def settle_scale(survey: Survey) -> str:
        is_whole = not survey.fractional and survey.low >= 0
        found = scales.resolve("counts" if scale == "auto" and is_whole else scale, survey, log1p_hint=bool(log1p_base))
        if survey.missing or (survey.low < 0 and found == "linear"):
            raise ValueError("The matrix has missing or negative values, so its sums mean nothing. Pass raw counts.")
        return found

    codes = samples.codes.astype(int)
    total, survey, stored_scale = groups.group_sums(values, codes, settle_scale, log1p_base or np.e)
    if stored_scale == "log1p":
        warn("These values were logged, and probably normalised; pass the raw counts with `layer=` if you have them")

    in_sample = codes >= 0
    obs, codes = table(adata.obs)[in_sample], codes[in_sample]
    amounts = {"true_proportions": total.row_totals[in_sample]}
    covariates = _covariates(obs.drop(columns=[*_CELL_COUNTS, "psbulk_counts"], errors="ignore"), codes)
    covariates.index = pd.Index(samples.categories.astype(str))
    check_unique(covariates.index, "sample names")
    if (cells := _cells_per_row(adata, obs)) is not None:
        amounts["true_cell_proportions"] = cells
        covariates["n_cells_summed"] = np.bincount(codes, cells).astype(int)

    kept = total.sums.any(axis=1)
    if not kept.all():
        warn(f"Left out samples without any counts: {listing(covariates.index[~kept])}")
    sums = total.sums[kept].astype(np.int64 if stored_scale == "counts" and not survey.fractional else float)
    bulk = AnnData(sums, obs=covariates[kept].copy(), var=table(adata.var).copy())
    if types is not None:
        for key, amount in amounts.items():
            by_type = np.zeros((len(kept), len(types.categories)))
            np.add.at(by_type, (codes, types.codes[in_sample]), amount)
            shares = by_type[kept] / by_type[kept].sum(axis=1, keepdims=True)
            bulk.obsm[key] = pd.DataFrame(shares, bulk.obs_names, [stored(name) for name in types.categories])
    info(f"Summed {len(obs):,} rows into {bulk.n_obs:,} samples")
    return bulk


def _cells_per_row(adata: AnnData, obs: pd.DataFrame) -> np.ndarray | None:
    """None for sums whose cells were not counted, as by scanpy 1.11."""
    if counted := [name for name in _CELL_COUNTS if name in obs]:
        return obs[counted[0]].to_numpy(float, na_value=0)
    return None if "sum" in adata.layers else np.ones(len(obs))


def _with_unlabelled(types: pd.Categorical) -> pd.Categorical:
    if not types.isna().any():
        return types
    return types.set_categories(types.categories.union(["unlabelled"], sort=False)).fillna("unlabelled")


def _covariates(obs: pd.DataFrame, codes: np.ndarray) -> pd.DataFrame:
    """The columns that describe samples rather than cells. decoupler leaves them blank in its empty rows."""
    by_sample = obs.groupby(codes)
    constant = obs.columns[by_sample.nunique().max() <= 1]
    covariates = obs[constant].groupby(codes).first()
    for name in covariates.select_dtypes("category"):
        covariates[name] = covariates[name].cat.remove_unused_categories()
    return covariates
