"""Users' names as column names. HDF5 and zarr read "/" as a path, so it is stored as a division slash."""

from collections.abc import Iterable

import pandas as pd

from .._log import listing

_DIVISION_SLASH = "\u2215"


def stored(name: object) -> str:
    return str(name).replace("/", _DIVISION_SLASH)


def shown(name: object) -> str:
    return str(name).replace(_DIVISION_SLASH, "/")


def locate(name: object, names: Iterable[object], what: str) -> int:
    """The position of `name`, in either spelling. `what` says what it names, for the error."""
    valid = [shown(each) for each in names]
    if shown(name) not in valid:
        raise ValueError(f"Unknown {what} {shown(name)!r}. Use one of {listing(valid, 40)}.")
    return valid.index(shown(name))


def check_unique(names: pd.Index, what: str) -> None:
    if not names.is_unique:
        repeated = listing(names[names.duplicated()].unique())
        raise ValueError(f"These {what} occur more than once: {repeated}. Rename or merge them.")
