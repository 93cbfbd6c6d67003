"""How each kind of storage hands out chunks: ranges of features, with all their samples."""

from collections.abc import Callable, Generator, Sequence
from functools import partial
from typing import Any, TypeVar

import numpy as np
from scipy import sparse

from .._settings import settings
from .cluster import Task, by_feature, client_for, on_cluster
from .regrouped import Regrouped
from .stores import feature_bytes, in_memory, loaded, merged, sliceable, stored_edges, tile_edges
from .workers import on_threads

T = TypeVar("T")

CHUNK_FEATURES = 2**13  # HDF5 reads 64 kB of each sample, however little is asked for
CHUNK_BYTES = 2**22, 2**27  # the least that is worth a read, and the most
READING_BYTES = 2**29  # bounds the chunks in memory, whatever the number of threads
FEWEST_CHUNKS = 16


def readable_by_feature(values: Any) -> Any:
    """`values`, or a temporary copy where each range of features would cost a read of much of the store."""
    if client_for(values):
        return by_feature(values)
    values = sliceable(values)
    if in_memory(values) or sparse.issparse(values):
        return values
    return values if _is_narrow(values) else Regrouped(values, _chunk_width(values))


def chunk_shape(values: Any) -> tuple[int, int]:
    """For a dask array over the store `values`: ranges of features where it allows them, or else tiles."""
    if _is_narrow(values):
        return values.shape[0], int(merged(stored_edges(values, 1), _chunk_width(values))[1])
    rows, columns = tile_edges(values)
    return int(rows[1]), int(columns[1])


def chunk_edges(values: Any, features: np.ndarray | range, block_width: int) -> np.ndarray:
    """Where chunks start and end, for a pass over the sorted `features`."""
    n_features = values.shape[1]
    if in_memory(values):  # a chunk is a view, and free
        return np.append(features[::block_width], n_features)
    if isinstance(values, Regrouped):
        return values.edges
    if sparse.issparse(values):  # each slice of a CSR matrix scans all of it, so their number must not grow with it
        return merged(np.arange(n_features + 1), max(block_width, n_features // FEWEST_CHUNKS))
    return merged(stored_edges(values, 1), _chunk_width(values))


def run(values: Any, samples: slice, edges: np.ndarray, tasks: Sequence[Task[T]]) -> Generator[T]:
    """Each task's result on these samples of its chunk, in order, computed where the data is."""
    if client := client_for(values):
        return on_cluster(client, values[samples], edges, tasks)
    if in_memory(values):
        return on_threads([partial(work, values[samples, edges[i] : edges[i + 1]], 1) for i, work in tasks])
    room = READING_BYTES // int(np.diff(edges).max() * feature_bytes(values))
    readers = max(1, min(room, settings.n_jobs, len(tasks)))

    def read_and_work(number: int, work: Callable[[Any, int], T]) -> T:
        chunk = loaded(values[samples, edges[number] : edges[number + 1]])
        return work(chunk.tocsc() if sparse.issparse(chunk) else chunk, settings.n_jobs // readers)

    return on_threads([partial(read_and_work, *task) for task in tasks], readers, ahead=1)


def _is_narrow(values: Any) -> bool:
    narrowest = np.diff(stored_edges(values, 1)).max()
    return narrowest <= 4 * _chunk_width(values) and narrowest * feature_bytes(values) <= READING_BYTES


def _chunk_width(values: Any) -> int:
    least, most = (max(1, size // feature_bytes(values)) for size in CHUNK_BYTES)
    return min(max(min(CHUNK_FEATURES, values.shape[1] // FEWEST_CHUNKS), least), most)
