"""Tasks on the workers of dask.distributed."""

import sys
from collections.abc import Callable, Generator, Sequence
from typing import Any, TypeVar

import numpy as np

from .stores import is_dask, sliceable
from .workers import single_threaded_blas

T = TypeVar("T")
Task = tuple[int, Callable[[Any, int], T]]  # the number of a chunk, and what to do with it on so many threads


def client_for(values: Any) -> Any:
    """The client that should compute on `values`, if there is one."""
    if not (is_dask(values) and "distributed" in sys.modules):
        return None
    try:
        return sys.modules["distributed"].default_client()
    except ValueError:
        return None


def by_feature(values: Any) -> Any:
    """A dask array whose workers read ranges of features straight from the store, where it allows that."""
    from dask.array import from_array

    store = sliceable(values)
    return values if store is values else from_array(store, (-1, store.chunks[1]))


def on_cluster(client: Any, values: Any, edges: np.ndarray, tasks: Sequence[Task[T]]) -> Generator[T]:
    from dask import delayed

    chunks = values.rechunk((-1, tuple(np.diff(edges).tolist())), method="tasks").to_delayed()[0]
    futures = client.compute([delayed(_on_worker)(work, chunks[number]) for number, work in tasks])
    try:
        for future in futures:
            yield future.result()
            future.release()
    finally:
        client.cancel(futures)


def _on_worker(work: Callable[[Any, int], T], chunk: Any) -> T:
    with single_threaded_blas():
        return work(chunk, 1)
