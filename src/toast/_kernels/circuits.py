"""Search for the K signals that best cancel each other, as centred proportions do."""

import numpy as np

from . import jit


@jit
def score_set(
    chosen: np.ndarray,
    correlation: np.ndarray,
    noise: np.ndarray,
    merit: np.ndarray,
    weights: np.ndarray,
    inverse: np.ndarray,
    null: np.ndarray,
) -> float:
    """The criterion of one set. `null` receives the signed weights under which its signals cancel.

    `merit` holds each signal's own score, as it stands and negated. `weights` are those of closure, volume and
    balance. `inverse` is scratch space of K + 1 by K.
    """
    k = len(chosen)
    repeats = 0  # only two cell types can share one signal
    for i in range(k):
        for j in range(k):
            inverse[i, j] = correlation[chosen[i], chosen[j]]
            repeats += k > 2 and j < i and abs(inverse[i, j]) > 0.995
        inverse[i, i] += noise[chosen[i]]
    for p in range(k):
        pivot = inverse[p, p]
        inverse[p, p] = 1.0
        for j in range(k):
            inverse[p, j] /= pivot
        for i in range(k):
            if i != p:
                factor = inverse[i, p]
                inverse[i, p] = 0.0
                for j in range(k):
                    inverse[i, j] -= factor * inverse[p, j]

    # Inverse iteration finds the smallest eigenvalue, starting from the signal that the others predict best.
    start, trace = 0, 0.0
    for i in range(k):
        trace += inverse[i, i]
        if inverse[i, i] > inverse[start, start]:
            start = i
    for i in range(k):
        null[i] = 1.0 if i == start else 0.0
    growth = 1.0
    for _ in range(4):
        growth = 0.0
        for i in range(k):
            total = 0.0
            for j in range(k):
                total += inverse[i, j] * null[j]
            inverse[k, i] = total
            growth += total * total
        growth = np.sqrt(growth)
        for i in range(k):
            null[i] = inverse[k, i] / growth

    balance, forward, backward = 1.0, 0.0, 0.0
    for i in range(k):
        balance *= k * null[i] * null[i] + 1e-6
        negated = 1 if null[i] < 0 else 0
        forward += merit[chosen[i], negated]
        backward += merit[chosen[i], 1 - negated]
    if backward > forward:
        for i in range(k):
            null[i] = -null[i]
    volume = (k - 1) / (trace - growth)  # the harmonic mean of the other eigenvalues
    shape = weights[1] * np.log(volume) + weights[2] * np.log(balance) / (k - 1)
    return weights[0] * np.log(growth) + shape + max(forward, backward) / k - 20 * repeats


@jit
def climb(
    sets: np.ndarray,
    correlation: np.ndarray,
    noise: np.ndarray,
    merit: np.ndarray,
    weights: np.ndarray,
    inverse: np.ndarray,
    null: np.ndarray,
    scores: np.ndarray,
) -> None:
    """Improve each row of `sets` in place, by swapping one member at a time until no swap helps."""
    k = sets.shape[1]
    for row in range(len(sets)):
        chosen = sets[row]
        best, place, unchanged = -np.inf, 0, 0
        while unchanged < k:
            kept = chosen[place]
            unchanged += 1
            for candidate in range(len(noise)):
                chosen[place] = candidate
                score = score_set(chosen, correlation, noise, merit, weights, inverse, null)
                if score > best + 1e-9:
                    best, kept, unchanged = score, candidate, 1
            chosen[place] = kept
            place = (place + 1) % k
        scores[row] = score_set(chosen, correlation, noise, merit, weights, inverse, null)
