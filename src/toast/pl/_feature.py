"""The data behind one feature's test."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._annotated import shown, table
from .._annotated.tests import read_tested, read_tests
from .._design import Covariates, Mixture
from .._design.covariates import label
from .._log import listing
from ._canvas import AxesLike, Canvas, Drawn, corner_note, draw_points, group_colours
from ._stored import chosen_types, csde_table

_UNITS = {"beta": "Beta value", "counts": "Counts per million", "linear": "Level"}
_MAX_LEVELS = 6


def feature(
    adata: AnnData,
    feature: str,
    cell_type: str | Sequence[str] | None = None,
    *,
    key: str = "csde",
    ax: AxesLike = None,
    show: bool | None = None,
    return_fig: bool = False,
) -> Drawn:
    """Plot one feature against each cell type's proportion, by group, with the lines that the test fitted.

    Lines that part as the proportion grows show a change in that cell type. Along a line, the other cell types keep
    their mean ratios, and other covariates stand where the test held them. A continuous variable is drawn in thirds,
    each with the line of its median.
    The other parameters and the return value are those of :func:`proportions`.

    Parameters
    ----------
    feature
        Its name in ``.var_names``.
    cell_type
        The cell types to draw, a panel each; by default all.
    """
    result = read_tests(adata, key)
    if feature not in adata.var_names:
        raise ValueError(f"Unknown feature {feature!r}. Use a name of .var_names: {listing(adata.var_names, 3)}.")
    position = adata.var_names.get_loc(feature)
    coef = table(adata.varm[f"{key}_coef"][position])
    if np.isnan(coef).all():
        raise ValueError(f"{feature!r} was not tested under {key!r}: it is masked, constant or mostly missing.")
    mixture = _rebuilt_model(adata, key, result)
    names = chosen_types(cell_type, mixture.cell_types)
    matrix = read_tested(adata, key, np.arange(adata.n_vars) == position)
    values = matrix.take(np.array([0]))[0]
    groups = _groups(mixture.covariates, result)
    tests = pd.DataFrame({field: csde_table(adata, key, field).iloc[position] for field in ("effect", "pvalue")})

    canvas = Canvas.open(ax, len(names))
    for panel, name in zip(canvas.axes, names, strict=True):
        k, lines = mixture.cell_types.index(name), []
        share = mixture.proportions[:, k]
        for (members, row), colour in zip(groups.values(), group_colours(len(groups)), strict=True):
            seen = members & ~np.isnan(values)
            draw_points(panel, share[seen], values[seen], colour, 3.5 if len(values) <= 500 else 2).set_alpha(0.55)
            ends = np.array([share[members].min(), share[members].max()])
            lines += panel.plot(ends, _fitted(mixture, k, ends, row) @ coef, color=colour, linewidth=1.8, zorder=3)
        low, high = panel.get_ylim()
        panel.set_ylim(low, high + 0.12 * (high - low))
        if name in tests.index:
            corner_note(panel, _outcome(*tests.loc[name]))
    canvas.label("Proportion", _UNITS[matrix.scale], names, f"{feature}: {result['comparison']}")
    canvas.legend(lines, groups, result.get("variable", ""))
    return canvas.finish(show, return_fig)


def _rebuilt_model(adata: AnnData, key: str, result: Mapping[str, Any]) -> Mixture:
    """The stored design has rows for the samples only, and a line needs rows for the points between them."""
    params, shares = result["params"], result["proportions"]
    if shares.index.isin(adata.obs_names).all():
        shared = params.get("shared")
        obs = table(adata.obs).loc[shares.index]
        covariates = Covariates(obs, params["design"], shared.tolist() if isinstance(shared, np.ndarray) else shared)
        if covariates.kept.all():
            mixture = Mixture(covariates, shares)
            design, tested = mixture.model(None).design, result["model"]["design"]
            if design.shape == tested.shape and np.allclose(design, tested):
                return mixture
    raise ValueError(f"Samples or covariates have changed since the test under {key!r}. Run `toast.tl.csde` again.")


def _groups(covariates: Covariates, result: Mapping[str, Any]) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """By label: which samples belong to the group, and the covariates at which its line is drawn."""
    at = {shown(name): covariates.value(shown(name), value) for name, value in result["params"].get("at", {}).items()}
    if (variable := result.get("variable")) is None:
        members = np.ones(len(covariates.table), bool)
        for name in filter(covariates.is_factor, at):
            members &= (covariates.table[name] == at[name]).to_numpy()
        return {"fitted": (members, covariates.row(at))}
    column, levels = covariates.table[variable], covariates.levels(variable)
    if covariates.is_factor(variable) or len(levels) <= _MAX_LEVELS:
        parts = {label(level): (column == level, level) for level in levels}
    else:
        thirds = column.groupby(np.ceil(3 * column.rank(pct=True)))
        parts = {
            f"{part.min():.3g} to {part.max():.3g}": (column.index.isin(part.index), part.median())
            for _, part in thirds
        }
    return {name: (np.asarray(part), covariates.row(at | {variable: value})) for name, (part, value) in parts.items()}


def _fitted(mixture: Mixture, k: int, shares: np.ndarray, covariates: np.ndarray) -> np.ndarray:
    """Rows of the design for samples with these `shares` of cell type `k`."""
    pure = np.eye(len(mixture.cell_types))[k]
    others = mixture.proportions.mean(axis=0) * (1 - pure)
    rows = [mixture.rows(share * pure + (1 - share) * others / others.sum(), covariates) for share in shares]
    return np.vstack(rows)[:, mixture.kept]


def _outcome(effect: float, pvalue: float) -> str:
    parts = [f"effect = {effect:.3g}"] * bool(np.isfinite(effect)) + [f"p = {pvalue:.2g}"] * bool(np.isfinite(pvalue))
    return ", ".join(parts) or "not tested"
