"""How well each component matches each named cell type, as components x cell types correlations."""

from collections.abc import Sequence

import numpy as np

from .._matrix.gaps import filled
from .informative import Reference, typical_level

FEATURES_PER_COMPONENT = 50
ENOUGH_PER_COMPONENT = 20
MARKER_QUANTILE = 0.75  # published lists hold markers that do not work in every study


def by_profiles(components: np.ndarray, reference: np.ndarray, selected: np.ndarray, is_beta: bool) -> np.ndarray:
    """Compares how each profile departs from the average component, on the `selected` features if enough are shared.

    Whole profiles would not do: any two cell types correlate highly.
    """
    k = components.shape[1]
    features = np.flatnonzero(selected)
    if len(features) < ENOUGH_PER_COMPONENT * k:
        features = Reference.of(components, is_beta).informative(FEATURES_PER_COMPONENT * k)
    if not is_beta:
        components, reference = np.maximum(components, 0), np.maximum(reference, 0)
        reference = reference * components.sum(axis=0).mean() / reference.sum(axis=0).mean()
    components, reference = components[features], reference[features]
    centre = components.mean(axis=1, keepdims=True)
    if is_beta:
        return _correlations(components - centre, reference - centre)
    size = centre + typical_level(centre) / 10
    return _correlations((components - centre) / (components + size), (reference - centre) / (reference + size))


def by_markers(proportions: np.ndarray, markers: Sequence[np.ndarray], is_beta: bool) -> np.ndarray:
    """How closely a cell type's better markers (rows) follow each component across samples."""
    scores = np.zeros((proportions.shape[1], len(markers)))
    for k, values in enumerate(markers):
        if len(values):
            r = _correlations(proportions, filled(values).T)
            # With two components, low in one is high in the other, so the markers must be given as high.
            scores[:, k] = np.quantile(np.abs(r) if is_beta and len(scores) > 2 else r, MARKER_QUANTILE, axis=1)
    return scores


def by_measurements(proportions: np.ndarray, known: np.ndarray) -> np.ndarray:
    measured = ~np.isnan(known.T)
    return np.hstack([_correlations(proportions[rows], known[rows, k, None]) for k, rows in enumerate(measured)])


def chance_correlation(n_samples: np.ndarray | int) -> np.ndarray:
    """The correlation that unrelated variables exceed one time in twenty."""
    from scipy.special import stdtrit

    t = stdtrit(n_samples - 2, 0.95)
    return t / np.sqrt(t**2 + n_samples - 2)


def assign(scores: np.ndarray, least: np.ndarray) -> np.ndarray:
    """Each component's cell type, or -1: the pairing whose scores exceed `least` by the most in total."""
    from scipy.optimize import linear_sum_assignment

    good = scores >= least
    components, cell_types = linear_sum_assignment(np.where(good, scores - least, 0) + 1e-9 * good, maximize=True)
    match = np.full(len(scores), -1)
    match[components] = np.where(good[components, cell_types], cell_types, -1)
    return match


def _correlations(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Between columns; 0 where one is constant."""

    def unit(columns: np.ndarray) -> np.ndarray:
        centred = columns - columns.mean(axis=0)
        return centred / np.where(np.ptp(columns, axis=0) > 0, np.linalg.norm(centred, axis=0), np.inf)

    return unit(first).T @ unit(second)
