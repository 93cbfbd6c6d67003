"""Blocks of features from dense, sparse, backed or dask data, on the scale on which cells mix."""

from .matrix import Matrix
from .scales import Scale
from .workers import on_threads, progress, single_threaded_blas

__all__ = ["Matrix", "Scale", "on_threads", "progress", "single_threaded_blas"]
