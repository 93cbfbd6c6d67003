"""Rows of a sparse matrix, added up by group."""

import numpy as np

from . import jit


@jit
def add_sparse_rows(
    entries: np.ndarray, columns: np.ndarray, starts: np.ndarray, groups: np.ndarray, sums: np.ndarray
) -> None:
    """Add each row of a CSR matrix to the row of `sums` that `groups` names, or to none for -1."""
    for row in range(len(groups)):
        if groups[row] >= 0:
            target = sums[groups[row]]
            for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
                target[np.uint32(columns[entry])] += entries[entry]  # unsigned indices need no check for wrapping
