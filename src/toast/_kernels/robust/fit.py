"""Weighted least squares, and a first fit that gross outliers cannot spoil."""

import numpy as np

from . import inlined
from .rows import dot, factorise, forward_solve, project, subtract, whiten
from .state import Fit

# 1 − leverage is kept above this, so that a sample that is fitted exactly divides nothing by zero.
SLACK = 1e-9
MAX_GROSS_OUTLIERS = 8
GROSS = 4.0**2  # a squared residual, in standard deviations of the other samples


@inlined
def weigh(design: np.ndarray, values: np.ndarray, fit: Fit, with_design: bool) -> None:
    weight, rows, residual, root = fit.weight, fit.rows, fit.residual, fit.leverage
    if not with_design:
        for i in range(len(values)):
            residual[i] = np.sqrt(weight[i]) * values[i]
        return
    for i in range(len(values)):
        root[i] = np.sqrt(weight[i])
        residual[i] = root[i] * values[i]
    for j in range(len(design)):
        for i in range(len(values)):
            rows[j, i] = root[i] * design[j, i]


@inlined
def decompose(fit: Fit) -> int:
    """Turn the weighted design in `fit.rows` into its basis. Returns its rank."""
    rank = factorise(fit.rows, len(fit.rows), fit.factor)
    whiten(fit.rows, len(fit.rows), fit.factor, fit.leverage)
    return rank


@inlined
def set_unit_variance(fit: Fit) -> None:
    """Overwrites the scores."""
    column, p = fit.scores, len(fit.scores)
    for j in range(p):
        for k in range(p):
            column[k] = k == j
        forward_solve(fit.factor, p, column)
        fit.unit_variance[j] = dot(column, column)


@inlined
def regress(fit: Fit) -> float:
    """Turn the weighted values in `fit.residual` into residuals. Returns their sum of squares."""
    project(fit.rows, len(fit.rows), fit.residual, fit.scores)
    subtract(fit.rows, len(fit.rows), fit.scores, fit.residual)
    return dot(fit.residual, fit.residual)


@inlined
def gross_outlier(fit: Fit, squares: float, df: int) -> int:
    """The sample that makes up a tenth of the sum of squares and lies far from the others, or -1."""
    residual, leverage = fit.residual, fit.leverage
    largest, found = max(0.1, GROSS / (df - 1 + GROSS)) * squares, 0
    for i in range(len(residual)):
        found += residual[i] ** 2 > largest * max(1 - leverage[i], SLACK)
    worst = -1
    if found and df > 3:
        for i in range(len(residual)):
            if residual[i] ** 2 > largest * max(1 - leverage[i], SLACK):
                worst, largest = i, residual[i] ** 2 / max(1 - leverage[i], SLACK)
    return worst
