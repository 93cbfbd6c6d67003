"""Least squares on a few long rows. The loops take four rows at a time, which halves their memory traffic."""

import numpy as np

from . import inner
from .blas import inner_products, solve_lower

# A row that keeps less of its squared length than this, beside the rows before it, depends on them.
DEPENDENT = 1e-11
LARGE = 2e6  # rows² x their length, from which BLAS is faster than these loops


@inner
def project(rows: np.ndarray, count: int, vector: np.ndarray, out: np.ndarray) -> None:
    """out[:count] = rows[:count] @ vector"""
    for j in range(0, count, 4):
        k, m, n = min(j + 1, count - 1), min(j + 2, count - 1), min(j + 3, count - 1)
        a = b = c = d = 0.0
        for i in range(len(vector)):
            a += rows[j, i] * vector[i]
            b += rows[k, i] * vector[i]
            c += rows[m, i] * vector[i]
            d += rows[n, i] * vector[i]
        out[j], out[k], out[m], out[n] = a, b, c, d


@inner
def subtract(rows: np.ndarray, count: int, weights: np.ndarray, vector: np.ndarray) -> None:
    """vector -= weights[:count] @ rows[:count]"""
    for j in range(0, count, 4):
        k, m, n = min(j + 1, count - 1), min(j + 2, count - 1), min(j + 3, count - 1)
        a, b, c, d = weights[j], weights[k] * (k > j), weights[m] * (m > k), weights[n] * (n > m)
        for i in range(len(vector)):
            vector[i] -= a * rows[j, i] + b * rows[k, i] + c * rows[m, i] + d * rows[n, i]


@inner
def forward_solve(factor: np.ndarray, count: int, vector: np.ndarray) -> float:
    """Solve L x = vector[:count] in place. Returns the squared part of `vector` that L's dependent rows cannot give.

    A factor holds L below its diagonal and the reciprocal of L on it, or zero where a row is dependent.
    """
    unreached = 0.0
    for j in range(count):
        rest = vector[j]
        for k in range(j):
            rest -= factor[j, k] * vector[k]
        vector[j] = rest * factor[j, j]
        if factor[j, j] == 0:
            unreached += rest * rest
    return unreached


@inner
def back_solve(factor: np.ndarray, count: int, vector: np.ndarray, out: np.ndarray) -> None:
    """Solve L' out = vector[:count]."""
    for j in range(count - 1, -1, -1):
        rest = vector[j]
        for k in range(j + 1, count):
            rest -= factor[k, j] * out[k]
        out[j] = rest * factor[j, j]


@inner
def factorise(rows: np.ndarray, count: int, factor: np.ndarray) -> int:
    """The Cholesky factor of the inner products of the first `count` rows. Returns their rank."""
    large = count * count * rows.shape[1] > LARGE
    if large:
        inner_products(rows, count, factor)
    rank = 0
    for j in range(count):
        products = factor[j]
        if not large:
            project(rows, j + 1, rows[j], products)
        forward_solve(factor, j, products)
        rest = products[j]
        for k in range(j):
            rest -= products[k] * products[k]
        independent = rest > DEPENDENT * products[j]
        products[j] = 1 / np.sqrt(rest) if independent else 0.0
        rank += independent
    return rank


@inner
def whiten(rows: np.ndarray, count: int, factor: np.ndarray, squares: np.ndarray) -> None:
    """Replace the first `count` rows by L⁻¹ rows, and sum the squares of each column."""
    for i in range(len(squares)):
        squares[i] = 0.0
    large = count * count * rows.shape[1] > LARGE
    if large:
        _invert_diagonal(factor, count)
        solve_lower(factor, count, rows)
        _invert_diagonal(factor, count)
    for j in range(count):
        row, scale = rows[j], 1.0
        if not large:
            scale = factor[j, j]
            subtract(rows, j, factor[j], row)
        for i in range(len(squares)):
            row[i] *= scale
            squares[i] += row[i] * row[i]


@inner
def _invert_diagonal(factor: np.ndarray, count: int) -> None:
    for j in range(count):
        factor[j, j] = 1 / factor[j, j]


@inner
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total


@inner
def total(a: np.ndarray) -> float:
    summed = 0.0
    for i in range(len(a)):
        summed += a[i]
    return summed
