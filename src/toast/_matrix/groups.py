"""Sums over groups of cells or purified samples. Atlases are long and sparse, so they are read as they are stored."""

import operator
from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from .._kernels.sums import add_sparse_rows
from . import cluster, scales, stores
from .scales import Survey
from .workers import single_threaded_blas


class GroupSums(NamedTuple):
    """Groups x features on the linear scale, with missing values skipped, and each row's total."""

    sums: np.ndarray
    squares: np.ndarray | None
    counts: np.ndarray
    row_totals: np.ndarray


def group_sums(
    values: Any, groups: np.ndarray, settle_scale: Callable[[Survey], str], log_base: float, *, squares: bool = False
) -> tuple[GroupSums, Survey, str]:
    """The sums, and the survey and scale of the stored values. `groups` has a code for each row, or -1 for none.

    One pass does both, unless the values turn out to be logged.
    """
    total, survey = _sum(values, groups, None, squares)
    scale = settle_scale(survey)
    if scale in scales.LINEAR_SCALE:
        total, _ = _sum(values, groups, (scale, log_base), squares)
    return total, survey, scale


@single_threaded_blas()
def _sum(values: Any, groups: np.ndarray, logged: tuple[str, float] | None, squares: bool) -> tuple[GroupSums, Survey]:
    of_tiles = partial(_sum_tiles, values.shape[1], groups, logged, squares)
    if client := cluster.client_for(values):
        total, survey = cluster.fold_chunks(client, cluster.by_feature(values), of_tiles, _joined)
    else:
        total, survey = of_tiles(stores.tiles(stores.sliceable(values), "summing"))
    return total._replace(counts=total.counts + np.bincount(groups[groups >= 0]).astype(np.int32)[:, None]), survey


def _joined(a: tuple[GroupSums, Survey], b: tuple[GroupSums, Survey]) -> tuple[GroupSums, Survey]:
    return GroupSums._make(x if x is None else x + y for x, y in zip(a[0], b[0], strict=True)), a[1] + b[1]


@np.errstate(invalid="ignore", over="ignore")  # infinite values are refused once the survey is complete
def _sum_tiles(
    n_features: int, groups: np.ndarray, logged: tuple[str, float] | None, squares: bool, tiles: Iterable[stores.Tile]
) -> tuple[GroupSums, Survey]:
    """Its counts are those of the missing values, negated."""
    shape = groups.max() + 1, n_features
    total = GroupSums(
        np.zeros(shape), np.zeros(shape) if squares else None, np.zeros(shape, np.int32), np.zeros(len(groups))
    )
    surveys = []
    for rows, columns, tile in tiles:
        tile = sparse.csr_array(tile) if sparse.issparse(tile) else np.asarray(tile)
        if logged:
            tile = _linear(tile, *logged)
        entries = tile.data if sparse.issparse(tile) else tile
        if entries.size:
            surveys.append(Survey.of(entries.reshape(1, -1), count=True))
        if entries.size < tile.shape[0] * tile.shape[1]:
            surveys.append(Survey.of(np.zeros((1, 1)), count=True))
        entries = entries.astype(float)
        if np.isnan(entries.sum()):
            missing = np.isnan(entries)
            entries[missing] = 0
            _add(total.counts[:, columns], tile, -missing.astype(np.int32), groups[rows])
        _add(total.sums[:, columns], tile, entries, groups[rows])
        total.row_totals[rows] += _with_entries(tile, entries).sum(axis=1)
        if total.squares is not None:
            _add(total.squares[:, columns], tile, entries**2, groups[rows])
    return total, reduce(operator.add, surveys)


def _add(sums: np.ndarray, tile: Any, entries: np.ndarray, groups: np.ndarray) -> None:
    """Add `entries`, which are laid out as those of `tile`, to their groups."""
    if sparse.issparse(tile):
        add_sparse_rows(entries, tile.indices, tile.indptr, groups, sums)
    else:
        kept = groups >= 0
        members = np.ones(kept.sum(), sums.dtype), groups[kept], np.append(0, np.cumsum(kept))
        sums += sparse.csc_array(members, (len(sums), len(groups))) @ entries


def _with_entries(tile: Any, entries: np.ndarray) -> Any:
    return sparse.csr_array((entries, tile.indices, tile.indptr), tile.shape) if sparse.issparse(tile) else entries


def _linear(tile: Any, scale: str, log_base: float) -> Any:
    """Stays sparse where zero stays zero."""
    tile = tile if scale == "log1p" else stores.dense(tile)
    entries = tile.data if sparse.issparse(tile) else tile
    linear = scales.linear_block(entries.reshape(1, -1), scale=scale, library_sizes=None, log_base=log_base)
    return _with_entries(tile, linear.reshape(entries.shape))
