"""Li et al. (2019): how well the tests rank the true changes of a simulated expression study."""

from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData

import toast

from .inputs import Inputs, averaged

# A quarter of the array, so that our top 500 and top 50 stand for the paper's top 2,000 and top 200.
N_PROBES, TOP = 54_675 // 4, 500
PATIENTS = (0.47, 0.88, 0.52, 0.48)
CASE_VS_CONTROL = ("disease", "case", "control")
METHODS = {"csSAM": "cssam", "TOAST": "classic", "Default": "robust"}


def simulate(inputs: Inputs, seed: int, n_per_group: int = 100, **options) -> AnnData:
    """The paper's study, with proportions from lsfit on 1,000 probes and a reference that has errors of its own."""
    options = {"alpha_case": PATIENTS} | options
    adata = toast.datasets.simulate_expression(
        2 * n_per_group, N_PROBES, profiles=inputs.immune_lines, rng=seed, **options
    )
    variable = np.log1p(adata.to_df()).var().nlargest(1000).index
    one_array_each = inputs.immune_lines.loc[variable, ~inputs.immune_lines.columns.duplicated()]
    toast.tl.deconvolve(adata, reference=one_array_each, method="lsfit")
    return adata


def tdr(adata: AnnData, method: str, top: int = TOP, variable: str = "disease", **options) -> pd.Series:
    """By cell type. Only the comparison methods' ranking is used, and it needs no more permutations than one."""
    if method not in ("classic", "robust"):
        options["n_permutations"] = 1
    toast.tl.csde(adata, f"~ {variable}", method=method, **options)
    scores = adata.varm["csde_pvalue"] if method == "robust" else -adata.varm["csde_stat"].abs()
    return toast.metrics.tdr(scores, adata.varm["true_effect"], top=top).iloc[-1]


def by_method(adata: AnnData, **options) -> dict[str, float]:
    return {name: tdr(adata, method, **options).mean() for name, method in METHODS.items()}


def rival_methods(inputs: Inputs) -> pd.DataFrame:
    methods = {"lfc": "lfc", "absolute difference": "absolute_difference"} | METHODS
    rows = []
    for seed in inputs.seeds:
        adata = simulate(inputs, seed)
        for top, (name, method) in product((TOP // 10, TOP), methods.items()):
            rates = tdr(adata, method, top)
            rows.append({"Top": top, "Method": name, **rates, "Mean": rates.mean()})
    return averaged(rows, "Top", "Method")


def other_hypotheses(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for seed in inputs.seeds:
        adata = simulate(inputs, seed)
        control, effect = adata.varm["true_profiles"], adata.varm["true_effect"]
        first, second = pair = tuple(control.columns[:2])
        questions = {
            "two types, in controls": ({"at": {"disease": "control"}}, clear_differences(control[list(pair)])),
            "two types, in cases": ({"at": {"disease": "case"}}, clear_differences((control + effect)[list(pair)])),
            "their changes differ": ({"contrast": CASE_VS_CONTROL}, effect[first] != effect[second]),
        }
        for name, (options, truth) in questions.items():
            row = {"Hypothesis": name, "Chance": truth.mean()}
            for label in ("TOAST", "Default"):
                toast.tl.csde(adata, "~ disease", between=pair, method=METHODS[label], **options)
                pvalues = adata.varm["csde_pvalue"]
                row[label] = toast.metrics.tdr(pvalues, truth.to_frame(pvalues.columns[0]), top=TOP).iloc[-1, 0]
            rows.append(row)
    return averaged(rows, "Hypothesis")


def clear_differences(levels: pd.DataFrame) -> pd.Series:
    """1 for a twofold difference between the two columns, 0 for less than a tenth, and undecided in between."""
    fold = levels.max(axis=1) / levels.min(axis=1)
    return (fold >= 2).astype(float).where((fold >= 2) | (fold < 1.1))


def noise(inputs: Inputs) -> pd.DataFrame:
    rows = [
        {"Noise": f"{level:.2g}", f"{n} per group": tdr(simulate(inputs, seed, n, noise=level), "classic").mean()}
        for level, n, seed in product((0.1, 1, 10**0.5, 10), (50, 100, 500), inputs.seeds)
    ]
    return averaged(rows, "Noise")


def biological_variation(inputs: Inputs) -> pd.DataFrame:
    rows = [
        {"Variation": f"{level:g}"} | by_method(simulate(inputs, seed, variation=level))
        for level, seed in product((0.1, 1, 2), inputs.seeds)
    ]
    return averaged(rows, "Variation")


def abundance(inputs: Inputs) -> pd.DataFrame:
    alpha, rows = (590, 300, 100, 10), []
    for seed in inputs.seeds:
        adata = simulate(inputs, seed, alpha=alpha, alpha_case=alpha)
        for name in ("TOAST", "Default"):
            rates = tdr(adata, METHODS[name], proportions="true_proportions")
            rows.append({"Method": name} | {f"{a / 10:g}%": rate for a, rate in zip(alpha, rates, strict=True)})
    return averaged(rows, "Method")


def proportion_error(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for seed in inputs.seeds:
        adata = simulate(inputs, seed)
        truth = adata.obsm["true_proportions"]
        estimates = {"true": truth, "reference-based (lsfit)": adata.obsm["proportions"]}
        runs = {
            "reference-free (deconf)": {"method": "classic", "init": "variance", "n_iter": 0},
            "reference-free (default)": {},
        }
        for name, options in runs.items():
            toast.tl.refine(adata, 4, key_added="free", **options)
            estimates[name] = toast.metrics.match_components(adata.obsm["free"], truth)
        for name, estimate in estimates.items():
            r = toast.metrics.correlation(estimate, truth).mean()
            rows.append({"Proportions": name, "r": r} | by_method(adata, proportions=estimate))
    return averaged(rows, "Proportions")


def linked_changes(inputs: Inputs) -> pd.DataFrame:
    rows = [
        {"Types changing together": n} | by_method(simulate(inputs, seed, n_linked_types=n))
        for n, seed in product((1, 2, 3, 4), inputs.seeds)
    ]
    return averaged(rows, "Types changing together")


def log_scale(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for seed in inputs.seeds:
        adata = simulate(inputs, seed)
        adata.layers["log"] = np.log1p(adata.X)
        rows += [
            {"Scale": "linear"} | by_method(adata),
            {"Scale": "log"} | by_method(adata, layer="log", scale="linear"),
        ]
    return averaged(rows, "Scale")


FINDINGS = [
    rival_methods,
    other_hypotheses,
    noise,
    biological_variation,
    abundance,
    proportion_error,
    linked_changes,
    log_scale,
]
