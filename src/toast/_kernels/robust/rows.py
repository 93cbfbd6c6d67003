"""Least squares on a few long rows. The loops take four rows at a time, which halves their memory traffic."""

import numpy as np

from .. import jit

# A row that keeps less of its squared length than this, beside the rows before it, depends on them.
DEPENDENT = 1e-11


@jit
def project(rows: np.ndarray, count: int, vector: np.ndarray, out: np.ndarray) -> None:
    """out[:count] = rows[:count] @ vector"""
    for j in range(0, count - 3, 4):
        a = b = c = d = 0.0
        for i in range(len(vector)):
            a += rows[j, i] * vector[i]
            b += rows[j + 1, i] * vector[i]
            c += rows[j + 2, i] * vector[i]
            d += rows[j + 3, i] * vector[i]
        out[j], out[j + 1], out[j + 2], out[j + 3] = a, b, c, d
    for j in range(count - count % 4, count):
        a = 0.0
        for i in range(len(vector)):
            a += rows[j, i] * vector[i]
        out[j] = a


@jit
def subtract(rows: np.ndarray, count: int, weights: np.ndarray, vector: np.ndarray) -> None:
    """vector -= weights[:count] @ rows[:count]"""
    for j in range(0, count - 3, 4):
        a, b, c, d = weights[j], weights[j + 1], weights[j + 2], weights[j + 3]
        for i in range(len(vector)):
            vector[i] -= a * rows[j, i] + b * rows[j + 1, i] + c * rows[j + 2, i] + d * rows[j + 3, i]
    for j in range(count - count % 4, count):
        a = weights[j]
        for i in range(len(vector)):
            vector[i] -= a * rows[j, i]


@jit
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


@jit
def back_solve(factor: np.ndarray, count: int, vector: np.ndarray, out: np.ndarray) -> None:
    """Solve L' out = vector[:count]."""
    for j in range(count - 1, -1, -1):
        rest = vector[j]
        for k in range(j + 1, count):
            rest -= factor[k, j] * out[k]
        out[j] = rest * factor[j, j]


@jit
def factorise(rows: np.ndarray, count: int, factor: np.ndarray) -> int:
    """The Cholesky factor of the inner products of the first `count` rows. Returns their rank."""
    rank = 0
    for j in range(count):
        products = factor[j]
        project(rows, j + 1, rows[j], products)
        forward_solve(factor, j, products)
        rest = products[j]
        for k in range(j):
            rest -= products[k] * products[k]
        independent = rest > DEPENDENT * products[j]
        products[j] = 1 / np.sqrt(rest) if independent else 0.0
        rank += independent
    return rank


@jit
def whiten(rows: np.ndarray, count: int, factor: np.ndarray, squares: np.ndarray) -> None:
    """Replace the first `count` rows by L⁻¹ rows, and sum the squares of each column."""
    for i in range(len(squares)):
        squares[i] = 0.0
    for j in range(count):
        row, scale = rows[j], factor[j, j]
        subtract(rows, j, factor[j], row)
        for i in range(len(squares)):
            row[i] *= scale
            squares[i] += row[i] * row[i]


@jit
def dot(a: np.ndarray, b: np.ndarray) -> float:
    total = 0.0
    for i in range(len(a)):
        total += a[i] * b[i]
    return total
