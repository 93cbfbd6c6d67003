"""Many small least-squares problems with one design, under bounds.

Each is: minimise x'Gx / 2 - b'x, with the Gram matrix G = A'A and one row b = A'y of `targets`.
"""

import numpy as np

from . import jit

_FREE, _AT_LOWER, _AT_UPPER = 0, 1, 2


def solve_box(gram: np.ndarray, targets: np.ndarray, upper: float = np.inf) -> np.ndarray:
    """With 0 ≤ x ≤ upper. `gram` is K x K, or one such matrix for each row of `targets`."""
    return _solve(gram, targets, upper, on_simplex=False)


def solve_simplex(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """With x ≥ 0 and Σx = 1."""
    return _solve(gram, targets, np.inf, on_simplex=True)


def solve_subsimplex(gram: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """With x ≥ 0 and Σx ≤ 1."""
    solution = solve_box(gram, targets)
    over = solution.sum(axis=1) > 1  # the problem is convex, so these lie on the face Σx = 1
    solution[over] = solve_simplex(gram if gram.ndim == 2 else gram[over], targets[over])
    return solution


def normal_equations(design: np.ndarray, responses: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """`gram` and `targets` for fitting each row of `responses` on the columns of `design`, skipping NaN."""
    targets = responses @ design
    if not np.isnan(targets).any():
        return design.T @ design, targets
    seen = ~np.isnan(responses)
    return weighted_grams(design, seen.astype(float)), np.where(seen, responses, 0) @ design


def weighted_grams(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """A'WA for each row of `weights`."""
    return np.stack([weights @ (design * column[:, None]) for column in design.T], axis=1)


def _solve(gram: np.ndarray, targets: np.ndarray, upper: float, *, on_simplex: bool) -> np.ndarray:
    k = targets.shape[1]
    grams = np.array(gram, float, order="C").reshape(-1, k, k)
    solution = np.empty(targets.shape)
    scratch = np.empty((2, k, k)), np.empty((3, k)), np.empty((2, k), np.int64)
    _active_set(grams, np.array(targets, float, order="C"), float(upper), on_simplex, solution, *scratch)
    return solution


@jit
def _active_set(
    grams: np.ndarray,
    targets: np.ndarray,
    upper: float,
    on_simplex: bool,
    solution: np.ndarray,
    factors: np.ndarray,
    vectors: np.ndarray,
    integers: np.ndarray,
) -> None:
    """The primal active-set method: exact, in a few steps, each on the Cholesky factor of the free variables."""
    k = targets.shape[1]
    goal, ones, x = vectors[0], vectors[1], vectors[2]
    state, free = integers[0], integers[1]
    for row in range(len(targets)):
        g = row if len(grams) > 1 else 0
        for j in range(k):
            if g == row:  # a trace of ridge gives collinear or empty columns a solution, and moves no other
                grams[g, j, j] += 1e-13 * grams[g, j, j] + 1e-100
            x[j] = 1 / k if on_simplex else 0.0
            state[j] = _FREE
        for step in range(20 * k):
            n = 0
            for j in range(k):
                if state[j] == _FREE:
                    free[n] = j
                    n += 1
            own = min(step, 1)  # the first step frees every variable, so rows with one design share its factor
            if own or g == row:
                for a in range(n):  # with the diagonal inverted
                    pivot = grams[g, free[a], free[a]]
                    least = 1e-14 * pivot
                    for b in range(a):
                        value = grams[g, free[a], free[b]]
                        for c in range(b):
                            value -= factors[own, a, c] * factors[own, b, c]
                        factors[own, a, b] = value * factors[own, b, b]
                        pivot -= factors[own, a, b] ** 2
                    factors[own, a, a] = 1 / np.sqrt(max(pivot, least))
            for a in range(n):
                rest, one = targets[row, free[a]], 1.0
                for j in range(k if own else 0):
                    if state[j] == _AT_UPPER:
                        rest -= grams[g, free[a], j] * upper
                for b in range(a):
                    rest -= factors[own, a, b] * goal[b]
                    one -= factors[own, a, b] * ones[b]
                goal[a], ones[a] = rest * factors[own, a, a], one * factors[own, a, a]
            multiplier = 0.0
            if on_simplex:
                excess, norm = -1.0, 0.0
                for a in range(n):
                    excess += goal[a] * ones[a]
                    norm += ones[a] * ones[a]
                multiplier = excess / norm
            for a in range(n - 1, -1, -1):
                value = goal[a] - multiplier * ones[a]
                for b in range(a + 1, n):
                    value -= factors[own, b, a] * goal[b]
                goal[a] = value * factors[own, a, a]

            # Go towards the optimum of the free variables, as far as the first bound.
            length, blocked = 1.0, -1
            for a in range(n):
                j = free[a]
                if goal[a] < 0 or goal[a] > upper:
                    if step == 0 and not on_simplex:  # any point in the box may start, so clip them all at once
                        state[j] = _AT_LOWER if goal[a] < 0 else _AT_UPPER
                        goal[a] = 0.0 if goal[a] < 0 else upper
                        blocked = k
                        continue
                    reach = ((0.0 if goal[a] < 0 else upper) - x[j]) / (goal[a] - x[j])
                    if reach < length:
                        length, blocked = reach, a
            for a in range(n):
                j = free[a]
                x[j] = min(max(x[j] + length * (goal[a] - x[j]), 0.0), upper)
            if blocked >= 0:
                if blocked < k:
                    j = free[blocked]
                    state[j], x[j] = (_AT_LOWER, 0.0) if goal[blocked] < 0 else (_AT_UPPER, upper)
                continue

            # Release the bound that holds the objective back most, or stop.
            best, released = 0.0, -1
            for i in range(k):
                if state[i] != _FREE:
                    slope = multiplier - targets[row, i]
                    for j in range(k):
                        slope += grams[g, i, j] * x[j]
                    gain = (-slope if state[i] == _AT_LOWER else slope) - 1e-12 * abs(targets[row, i])
                    if gain > best:
                        best, released = gain, i
            if released < 0:
                break
            state[released] = _FREE
        for j in range(k):
            solution[row, j] = x[j]
