"""The default test: weighted least squares with a variance for each cell type. See docs/statistics.md."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from ..._kernels.tails import f_tail
from ..._matrix import Matrix
from ..model import Model, Tests
from .study import Study


def test(matrix: Matrix, model: Model, contrasts: Sequence[np.ndarray], *, min_variance_quantile: float) -> Tests:
    """Test each contrast in each feature. Constant features, and contrasts that gaps leave open, give NaN."""
    study = Study.learn(matrix, model, min_variance_quantile)
    return Tests(*matrix.for_effort(model.effort).map(partial(_test_block, study, contrasts), label="testing"))


def _test_block(study: Study, contrasts: Sequence[np.ndarray], block: np.ndarray) -> tuple[np.ndarray, ...]:
    results = study.test(block, contrasts)
    sizes = np.array([len(contrast) for contrast in contrasts], dtype=int)
    single = np.where(sizes == 1, 1.0, np.nan)
    return Tests(
        coef=results.coef @ study.problem.to_model.T,
        effect=results.estimate[:, np.cumsum(sizes) - 1] * single,
        se=results.se * single,
        stat=results.stat,
        df=results.df,
        pvalue=f_tail(results.stat, sizes, results.df),
    )
