"""A temporary copy of a store that can only be read sample by sample."""

import pickle
import tempfile
import threading
import weakref
from itertools import pairwise
from typing import Any

import numpy as np
from scipy import sparse

from .._log import info
from .stores import tile_edges, tiles


class Regrouped:
    """The store's tiles in an unnamed file, cut into ranges of at most `width` features. Sparse tiles stay sparse."""

    def __init__(self, values: Any, width: int):
        info(f"This matrix is stored sample by sample; copying it to a temporary file in {tempfile.gettempdir()}")
        self.shape, self.dtype = values.shape, values.dtype
        self.edges = np.union1d(tile_edges(values)[1], np.arange(0, self.shape[1], width))
        self._file, self._lock = tempfile.TemporaryFile(), threading.Lock()  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._pieces: dict[int, list[tuple[slice, int]]] = {start: [] for start in self.edges[:-1].tolist()}
        for rows, columns, tile in tiles(values, "copying"):
            tile = tile.tocsc() if sparse.issparse(tile) else tile
            inside = self.edges[(self.edges >= columns.start) & (self.edges <= columns.stop)]
            for start, stop in pairwise((inside - columns.start).tolist()):
                self._pieces[columns.start + start].append((rows, self._file.tell()))
                piece = tile[:, start:stop]
                pickle.dump(piece.tocsr() if sparse.issparse(piece) else piece, self._file, pickle.HIGHEST_PROTOCOL)

    def __getitem__(self, where: tuple[slice, slice]) -> Any:
        """A range of samples, and the features between two neighbouring `edges`."""
        samples, features = where
        pieces = []
        with self._lock:
            for rows, offset in self._pieces[features.start]:
                if rows.start < samples.stop and samples.start < rows.stop:
                    self._file.seek(offset)
                    piece = pickle.load(self._file)
                    is_inside = samples.start <= rows.start and rows.stop <= samples.stop
                    cut = slice(max(samples.start - rows.start, 0), samples.stop - rows.start)
                    pieces.append(piece if is_inside else piece[cut])
        return sparse.vstack(pieces) if sparse.issparse(pieces[0]) else np.concatenate(pieces)
