"""Sums over groups of cells or purified samples. Atlases are long and sparse, so they are read as they are stored."""

import operator
from collections.abc import Iterator
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from . import scales, sources
from .scales import Survey
from .workers import progress

TILE_ENTRIES = 2**23


class GroupSums(NamedTuple):
    """Groups x features on the linear scale, with missing values skipped, and each row's total."""

    sums: np.ndarray
    squares: np.ndarray | None
    counts: np.ndarray
    row_totals: np.ndarray


def survey(values: Any) -> Survey:
    """What `scales.resolve` needs to know."""
    entries = (np.append(tile.data, 0) if sparse.issparse(tile) else tile.ravel() for *_, tile in _tiles(values))
    return reduce(operator.add, (Survey.of(each[None], count=True) for each in entries))


def group_sums(values: Any, groups: np.ndarray, scale: str, log_base: float, *, squares: bool = False) -> GroupSums:
    """`groups` holds a code for each row, or -1 for a row that is in none."""
    kept = np.flatnonzero(groups >= 0)
    starts = np.append(0, np.cumsum(groups >= 0))
    members = sparse.csc_array((np.ones(len(kept)), groups[kept], starts), (groups.max() + 1, len(groups)))
    shape = (members.shape[0], values.shape[1])
    counts = np.bincount(groups[kept]).astype(np.int32)[:, None].repeat(shape[1], axis=1)
    total = GroupSums(np.zeros(shape), np.zeros(shape) if squares else None, counts, np.zeros(len(groups)))
    for rows, columns, tile in _tiles(values):
        tile = _linear(tile, scale, log_base)
        member = members if tile.shape[0] == len(groups) else members[:, rows]
        member = member.tocsr() if sparse.issparse(tile) else member
        entries = tile.data if sparse.issparse(tile) else tile
        if (missing := np.isnan(entries)).any():
            total.counts[:, columns] -= sources.dense(member @ (tile != tile)).astype(np.int32)
            entries[missing] = 0
        total.sums[:, columns] += sources.dense(member @ tile)
        total.row_totals[rows] += tile.sum(axis=1)
        if total.squares is not None:
            total.squares[:, columns] += sources.dense(member @ tile**2)
    return total


def _linear(tile: Any, scale: str, log_base: float) -> Any:
    """A copy that stays sparse where zero stays zero."""
    if not sparse.issparse(tile) or scale in ("log2", "mvalue"):
        return scales.linear_block(sources.dense(tile).T, scale=scale, library_sizes=None, log_base=log_base)
    tile = sparse.csr_array(tile)
    entries = scales.linear_block(tile.data, scale=scale, library_sizes=None, log_base=log_base)
    return sparse.csr_array((entries, tile.indices, tile.indptr), tile.shape)


def _tiles(values: Any) -> Iterator[tuple[slice, slice, Any]]:
    """Bands of rows or of columns, whichever the store can read in smaller pieces."""
    if sparse.issparse(values) and values.format not in ("csr", "csc"):
        values = values.tocsr()
    edges = [sources._stored_edges(values, axis) for axis in (0, 1)]
    smallest = [np.diff(edges[axis]).max() * values.shape[1 - axis] for axis in (0, 1)]
    axis = int(smallest[0] > max(smallest[1], TILE_ENTRIES))
    bands = list(pairwise(sources._merge(edges[axis], TILE_ENTRIES // values.shape[1 - axis])))
    for start, stop in progress(bands, "summing"):
        where = (slice(None), slice(start, stop)) if axis else (slice(start, stop), slice(None))
        yield *where, sources._loaded(values[where])
