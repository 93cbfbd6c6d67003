"""The robust fit and tests of each feature in a block."""

import numpy as np

from .. import jit
from .fit import MAX_GROSS_OUTLIERS, decompose, gross_outlier, regress, weigh
from .rows import back_solve, dot, forward_solve
from .state import Layout, Prior, Results, Work
from .subjects import ODDS_STEP, estimate_odds, fit_correlated, subject_sandwich
from .variance import (
    damp_leverage,
    improve_parameters,
    predict_left_out,
    set_basis,
    set_variance,
    set_weights,
    start_parameters,
)
from .wald import aim, describe_samples, locate, log_volume, moderate, weigh_evidence

REFITS = 2


@jit
def standardise(
    row: np.ndarray, typical: np.ndarray, values: np.ndarray, weight: np.ndarray
) -> tuple[int, float, float]:
    """Fill `values` and `weight`. Returns the number of values, their unit (0 if all are equal) and mean in that unit."""
    seen = total = squares = 0.0
    for i in range(len(row)):
        present = row[i] == row[i]
        values[i] = row[i] if present else 0.0
        weight[i] = typical[i] if present else 0.0
        seen += 1.0 if present else 0.0
        total += values[i]
        squares += values[i] ** 2
    mean, unit, spread = total / seen, np.sqrt(squares / seen), 0.0
    for i in range(len(row)):
        spread += (values[i] - mean) ** 2 if weight[i] > 0 else 0.0
        values[i] *= 1 / unit
    return int(seen), unit if spread > 1e-24 * squares else 0.0, mean / unit


@jit
def fit_independent(layout: Layout, prior: Prior, seen: int, unit: float, mean: float, work: Work) -> int:
    """Estimate the variances and fit with their weights. Returns the residual degrees of freedom."""
    design, values, fit, errors = layout.design, work.values, work.fit, work.errors
    miss, doubt, scratch = work.miss, work.doubt, work.scratch
    first, rank, n_outliers = work.typical, len(design), 0
    while True:
        own = seen < len(values) or n_outliers > 0
        if own:
            first = fit
        weigh(design, values, first, own)
        if own:
            rank = decompose(first)
        df, squares = seen - rank, regress(first)
        if df < 1:
            return 0
        if n_outliers == 0:
            damp_leverage(first, errors, rank, df)
        worst = gross_outlier(first, squares, df - n_outliers)
        if worst < 0 or n_outliers == MAX_GROSS_OUTLIERS:
            break
        fit.weight[worst] *= 1e-3 * (squares - first.residual[worst] ** 2 / (1 - first.leverage[worst])) / squares
        fit.weight[worst] = max(fit.weight[worst], 1e-30)
        n_outliers += 1

    scale = max(squares / (df - n_outliers), 1e-24)
    if n_outliers:
        mean = dot(fit.weight, values) / fit.weight.sum()
    set_basis(layout, values, unit, max(mean, 1e-9), first, scale, errors, scratch)
    start_parameters(prior, first, scale, errors)
    set_variance(layout.covariates, errors, scratch)
    predict_left_out(first, scale, miss, doubt)
    for refit in range(REFITS + 1):
        improve_parameters(prior, miss, doubt, errors, work.system, scratch)
        set_variance(layout.covariates, errors, scratch)
        if refit < REFITS:
            set_weights(miss, doubt, errors, fit.weight)
            weigh(design, values, fit, True)
            decompose(fit)
            predict_left_out(fit, regress(fit) / df, miss, doubt)
    return df


@jit
def test_features(
    block: np.ndarray,
    layout: Layout,
    subjects: np.ndarray | None,
    prior: Prior,
    contrasts: np.ndarray,
    starts: np.ndarray,
    work: Work,
    out: Results,
) -> None:
    """Fill `out` where a feature can be tested. Contrast t is the rows starts[t] to starts[t + 1] of `contrasts`."""
    design, fit, errors, roots, factor = layout.design, work.fit, work.errors, work.roots, work.contrast_factor
    p, n_types, n_parameters, n_tests = len(design), len(layout.bounds) - 1, len(prior.mean), len(starts) - 1
    influence, estimate, coef, profile = work.miss, work.scratch[0], np.empty(p), np.empty(n_types)
    nearby = np.empty(n_tests)
    for i in range(len(prior.weight)):
        work.typical.weight[i] = prior.weight[i]
    weigh(design, work.values, work.typical, True)
    decompose(work.typical)

    for f in range(len(block)):
        seen, unit, mean = standardise(block[f], prior.weight, work.values, fit.weight)
        df = fit_independent(layout, prior, seen, unit, mean, work) if unit > 0 else 0
        if df == 0:
            continue
        out.variance[f] = unit**2 * errors.variance.mean()
        for c in range(n_parameters):
            out.parameters[f, c] = errors.parameters[c]
            for d in range(out.parameter_factor.shape[1]):
                out.parameter_factor[f, d, c] = errors.factor[d, c]

        odds_variance = scale = 0.0
        if subjects is not None:
            odds, odds_variance = estimate_odds(design, subjects, prior, df, work)
            out.odds[f, 0], out.odds[f, 1] = odds, odds_variance
            fit_correlated(design, subjects, odds + ODDS_STEP, df, work)
            for t in range(n_tests):
                aim(contrasts[starts[t] : starts[t + 1]], fit, roots, factor)
                nearby[t] = log_volume(factor, starts[t + 1] - starts[t]) + np.log(dot(fit.residual, fit.residual) / df)
            fit_correlated(design, subjects, odds, df, work)
            scale = dot(fit.residual, fit.residual) / df

        back_solve(fit.factor, p, fit.scores, coef)
        back_solve(fit.factor, n_types, fit.scores, profile)
        complete = True
        for j in range(p):
            complete &= fit.factor[j, j] > 0
            coef[j] -= dot(prior.bias[j], profile)
        if complete:
            for j in range(p):
                out.coef[f, j] = unit * coef[j]
            for k in range(n_types):
                out.profile[f, k] = unit * profile[k]

        if n_tests:
            describe_samples(fit, errors, work.traits)
        for t in range(n_tests):
            start, count = starts[t], starts[t + 1] - starts[t]
            if not aim(contrasts[start : start + count], fit, roots, factor):
                continue
            locate(fit, roots, factor, count, work.directions, influence)
            ratio, added, uncertainty, sandwich, sandwich_df, kurtosis = weigh_evidence(
                influence, count, work.traits, errors.shares, estimate
            )
            if subjects is not None:
                sandwich, sandwich_df = subject_sandwich(subjects, fit, work.directions, count)
                ratio, sandwich = scale, sandwich / scale
                slope = (nearby[t] - log_volume(factor, count) - np.log(scale)) / ODDS_STEP
                uncertainty = max(uncertainty - 2 / (df * prior.information), 0.0) + 2 / df + slope**2 * odds_variance
            correction, out.df[f, t] = moderate(uncertainty, sandwich, sandwich_df, kurtosis)
            ratio *= (1 + added) * correction

            for r in range(count):
                estimate[r] = dot(contrasts[start + r], coef)
                out.estimate[f, start + r] = unit * estimate[r]
                for j in range(out.estimate_root.shape[2]):
                    out.estimate_root[f, start + r, j] = unit * np.sqrt(ratio) * roots[r, j]
            forward_solve(factor, count, estimate)
            out.stat[f, t] = dot(estimate[:count], estimate[:count]) / (count * ratio)
            out.se[f, t] = unit * np.sqrt(ratio) / factor[0, 0]
