from . import datasets, get, io, metrics, pl, pp, tl
from ._settings import settings
from .io import read, read_reference

__all__ = ["datasets", "get", "io", "metrics", "pl", "pp", "read", "read_reference", "settings", "tl"]
