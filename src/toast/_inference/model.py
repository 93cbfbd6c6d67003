"""The linear model of a mixture, and what a test of it returns."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Model:
    """E[y] = design @ coef, for every feature."""

    design: np.ndarray  # samples x columns, of full rank
    proportions: np.ndarray  # samples x cell types
    cell_type: np.ndarray  # for each column, the position of its cell type, or -1 where all share it
    covariates: np.ndarray  # samples x the columns of the formulas, without the intercept
    subject: np.ndarray | None = None  # for each sample, a code from 0 up

    @property
    def effort(self) -> int:
        """About the operations on each value, in a fit where every feature has weights of its own."""
        return self.design.shape[1] ** 2 * (1 if self.subject is None else 8)


class Tests(NamedTuple):
    """Features x contrasts, but for `coef`. Effect and standard error are NaN for a contrast of several rows."""

    coef: np.ndarray  # features x columns
    effect: np.ndarray
    se: np.ndarray
    stat: np.ndarray  # F
    df: np.ndarray  # of the denominator
    pvalue: np.ndarray


def relative_effect(effect: np.ndarray, baseline: np.ndarray) -> np.ndarray:
    """β / (μ + β / 2), or NaN where that mean of the two levels is not positive."""
    middle = baseline + effect / 2
    return effect / np.where(middle > 0, middle, np.nan)
