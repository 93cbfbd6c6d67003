"""The variance of a mixed sample: a sum over its cell types, estimated by penalised REML."""

import numpy as np

from . import inlined
from .fit import SLACK
from .rows import back_solve, dot, factorise, forward_solve, project
from .state import FRACTION, POSITIVE, SIGNED, Errors, Fit, Layout, Prior

MAX_STEP = 1.5


@inlined
def outlying(n: int) -> float:
    """The squared standardised residual past which a sample loses weight.

    It grows with the study, because trimming a skewed tail brings a bias that only a small study can afford.
    """
    return max(9.0, 2 * np.log(n))


@inlined
def damp_leverage(fit: Fit, errors: Errors, rank: int, df: int) -> None:
    """Let no sample outweigh the prediction from the others by more than 3 to 1, or thrice the average odds."""
    weight, leverage, damping = fit.weight, fit.leverage, errors.damping
    limit = 3 * max(1.0, rank / df)
    for i in range(len(weight)):
        odds = leverage[i] / (limit * max(1 - leverage[i], 1e-4))
        damping[i] = max(1.0, odds) if weight[i] > 0 else np.inf


@inlined
def room_at(level: float, unit: float, support: int) -> float:
    """How far a level, given in `unit`s, is from the ends of the range."""
    return max(level, 0.0) * (max(1 - unit * level, 0.0) if support == FRACTION else 1.0)


@inlined
def spread(level: float, whole: float, doubt: float, unit: float, support: int) -> float:
    """How the variance of `whole` cells that add `level` to a sample grows with it. `doubt` keeps it off zero."""
    level = max(level, 0.0)
    if support == FRACTION:
        return level * max(whole - unit * level, 0.0) + doubt * whole * whole
    if support == POSITIVE:
        return level * level + (doubt * whole) ** 2
    return whole * whole


@inlined
def set_basis(
    layout: Layout,
    values: np.ndarray,
    unit: float,
    mean: float,
    fit: Fit,
    scale: float,
    errors: Errors,
    work: np.ndarray,
) -> None:
    """The shape of each variance component, from the levels of a first fit with residual variance `scale`."""
    design, bounds, support, per_read = layout.design, layout.bounds, layout.support, layout.per_read
    basis, poisson, room = errors.basis, errors.poisson, errors.room
    p, n = design.shape
    n_types = len(bounds) - 1
    coef, unit_variance = work[0], fit.unit_variance
    back_solve(fit.factor, p, fit.scores, coef)

    least = 0.3 * room_at(mean, unit, support) + 1e-10
    per_typical = 1 / spread(mean, 1.0, 1e-8 * least, unit, support)
    for k in range(n_types):
        signal = noise = 0.0
        for j in range(bounds[k], bounds[k + 1]):
            signal += coef[j] ** 2
            noise += scale * unit_variance[j]
        # Covariates move a variance only as far as their effect on the level stands out from noise.
        kept = 1 - 3 * noise / signal if signal > 3 * noise else 0.0
        level, doubt = coef[k], np.sqrt(scale * unit_variance[k] + least**2)
        for i in range(n):
            basis[k, i] = level * design[k, i]
        for j in range(bounds[k], bounds[k + 1]):
            effect = kept * coef[j]
            for i in range(n):
                basis[k, i] += effect * design[j, i]
        for i in range(n):
            basis[k, i] = per_typical * spread(basis[k, i], design[k, i], doubt, unit, support)

    weight, leverage, residual = fit.weight, fit.leverage, fit.residual
    for i in range(n):
        per_weight = 1 / weight[i] if weight[i] > 0 else 0.0
        fitted = values[i] - residual[i] * np.sqrt(per_weight)
        squared = room_at(fitted, unit, support) ** 2 + least**2 + scale * leverage[i] * per_weight
        distance = np.sqrt(squared)
        room[i] = 0.0 if support == SIGNED else 1 / squared
        poisson[i] = (distance + 0.5 * per_read[i] / (unit * n)) * per_read[i] / unit
        basis[n_types, i] = 1.0
        basis[n_types + 1, i] = per_typical * (distance if support == FRACTION else squared)
    if support == SIGNED:
        for i in range(n):
            basis[n_types + 1, i] = 1.0


