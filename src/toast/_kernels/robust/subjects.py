"""Generalised least squares for samples that share a subject.

A share ρ of every variance component belongs to the subject, so two samples are alike as far as they hold the
same cells. `subjects` holds where each subject's samples start, then the number of samples.
"""

import numpy as np

from . import inner
from .fit import decompose, regress
from .rows import dot
from .state import Fit, Prior, Work

ODDS_STEP = 0.5
MAX_ODDS = 9.0


@inner
def fit_correlated(design: np.ndarray, subjects: np.ndarray, odds: float, df: int, work: Work) -> float:
    """Fit with ρ at these log odds. Returns the restricted log likelihood, with the scale profiled out.

    A Kalman filter over each subject's samples whitens them in time linear in their number.
    """
    values, errors, fit = work.values, work.errors, work.fit
    rows, residual = fit.rows, fit.residual
    shares, variance, inflation = errors.shares, errors.variance, errors.inflation
    p, count = len(design), len(errors.basis)
    rho = 1 / (1 + np.exp(-odds))
    learnt, state = work.subject_covariance, work.subject_state  # the state's covariance is ρ I − learnt
    loading, gain, surprise = work.scratch[0], work.scratch[1], work.scratch[2]
    log_determinant = 0.0
    for s in range(len(subjects) - 1):
        first, last = subjects[s], subjects[s + 1] - 1
        for i in range(first, last + 1):
            total = variance[i] * inflation[i]
            for j in range(p):
                surprise[j] = design[j, i]
            surprise[p] = values[i]
            for c in range(count):
                loading[c] = np.sqrt(shares[c, i] * variance[i])
                gain[c] = rho * loading[c]
            for c in range(count if i > first else 0):  # the first sample has none to be predicted from
                explained = 0.0
                for d in range(count):
                    explained += learnt[c, d] * loading[d]
                gain[c] -= explained
                total -= loading[c] * explained
                for j in range(p + 1):
                    surprise[j] -= loading[c] * state[c, j]
            precision = 1 / total
            for c in range(count if i < last else 0):
                step = gain[c] * precision
                for d in range(count):
                    learnt[c, d] = (learnt[c, d] if i > first else 0.0) + step * gain[d]
                for j in range(p + 1):
                    state[c, j] = (state[c, j] if i > first else 0.0) + step * surprise[j]
            root = np.sqrt(precision)
            for j in range(p):
                rows[j, i] = root * surprise[j]
            residual[i] = root * surprise[p]
            if precision > 0:
                log_determinant += np.log(total)
    decompose(fit)
    for j in range(p):
        if fit.factor[j, j] > 0:
            log_determinant -= 2 * np.log(fit.factor[j, j])
    return -0.5 * (log_determinant + df * np.log(regress(fit) + 1e-300))


@inner
def estimate_odds(design: np.ndarray, subjects: np.ndarray, prior: Prior, df: int, work: Work) -> tuple[float, float]:
    """The posterior mode and variance of ρ's log odds, by Newton's method on differences."""
    odds, curvature = prior.odds_mean, 0.0
    for _ in range(6):
        below = fit_correlated(design, subjects, odds - ODDS_STEP, df, work)
        above = fit_correlated(design, subjects, odds + ODDS_STEP, df, work)
        here = fit_correlated(design, subjects, odds, df, work)
        slope = (above - below) / (2 * ODDS_STEP) - (odds - prior.odds_mean) / prior.odds_variance
        curvature = max((2 * here - above - below) / ODDS_STEP**2, 0.0) + 1 / prior.odds_variance
        step = min(max(slope / curvature, -2.0), 2.0)
        odds = min(max(odds + step, -MAX_ODDS), MAX_ODDS)
        if abs(step) < ODDS_STEP:
            break
    return odds, 1 / curvature


@inner
def subject_sandwich(subjects: np.ndarray, fit: Fit, directions: np.ndarray, count: int) -> tuple[float, float]:
    """The residual variance where `count` orthonormal `directions` lie, by subject, and its degrees of freedom."""
    rows, residual = fit.rows, fit.residual
    variance = spread = 0.0
    for s in range(len(subjects) - 1):
        start, stop = subjects[s], subjects[s + 1]
        share = seen = fitted = 0.0
        for r in range(count):
            direction = directions[r, start:stop]
            share += dot(direction, direction)
            seen += dot(direction, residual[start:stop]) ** 2
            for j in range(len(rows)):
                fitted += dot(direction, rows[j, start:stop]) ** 2
        free = max(share - fitted, 1e-9 * share) + 1e-300
        variance += share * seen / free
        spread += share**3 / free
    return variance / count, count**2 / spread
