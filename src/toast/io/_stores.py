"""Read and write h5ad and zarr without holding the matrix in memory."""

from pathlib import Path
from typing import Any

import anndata
import h5py
import numpy as np
from anndata import AnnData
from anndata.abc import CSCDataset, CSRDataset
from anndata.io import read_elem, sparse_dataset, write_elem

_ANNOTATIONS = ("obs", "var", "obsm", "varm", "obsp", "varp", "uns")
_COPY_BYTES = 2**25


def is_store(path: Path) -> bool:
    return path.suffix.lower() in (".h5ad", ".zarr") or (path / "zarr.json").exists() or (path / ".zgroup").exists()


def read_store(path: Path, *, backed: bool) -> AnnData:
    import zarr

    if not backed:
        return anndata.read_zarr(path) if path.is_dir() else anndata.read_h5ad(path)
    root: Any = zarr.open_group(path, mode="r") if path.is_dir() else h5py.File(path, "r")
    if "obs" not in root:
        raise ValueError("this is not an AnnData store.")

    def on_disk(element: Any) -> Any:
        return element if hasattr(element, "shape") else sparse_dataset(element)

    elements: dict[str, Any] = {name: read_elem(root[name]) for name in _ANNOTATIONS if name in root}
    layers = {name: on_disk(root["layers"][name]) for name in root.get("layers", ())}
    return AnnData(on_disk(root["X"]) if "X" in root else None, layers=layers, **elements)


def write_h5ad(adata: AnnData, path: Path) -> None:
    """Like ``AnnData.write_h5ad``, but matrices are copied a block at a time."""
    AnnData(**{name: _plain(getattr(adata, name)) for name in _ANNOTATIONS}).write_h5ad(path)
    with h5py.File(path, "r+") as file:
        _write_matrix(adata.X, file, "X")
        for name, layer in adata.layers.items():
            if name is not None:
                _write_matrix(layer, file["layers"], name)


def _write_matrix(matrix: Any, group: h5py.Group, name: str) -> None:
    if isinstance(matrix, CSRDataset | CSCDataset):
        parts = group.create_group(name)
        parts.attrs.update(matrix.group.attrs)
        for part in ("data", "indices", "indptr"):
            _copy(matrix.group[part], parts, part)
    elif hasattr(matrix, "nnz"):
        write_elem(group, name, matrix)
    elif matrix is not None:
        _copy(matrix, group, name)


def _plain(element: Any) -> Any:
    return element if hasattr(element, "columns") else dict(element)


def _copy(source: Any, group: h5py.Group, name: str) -> None:
    target = group.create_dataset(name, source.shape, source.dtype)
    target.attrs.update({"encoding-type": "array", "encoding-version": "0.2.0"})
    # Blocks of whole chunks, as wide as fits, so that each chunk is decompressed once.
    chunks = getattr(source, "chunks", None) or (1,) * len(source.shape)
    room = max(1, _COPY_BYTES // (source.dtype.itemsize * int(np.prod(chunks))))
    steps: list[int] = []
    for length, chunk in zip(source.shape[::-1], chunks[::-1], strict=True):
        n_chunks = max(1, min(room, -(-length // chunk)))
        steps.insert(0, n_chunks * chunk)
        room //= n_chunks
    for corner in np.ndindex(*(-(-length // step) for length, step in zip(source.shape, steps, strict=True))):
        block = tuple(slice(i * step, (i + 1) * step) for i, step in zip(corner, steps, strict=True))
        target[block] = source[block]
