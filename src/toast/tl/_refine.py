"""Composition with no reference."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np
from anndata import AnnData

from .. import _annotated as annotated
from .._composition import classic, initial, solvers
from .._composition.markers import marked_type, marker_model, marker_statistics
from .._composition.reference_based import agreement
from .._log import info, listing
from .._matrix import Matrix, Scale, single_threaded_blas


@single_threaded_blas()
def refine(
    adata: AnnData,
    n_cell_types: int | None = None,
    *,
    method: str = "classic",
    solver: str | Callable[[np.ndarray, int], np.ndarray] = "auto",
    n_features: int = 1000,
    n_iter: int = 30,
    init: str | range | tuple[int, int] | Sequence[str] | None = None,
    min_variance_quantile: float = 0.1,
    bound_negative: bool = False,
    layer: str | None = None,
    mask_var: annotated.Mask = None,
    scale: Scale = "auto",
    rng: int | np.random.Generator = 0,
    key_added: str = "proportions",
    copy: bool = False,
) -> AnnData | None:
    """Estimate each sample's cell composition with no reference.

    Alternates between deconvolving selected features and selecting those that tell the cell types apart.

    Parameters
    ----------
    adata
        Samples x features.
    n_cell_types
        The number of components, K.
    method
        ``"classic"`` is the published method.
    solver
        ``"reffreecellmix"``, ``"deconf"``, or a function from a samples x features array and K to samples x K.
        In the classic method, ``"auto"`` is RefFreeCellMix for beta values and deconf otherwise.
    n_features
        About how many features to select, at most.
    n_iter
        How often to select features anew.
    init
        The first features: the top ones by ``"variance"`` or ``"cv"`` (coefficient of variation), a ``"random"`` draw,
        a window of ranks by variance such as ``(5000, 6000)``, or a list of names. The classic method defaults to
        ranks `n_features` + 1 to 2 `n_features`.
    min_variance_quantile
        Residual variances are raised to this quantile when features are ranked. R's numbers need 0.
    bound_negative
        Set negative levels to zero before features are ranked.
    layer
        The layer to use in place of ``X``.
    mask_var
        The features to use: a boolean ``.var`` column's name, Series or array.
    scale
        What the values are. Logged values are converted back, and counts become counts per million.
    rng
        Seed or generator.
    key_added
        Where to store the result.
    copy
        Return a changed copy and leave `adata` as it is.

    Returns
    -------
    ``None``, or the copy. Writes, with components named ``C1``, ``C2``, ... by falling mean share:

    ``.obsm[key_added]``
        Samples x components, with rows that sum to 1.
    ``.obs[key_added + "_fit"]``
        Each sample's correlation with its fitted values, on the selected features.
    ``.var[key_added + "_selected"]``, ``.var[key_added + "_marker"]``
        The features that the estimate was solved on, and the component that each sets apart most.
    ``.varm[key_added + "_profiles"]``
        Each feature's least-squares level in each component, on the linear scale.
    ``.uns[key_added]``
        ``params``, the ``rmse`` and proportions (``iterations``) of each iteration, and ``best_iteration``.
    """
    annotated.check_choice(method, ("classic",), "method")
    annotated.check_count(n_cell_types, "n_cell_types", 2)
    annotated.check_count(n_features, "n_features", 1)
    annotated.check_count(n_iter, "n_iter", 0)
    annotated.check_quantile(min_variance_quantile)
    matrix = annotated.read_matrix(adata, layer, mask_var, scale)
    annotated.check_copy(adata, copy)
    annotated.check_composition_key(adata, key_added)
    k = int(n_cell_types or 0)
    generator = np.random.default_rng(rng)
    solver_name, solve = _solver(solver, matrix, generator)
    features = initial.initial_features(matrix, _init(init, adata, matrix), n_features, generator)
    _check_size(k, matrix.n_samples, min(len(features), n_features))

    info(f"Estimating {k} cell types ({method}, {solver_name}); the values are read as {matrix.stored_scale}")
    path = classic.refine(
        matrix,
        k,
        solve,
        features,
        n_features=n_features,
        n_iter=n_iter,
        min_variance_quantile=min_variance_quantile,
        bound_negative=bound_negative,
    )
    proportions = path.proportions[path.best]
    if (empty := proportions.sum(axis=1) == 0).any():
        raise ValueError(f"The samples {listing(adata.obs_names[empty])} have no signal to work on. Leave them out.")

    model, block = marker_model(proportions, bound_negative=bound_negative), matrix.take(path.features)
    (profiles,) = matrix.map(lambda block: (model(block).coef,), label="fitting profiles")
    marker = np.full(matrix.n_features, -1)
    marker[path.features] = marked_type(marker_statistics(model(block)))
    params = {
        "method": method,
        "n_cell_types": k,
        "solver": solver_name,
        "n_features": n_features,
        "n_iter": n_iter,
        "init": init if init is None or isinstance(init, str) else _window(init) or list(init),
        "min_variance_quantile": min_variance_quantile,
        "bound_negative": bound_negative,
        "layer": layer,
        "scale": matrix.stored_scale,
        "rng": rng if isinstance(rng, int) else None,
    }
    info(f"    finished: iteration {path.best} of {n_iter} fits best; see .obsm[{key_added!r}]")
    return annotated.write_composition(
        adata,
        key_added,
        "refine",
        matrix,
        cell_types=[f"C{j + 1}" for j in range(k)],
        proportions=proportions,
        fit=agreement(block.T, proportions @ np.nan_to_num(profiles[path.features]).T),
        selected=marker >= 0,
        marker=marker,
        profiles=profiles,
        record={"params": params, "rmse": path.rmse, "iterations": path.proportions, "best_iteration": path.best},
        copy=copy,
    )


def _solver(solver: str | Callable, matrix: Matrix, rng: np.random.Generator) -> tuple[str, solvers.Solver]:
    if callable(solver):
        return getattr(solver, "__name__", "custom"), solvers.from_callable(solver)
    beta = matrix.scale == "beta"
    named: dict[str, solvers.Solver] = {
        "reffreecellmix": partial(solvers.reffreecellmix, upper=1 if beta else np.inf),
        "deconf": partial(solvers.deconf, rng=rng),
    }
    annotated.check_choice(solver, ["auto", *named], "solver")
    name = solver if solver != "auto" else "reffreecellmix" if beta else "deconf"
    return name, named[name]


def _window(init: range | tuple[int, int] | Sequence[str]) -> tuple[int, int] | None:
    if isinstance(init, range):
        return init.start, init.stop
    bounds = [int(each) for each in init if isinstance(each, int | np.integer)]
    return (bounds[0], bounds[1]) if len(bounds) == len(init) == 2 else None


def _init(init: str | range | tuple[int, int] | Sequence[str] | None, adata: AnnData, matrix: Matrix) -> initial.Init:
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


def _check_size(k: int, n_samples: int, n_features: int) -> None:
    if k >= n_samples or k > n_features:
        raise ValueError(
            f"n_cell_types={k} is too large for {n_samples} samples and {n_features} features to start from. "
            "It must be below the number of samples, and at most that of features."
        )
