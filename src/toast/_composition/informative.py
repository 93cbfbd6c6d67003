"""Which features of a reference tell its cell types apart."""

from dataclasses import dataclass, replace
from itertools import combinations

import numpy as np

from .markers import largest

PRIOR_REPLICATES = 4  # the weight of the variance that all features share against a feature's own


@dataclass(frozen=True)
class Reference:
    """Features x cell types on the linear scale."""

    profiles: np.ndarray
    variances: np.ndarray  # up to a common factor
    is_beta: bool

    @classmethod
    def of(
        cls, profiles: np.ndarray, is_beta: bool, squares: np.ndarray | None = None, df: np.ndarray | None = None
    ) -> "Reference":
        """With replicates, `squares` are the sums of squares about each profile, on `df` degrees of freedom."""
        # Beta values have about one variance, and expression about one coefficient of variation above a background.
        expected = np.ones_like(profiles) if is_beta else (np.abs(profiles) + typical_level(profiles)) ** 2
        if squares is None or df is None or not (varied := (squares > 0) & (df > 0)).any():
            return cls(profiles, expected, is_beta)
        expected *= np.median(squares[varied] / (df * expected)[varied])
        return cls(profiles, (squares + PRIOR_REPLICATES * expected) / (df + PRIOR_REPLICATES), is_beta)

    def select(self, features: np.ndarray) -> "Reference":
        return replace(self, profiles=self.profiles[features], variances=self.variances[features])

    def informative(self, n_features: int) -> np.ndarray:
        """Every ordered pair of cell types takes turns to add its best feature, so that close relatives get theirs."""
        n_all, k = self.profiles.shape
        if n_features >= n_all:
            return np.arange(n_all)
        turn, widest = np.full(n_all, n_all), np.zeros(n_all)
        by_type = self._by_type()
        for first, second in combinations(range(k), 2):
            upwards = by_type._separation(first, second)
            for separation in (upwards, -upwards):
                best = largest(separation, n_features)
                widest[best] = np.maximum(widest[best], separation[best])
                turn[best] = np.minimum(turn[best], np.arange(n_features))
        ranked = np.flatnonzero(turn < n_all)
        return np.sort(ranked[np.lexsort((-widest[ranked], turn[ranked]))[:n_features]])

    def markers(self, n_markers: int) -> list[np.ndarray]:
        """For each cell type, the features that stand furthest from the nearest other type, best first."""
        k = self.profiles.shape[1]
        owner, by_type, chosen = self.owners(), self._by_type(), []
        for first in range(k):
            separation = np.array([by_type._separation(first, second) for second in range(k) if second != first])
            margin = separation.min(axis=0)
            if self.is_beta and k > 2:
                margin = np.maximum(margin, -separation.max(axis=0))
            best = largest(np.where(owner == first, margin, 0), n_markers)
            chosen.append(best[(margin[best] > 0) & (owner[best] == first)])
        return chosen

    def owners(self) -> np.ndarray:
        """The cell type in which each feature stands out: high, or for beta values either high or low."""
        if self.is_beta and self.profiles.shape[1] > 2:
            return np.abs(self.profiles - self.profiles.mean(axis=1, keepdims=True)).argmax(axis=1)
        return self.profiles.argmax(axis=1)

    def inseparable(self) -> np.ndarray:
        """The cell types of which one is a combination of the others, if there are any."""
        gram = self.profiles.T @ self.profiles
        lengths = np.sqrt(np.diag(gram)) + 1e-300
        sizes, directions = np.linalg.eigh(gram / lengths / lengths[:, None])
        return np.flatnonzero((np.abs(directions[:, sizes < 1e-12]) > 1e-3).any(axis=1))

    def _by_type(self) -> "Reference":
        """With each cell type's values side by side in memory."""
        return replace(self, profiles=np.asfortranarray(self.profiles), variances=np.asfortranarray(self.variances))

    def _separation(self, first: int, second: int) -> np.ndarray:
        difference = self.profiles[:, first] - self.profiles[:, second]
        return difference / np.sqrt(self.variances[:, first] + self.variances[:, second])


def typical_level(expression: np.ndarray) -> float:
    positive = expression[expression > 0]
    return float(np.median(positive)) if len(positive) else 1.0
