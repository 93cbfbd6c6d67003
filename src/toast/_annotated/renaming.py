"""New names for the cell types of an estimate, wherever a tool wrote them."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd
from anndata import AnnData

from .inputs import table
from .proportions import read_proportions
from .results import Field, _tool, _written


def rename_cell_types(adata: AnnData, key: str, names: Mapping[str, str], notes: Mapping[str, Any]) -> None:
    """Rename in the estimate under `key` and in the results computed from it, and add `notes` to its record."""
    proportions = read_proportions(adata, key)
    keys = [key, *(other for other in adata.uns if other != key and _rests_on(adata, other, proportions))]
    changes: dict[Field, Any] = {}
    for each in keys:
        for slot, name in _written(adata, each):
            if name in getattr(adata, slot):
                changes[slot, name] = _renamed_field(table(getattr(adata, slot))[name], names)
        changes["uns", each] = _renamed_record(adata.uns[each], names)
    changes["uns", key] |= notes
    for (slot, name), value in changes.items():
        getattr(adata, slot)[name] = value


def _rests_on(adata: AnnData, key: str, proportions: pd.DataFrame) -> bool:
    """Whether a result used these very proportions, and not an earlier estimate with the same names."""
    used = adata.uns[key].get("proportions") if _tool(adata, key) else None
    if not isinstance(used, pd.DataFrame) or not used.columns.equals(proportions.columns):
        return False
    samples = used.index.intersection(proportions.index)
    return len(samples) > 0 and np.allclose(used.loc[samples], proportions.loc[samples], rtol=0, atol=1e-9)


def _renamed_field(value: Any, names: Mapping[str, str]) -> Any:
    value = table(value)
    if isinstance(value, pd.DataFrame):
        return value.rename(columns=names)
    if isinstance(value.dtype, pd.CategoricalDtype):
        return value.cat.rename_categories(names)
    return value


def _renamed_record(record: Mapping[str, Any], names: Mapping[str, str]) -> dict[str, Any]:
    renamed = dict(record)
    for entry, axis in (("cell_types", "index"), ("prior", "index"), ("proportions", "columns")):
        if isinstance(record.get(entry), pd.DataFrame):
            renamed[entry] = record[entry].rename(names, axis=axis)
    return renamed
