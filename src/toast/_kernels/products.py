"""A long float32 matrix times a few vectors, at the speed of memory. BLAS spends as long again repacking it."""

import numpy as np

from . import jit


def project(rows: np.ndarray, directions: np.ndarray) -> np.ndarray:
    """`directions @ rows.T`, in float32."""
    padded = np.zeros((-(-len(directions) // 4) * 4, rows.shape[1]), np.float32)
    padded[: len(directions)] = directions
    product = np.empty((len(padded), len(rows)), np.float32)
    _project(rows, padded, product)
    return product[: len(directions)]


@jit
def _project(rows: np.ndarray, directions: np.ndarray, product: np.ndarray) -> None:
    for f in range(len(rows)):
        for k in range(0, len(directions), 4):  # four sums share each load
            a = b = c = d = np.float32(0)
            for i in range(rows.shape[1]):
                value = rows[f, i]
                a += value * directions[k, i]
                b += value * directions[k + 1, i]
                c += value * directions[k + 2, i]
                d += value * directions[k + 3, i]
            product[k, f], product[k + 1, f], product[k + 2, f], product[k + 3, f] = a, b, c, d
