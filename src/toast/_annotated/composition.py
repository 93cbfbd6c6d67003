"""The keys that hold an estimate of composition, whichever route gave it."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .._matrix import Matrix
from .inputs import table
from .names import stored
from .results import Field, check_key, occupied, read_result, spread, write_result

TOOLS = ("refine", "deconvolve")


def _fields(key: str) -> list[Field]:
    return [
        ("obsm", key),
        ("obs", f"{key}_fit"),
        ("var", f"{key}_selected"),
        ("var", f"{key}_marker"),
        ("varm", f"{key}_profiles"),
    ]


def check_composition_key(adata: AnnData, key: str) -> None:
    check_key(adata, key, _fields(key), TOOLS)
    # The user may have put their own proportions over ours. Values tell, since names and order may change.
    if key not in adata.obsm:
        return
    found, ours = np.asarray(table(adata.obsm[key])), read_result(adata, key, TOOLS)["estimate"]
    if not (np.array_equal(found, ours) or np.isin(found, ours).all()):
        raise occupied("obsm", key)


def write_composition(
    adata: AnnData,
    key: str,
    tool: str,
    matrix: Matrix,
    *,
    cell_types: Sequence[str],
    proportions: np.ndarray,
    fit: np.ndarray,
    selected: np.ndarray,
    marker: np.ndarray,
    profiles: np.ndarray,
    record: Mapping[str, Any],
    copy: bool,
) -> AnnData | None:
    """Store an estimate.

    `selected` (bool), `marker` (a cell type's position, or -1) and `profiles` have a row for each feature of `matrix`.
    """
    names = [stored(name) for name in cell_types]
    values = [
        pd.DataFrame(proportions, adata.obs_names, names, copy=True),
        fit,
        spread(selected, matrix, adata.n_vars, False),
        pd.Categorical.from_codes(spread(marker, matrix, adata.n_vars, -1), names),
        pd.DataFrame(spread(profiles, matrix, adata.n_vars), adata.var_names, names, copy=False),
    ]
    fields = dict(zip(_fields(key), values, strict=True))
    return write_result(adata, key, tool, fields, {**record, "estimate": proportions}, copy=copy)
