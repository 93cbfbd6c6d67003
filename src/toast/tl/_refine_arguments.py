"""The arguments of `refine` and `estimate_n_cell_types`, checked and turned into arrays and functions."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from anndata import AnnData

from .. import _annotated as annotated
from .._composition import initial, solvers
from .._log import listing
from .._matrix import Matrix

InitLike = str | range | tuple[int, int] | Sequence[str] | None
CovariatesLike = str | Sequence[str] | None


def read_covariates(adata: AnnData, covariates: CovariatesLike) -> np.ndarray:
    """Samples x columns, without an intercept."""
    if covariates is None or not len(covariates):
        return np.empty((adata.n_obs, 0))
    from .._design import Covariates

    obs = annotated.table(adata.obs)
    is_column = isinstance(covariates, str) and annotated.stored(covariates) in obs
    columns = Covariates(obs, "1", [str(covariates)] if is_column else covariates)
    if not columns.kept.all():
        raise ValueError(
            f"The samples {listing(adata.obs_names[~columns.kept])} lack a value of {listing(columns.lacking)}. "
            "Fill it in, or leave out the samples or the covariate."
        )
    return columns.values[:, 1:]


def recorded(argument: InitLike) -> str | tuple[int, int] | list | None:
    """`init` or `covariates` as `.uns` can hold them."""
    return argument if argument is None or isinstance(argument, str) else _window(argument) or list(argument)


def read_solver(solver: str | Callable, matrix: Matrix, rng: np.random.Generator) -> tuple[str, solvers.Solver]:
    if callable(solver):
        return getattr(solver, "__name__", "custom"), solvers.from_callable(solver)
    beta = matrix.scale == "beta"
    named: dict[str, solvers.Solver] = {
        "reffreecellmix": partial(solvers.reffreecellmix, upper=1 if beta else np.inf),
        "deconf": partial(solvers.deconf, rng=rng),
    }
    annotated.check_choice(solver, ["auto", *named, "bayescce"], "solver")
    name = solver if solver != "auto" else "reffreecellmix" if beta else "deconf"
    return name, named[name]


def _window(init: range | tuple[int, int] | Sequence[str]) -> tuple[int, int] | None:
    if isinstance(init, range):
        return init.start, init.stop
    bounds = [int(each) for each in init if isinstance(each, int | np.integer)]
    return (bounds[0], bounds[1]) if len(bounds) == len(init) == 2 else None


def read_init(init: InitLike, adata: AnnData, matrix: Matrix) -> initial.Init:
    if init is None:
        return None
    if isinstance(init, str):
        annotated.check_choice(init, initial.RULES, "init")
        return init
    if window := _window(init):
        if not 0 <= window[0] < min(window[1], matrix.n_features):
            raise ValueError(f"init={window} holds no ranks. Pass (start, stop) between 0 and {matrix.n_features}.")
        return range(*window)
    names = adata.var_names if matrix.features is None else adata.var_names[matrix.features]
    positions = names.get_indexer(list(init))
    if (positions < 0).any():
        unknown = listing(name for name, position in zip(init, positions, strict=True) if position < 0)
        raise ValueError(
            f"init names features that are absent or masked: {unknown}. Use names like {listing(names, 3)}."
        )
    return np.unique(positions)


def check_size(k: int, n_samples: int, n_features: int) -> None:
    if k >= n_samples or k > n_features:
        raise ValueError(
            f"n_cell_types={k} is too large for {n_samples} samples and {n_features} features to start from. "
            "It must be below the number of samples, and at most that of features."
        )