@inlined
def set_variance(covariates: np.ndarray, errors: Errors, work: np.ndarray) -> None:
    """Each sample's variance and its derivatives, at the current parameters."""
    parameters, basis, shares = errors.parameters, errors.basis, errors.shares
    variance, poisson = errors.variance, errors.poisson
    n_components, n = basis.shape
    trend = work[0]
    for i in range(n):
        variance[i] = trend[i] = 0.0
    for m in range(len(covariates)):
        slope = parameters[n_components + m]
        for i in range(n):
            trend[i] += slope * covariates[m, i]
    for c in range(n_components):
        size = np.exp(parameters[c])
        for i in range(n):
            shares[c, i] = size * basis[c, i]
            variance[i] += shares[c, i]
    for i in range(n):
        x = min(max(trend[i], -8.0), 8.0)
        growth = ((16 + x) / (16 - x)) ** 8  # exp(x), in a form that vectorises
        variance[i] = variance[i] * growth + poisson[i]
        trend[i] = growth / variance[i]
    for c in range(n_components):
        for i in range(n):
            shares[c, i] *= trend[i]
    for m in range(len(covariates)):
        for i in range(n):
            shares[n_components + m, i] = covariates[m, i] * (1 - poisson[i] / variance[i])


@inlined
def start_parameters(prior: Prior, fit: Fit, scale: float, errors: Errors) -> None:
    """The prior's mean, scaled to the first fit."""
    mean, basis, weight = prior.mean, errors.basis, fit.weight
    found = 0.0
    for i in range(len(weight)):
        found += scale * (weight[i] > 0)
    expected = 0.0
    for c in range(len(basis)):
        expected += np.exp(mean[c]) * dot(basis[c], weight)
    shift = np.log(max(found - dot(errors.poisson, weight), 0.1 * found) / expected)
    for c in range(len(mean)):
        errors.parameters[c] = mean[c] + shift * (c < len(basis))


@inlined
def predict_left_out(fit: Fit, scale: float, miss: np.ndarray, doubt: np.ndarray) -> None:
    """The squared error and the variance of each sample's prediction from the others."""
    weight, leverage, residual = fit.weight, fit.leverage, fit.residual
    for i in range(len(weight)):
        free = max(1 - leverage[i], SLACK)
        per_weight = 1 / (weight[i] * free * free)
        miss[i] = residual[i] ** 2 * per_weight if weight[i] > 0 else 0.0
        doubt[i] = scale * leverage[i] * free * per_weight if weight[i] > 0 else np.inf


@inlined
def improve_parameters(
    prior: Prior, miss: np.ndarray, doubt: np.ndarray, errors: Errors, system: np.ndarray, work: np.ndarray
) -> float:
    """One step of Fisher scoring, solved as least squares. Returns the largest change of a parameter.

    `system` has a row per parameter and one for the response, and a column per sample, one for the information
    that samples share through the fit, one per row of the prior, and one that steadies the overall scale.
    """
    parameters, shares, variance, root = errors.parameters, errors.shares, errors.variance, prior.root
    count, n = shares.shape
    free, tied, step = work[0], work[1], work[2]
    response, worth = system[count], np.sqrt(prior.information)
    limit, total_tied = outlying(n), 1e-300
    for i in range(n):
        per_total = 1 / (variance[i] + doubt[i])
        own = variance[i] * per_total
        square = miss[i] * per_total
        # An outlier counts for what its falling weight adds to the variance of the estimates.
        response[i] = worth * (min(square, 2 + (limit - 2) * limit / square) - 1)
        free[i], tied[i] = worth * own, own * (1 - own)
        total_tied += tied[i]
    for d in range(count):
        response[n + 1 + d] = 0.0
    for c in range(count):
        pooled = 0.0
        for i in range(n):
            system[c, i] = shares[c, i] * free[i]
            pooled += shares[c, i] * tied[i]
        system[c, n] = worth * pooled / np.sqrt(total_tied)
        for d in range(count):
            system[c, n + 1 + d] = np.sqrt(2.0) * root[c, d]
            response[n + 1 + d] -= system[c, n + 1 + d] * (parameters[c] - prior.mean[c])
        system[c, n + 1 + count] = 0.3 * (c < len(errors.basis)) / len(errors.basis)
    factorise(system, count, errors.factor)
    project(system, count, response, step)
    forward_solve(errors.factor, count, step)
    back_solve(errors.factor, count, step, step)
    longest = 0.0
    for c in range(count):
        if c < len(errors.basis):  # scoring is nearly exact for the variance itself, and not for its log
            step[c] = np.log(max(1 + step[c], 0.25))
        longest = max(longest, abs(step[c]))
    for c in range(count):
        parameters[c] += step[c] * min(MAX_STEP / longest, 1.0)
    return longest


@inlined
def set_weights(miss: np.ndarray, doubt: np.ndarray, errors: Errors, weight: np.ndarray) -> None:
    """Inverse variances, falling with the fourth power of an outlier's distance."""
    variance, damping, inflation = errors.variance, errors.damping, errors.inflation
    limit = outlying(len(weight))
    for i in range(len(weight)):
        excess = min(max(1.0, miss[i] / (limit * (variance[i] + doubt[i]))), 1e50)
        inflation[i] = damping[i] * excess * excess
        weight[i] = 1 / (variance[i] * inflation[i])
