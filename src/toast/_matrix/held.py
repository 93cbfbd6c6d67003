"""Features of a sparse or on-disk matrix that stay in memory during a call, since each fetch would cost a pass."""

from collections.abc import Callable

import numpy as np

MOST_BYTES = 400 * 2**20
MOST_SHARE = 0.25  # of the matrix, which is never held whole


class Held:
    def __init__(self) -> None:
        self.features = np.empty(0, np.intp)
        self.values = np.empty((0, 0))  # features x samples, as they are stored

    def find(self, features: np.ndarray | None) -> np.ndarray | None:
        """The rows of `values` that hold these features, if all are held."""
        if features is None or not len(self.features):
            return None
        order = np.argsort(self.features)
        rows = order[np.searchsorted(self.features, features, sorter=order) % len(order)]
        return rows if np.array_equal(self.features[rows], features) else None

    def add(self, features: np.ndarray, read: Callable[[np.ndarray], np.ndarray], n_all: int, bytes_each: int) -> None:
        """Read those of `features` that are new, if there is room. Older ones give way."""
        features = np.unique(features)
        new = np.setdiff1d(features, self.features, assume_unique=True)
        if not len(new) or len(features) > min(MOST_BYTES / bytes_each, MOST_SHARE * n_all):
            return
        joinable = min(MOST_BYTES / bytes_each / 2, MOST_SHARE * n_all)  # joining holds them twice for a moment
        if 0 < len(self.features) <= joinable - len(new):
            self.features, self.values = np.append(self.features, new), np.concatenate([self.values, read(new)])
        else:
            self.features, self.values = features[:0], np.empty((0, 0))  # frees their memory before the read
            self.features, self.values = features, read(features)
