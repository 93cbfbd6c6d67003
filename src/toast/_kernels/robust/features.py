"""The robust fit and tests of each feature in a block."""

import numpy as np

from .. import jit
from . import inlined
from .fit import MAX_GROSS_OUTLIERS, decompose, gross_outlier, regress, set_unit_variance, weigh
from .rows import back_solve, dot, forward_solve, total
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

MAX_REFITS = 3
SETTLED = 0.4  # a step of the log variances after which new weights would change nothing


@inlined
def standardise(
    row: np.ndarray, typical: np.ndarray, values: np.ndarray, weight: np.ndarray
) -> tuple[int, float, float]:
    """Fill `values` and `weight`. Returns the number of values, their unit (0 if all are equal) and their mean."""
    seen = summed = squares = 0.0
    for i in range(len(row)):
        present = row[i] == row[i]
        values[i] = row[i] if present else 0.0
        weight[i] = typical[i] if present else 0.0
        seen += 1.0 if present else 0.0
        summed += values[i]
        squares += values[i] ** 2
    mean, unit, spread = summed / seen, np.sqrt(squares / seen), 0.0
    for i in range(len(row)):
        spread += (values[i] - mean) ** 2 if weight[i] > 0 else 0.0
        values[i] *= 1 / unit
    return int(seen), unit if spread > 1e-24 * squares else 0.0, mean / unit


@inlined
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
            set_unit_variance(first)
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
        mean = dot(fit.weight, values) / total(fit.weight)
    set_basis(layout, values, unit, max(mean, 1e-9), first, scale, errors, scratch)
    start_parameters(prior, first, scale, errors)
    predict_left_out(first, scale, miss, doubt)
    set_variance(layout.covariates, errors, scratch)
    for refits in range(MAX_REFITS + 1):
        step = improve_parameters(prior, miss, doubt, errors, work.system, scratch)
        set_variance(layout.covariates, errors, scratch)
        if refits == MAX_REFITS or (refits > 0 and step < SETTLED):
            break
        set_weights(miss, doubt, errors, fit.weight)
        weigh(design, values, fit, True)
        decompose(fit)
        predict_left_out(fit, regress(fit) / df, miss, doubt)
    return df


@inlined
def record_fit(prior: Prior, unit: float, work: Work, out: Results, f: int) -> None:
    """Solve for the coefficients, less their bias, and write all that is no test."""
    fit, errors, coef, profile = work.fit, work.errors, work.coef, work.scratch[0]
    p, n_types = prior.bias.shape
    out.variance[f] = unit**2 * total(errors.variance) / len(errors.variance)
    for c in range(len(errors.parameters)):
        out.parameters[f, c] = errors.parameters[c]
        for d in range(out.parameter_factor.shape[1]):
            out.parameter_factor[f, d, c] = errors.factor[d, c]
    back_solve(fit.factor, p, fit.scores, coef)
    back_solve(fit.factor, n_types, fit.scores, profile)
    determined = unit
    for j in range(p):
        coef[j] -= dot(prior.bias[j], profile)
        if fit.factor[j, j] == 0:
            determined = np.nan
    for j in range(p):
        out.coef[f, j] = determined * coef[j]
    for k in range(n_types):
        out.profile[f, k] = determined * profile[k]


@inlined
def record_test(
    contrast: np.ndarray, start: int, ratio: float, unit: float, work: Work, out: Results, f: int, t: int
) -> None:
    """Write test t, whose variance is `ratio` times what the weights imply."""
    estimate, uncorrected, count = work.scratch[0], work.scratch[1], len(contrast)
    for r in range(count):
        estimate[r], uncorrected[r] = dot(contrast[r], work.coef), dot(work.roots[r], work.fit.scores)
        out.estimate[f, start + r] = unit * estimate[r]
    forward_solve(work.contrast_factor, count, estimate)
    forward_solve(work.contrast_factor, count, uncorrected)
    squares = dot(estimate[:count], estimate)
    # Correlated features can mislead the estimate of the bias, so evidence that only its removal brings is doubted.
    ratio *= min(max(squares / (dot(uncorrected[:count], uncorrected) + 1e-300), 1.0), 2.0)
    se_unit = unit * np.sqrt(ratio)
    out.stat[f, t] = squares / (count * ratio)
    out.se[f, t] = se_unit / work.contrast_factor[0, 0]
    for r in range(count):
        for j in range(out.estimate_root.shape[2]):
            out.estimate_root[f, start + r, j] = se_unit * work.roots[r, j]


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
    n_tests, influence = len(starts) - 1, work.miss
    nearby = np.empty(n_tests)
    for i in range(len(prior.weight)):
        work.typical.weight[i] = prior.weight[i]
    weigh(design, work.values, work.typical, True)
    decompose(work.typical)
    set_unit_variance(work.typical)

    for f in range(len(block)):
        seen, unit, mean = standardise(block[f], prior.weight, work.values, fit.weight)
        df = fit_independent(layout, prior, seen, unit, mean, work) if unit > 0 else 0
        if df == 0:
            continue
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
        record_fit(prior, unit, work, out, f)

        if n_tests:
            describe_samples(fit, errors, work.traits)
        for t in range(n_tests):
            contrast = contrasts[starts[t] : starts[t + 1]]
            if not aim(contrast, fit, roots, factor):
                continue
            locate(fit, roots, factor, len(contrast), work.directions, influence)
            ratio, added, uncertainty, sandwich, sandwich_df, kurtosis = weigh_evidence(
                influence, len(contrast), work.traits, errors.shares, work.scratch[0]
            )
            model_df = layout.model_df
            if subjects is not None:
                sandwich, sandwich_df = subject_sandwich(subjects, fit, work.directions, len(contrast))
                ratio, sandwich = scale, sandwich / scale
                model_df /= max(sandwich, 1.0) ** 2  # one ρ is a rough model, so it yields to a larger sandwich
                slope = (nearby[t] - log_volume(factor, len(contrast)) - np.log(scale)) / ODDS_STEP
                uncertainty = max(uncertainty - 2 / (df * prior.information), 0.0) + 2 / df + slope**2 * odds_variance
            correction, out.df[f, t] = moderate(model_df, uncertainty, sandwich, sandwich_df, kurtosis)
            record_test(contrast, starts[t], ratio * (1 + added) * correction, unit, work, out, f, t)
