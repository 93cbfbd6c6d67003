"""How each kind of storage hands out chunks: ranges of features, with all their samples."""

import sys
import tempfile
from collections.abc import Callable, Generator, Sequence
from functools import partial
from itertools import pairwise
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .._log import info
from .workers import on_threads, progress, single_threaded_blas

T = TypeVar("T")
Task = tuple[int, Callable[[Any], T]]  # the number of a chunk, and what to do with it

CHUNK_BYTES = 2**26  # one read from disk
WIDEST_CHUNK_BYTES = 2**28  # a store that cannot be read in ranges of features this small is copied first
READERS = 8  # bounds the chunks in memory, whatever the number of threads
SPARSE_CHUNKS = 16  # each slice of a CSR matrix scans all of it, so their number must not grow with it


def dense(values: Any) -> np.ndarray:
    return values.toarray() if sparse.issparse(values) else np.asarray(values)


def is_dask(values: Any) -> bool:
    return hasattr(values, "__dask_graph__")


def in_memory(values: Any) -> bool:
    return isinstance(values, np.ndarray) and not _mapped(values)


def _mapped(values: Any) -> bool:
    return isinstance(values, np.memmap) or (isinstance(values, np.ndarray) and _mapped(values.base))


def readable_by_feature(values: Any) -> Any:
    """`values`, or a temporary file of them where each range of features would cost a read of the whole store."""
    if in_memory(values):
        return np.asarray(values)
    if sparse.issparse(values):
        return values if values.format in ("csr", "csc") else values.tocsc()
    if np.diff(_stored_edges(values, 1)).max() * _feature_bytes(values) <= WIDEST_CHUNK_BYTES or _client(values):
        return values
    info(f"This matrix is stored sample by sample; copying it to a temporary file in {tempfile.gettempdir()}")
    rows = _merge(_stored_edges(values, 0), CHUNK_BYTES // (values.shape[1] * values.dtype.itemsize))
    with tempfile.TemporaryFile() as file:
        for start, stop in progress(list(pairwise(rows)), "copying"):
            band = _loaded(values[start:stop])
            for row in range(stop - start):
                file.write(dense(band[row : row + 1]).tobytes())
        file.flush()
        return np.memmap(file, values.dtype, "r", shape=values.shape)


def chunk_edges(values: Any, features: np.ndarray | range, block_width: int) -> np.ndarray:
    """Where chunks start and end, for a pass over the sorted `features`."""
    n_features = values.shape[1]
    if in_memory(values):  # a chunk is a view, and free
        return np.append(features[::block_width], n_features)
    if sparse.issparse(values):
        return _merge(np.arange(n_features + 1), max(block_width, n_features // SPARSE_CHUNKS))
    return _merge(_stored_edges(values, 1), CHUNK_BYTES // _feature_bytes(values))


def run(values: Any, edges: np.ndarray, tasks: Sequence[Task[T]]) -> Generator[T]:
    """Each task's result on its chunk, in order, computed where the data is."""
    if client := _client(values):
        return _on_cluster(client, values, edges, tasks)

    def read_and_work(number: int, work: Callable[[Any], T]) -> T:
        chunk = _loaded(values[:, edges[number] : edges[number + 1]])
        return work(chunk.tocsc() if sparse.issparse(chunk) else chunk)

    return on_threads([partial(read_and_work, *task) for task in tasks], None if in_memory(values) else READERS)


def _on_cluster(client: Any, values: Any, edges: np.ndarray, tasks: Sequence[Task[T]]) -> Generator[T]:
    from dask import delayed

    chunks = values.rechunk((-1, tuple(np.diff(edges).tolist())), method="tasks").to_delayed()[0]
    futures = client.compute([delayed(_on_worker)(work, chunks[number]) for number, work in tasks])
    try:
        for future in futures:
            yield future.result()
            future.release()
    finally:
        client.cancel(futures)


def _on_worker(work: Callable[[Any], T], chunk: Any) -> T:
    with single_threaded_blas():
        return work(chunk)


def _client(values: Any) -> Any:
    """The dask.distributed client that should compute on `values`, if there is one."""
    if not (is_dask(values) and "distributed" in sys.modules):
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def _loaded(values: Any) -> Any:
    if _mapped(values):
        return np.array(values)
    return values.compute(scheduler="synchronous") if is_dask(values) else values


def _feature_bytes(values: Any) -> int:
    return values.shape[0] * values.dtype.itemsize


def _stored_edges(values: Any, axis: int) -> np.ndarray:
    """The borders, along `axis`, of the pieces that a store can only read whole."""
    length = values.shape[axis]
    if is_dask(values):
        return np.cumsum([0, *values.chunks[axis]])
    if chunks := getattr(values, "chunks", None):  # HDF5 and zarr
        return np.append(np.arange(0, length, chunks[axis]), length)
    if getattr(values, "format", None) == ("csc", "csr")[axis]:
        return np.array([0, length])
    return np.arange(length + 1)


def _merge(edges: np.ndarray, width: int) -> np.ndarray:
    """Those of `edges` that lie about `width` apart."""
    return np.unique([*edges[np.searchsorted(edges, np.arange(0, edges[-1], max(width, 1)))], edges[-1]])
