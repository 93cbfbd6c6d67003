"""Li and Wu (2019): what iterative feature selection does for reference-free deconvolution."""

from functools import cache
from itertools import product

import numpy as np
import pandas as pd
from anndata import AnnData
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import average_precision_score
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

import toast
from toast import metrics

from .inputs import Inputs, averaged

ASSAYS, SAMPLE_SIZES = ("expression", "methylation"), (50, 100, 200)
N_SITES = 20_000
ALPHA = {4: None, 6: (0.89, 4.12, 0.47, 0.33, 0.61, 1.02)}
USUAL_START = "ranks 1,001–2,000"
STARTS = {
    "ranks 1–1,000": (0, 1000),
    "ranks 1,001–2,000": (1000, 2000),
    "ranks 2,001–3,000": (2000, 3000),
    "ranks 5,001–6,000": (5000, 6000),
    "ranks 10,001–11,000": (10_000, 11_000),
    "random": "random",
}


def simulate(inputs: Inputs, assay: str, n_samples: int, seed: int, k: int = 4) -> AnnData:
    if assay == "expression":
        return toast.datasets.simulate_expression(n_samples, profiles=inputs.immune_lines, effect_rate=0, rng=seed)
    return toast.datasets.simulate_methylation(n_samples, N_SITES, alpha=ALPHA[k], effect_rate=0, rng=seed)


def mean_r(adata: AnnData, estimate: np.ndarray | pd.DataFrame) -> float:
    return metrics.correlation(estimate, adata.obsm["true_proportions"]).mean()


def classic(adata: AnnData, k: int, **options) -> tuple[np.ndarray, pd.DataFrame]:
    """The proportions before the loop and after it."""
    toast.tl.refine(adata, k, method="classic", **options)
    return adata.uns["proportions"]["iterations"][0], adata.obsm["proportions"]


def default(adata: AnnData, k: int, **options) -> pd.DataFrame:
    toast.tl.refine(adata, k, key_added="default", **options)
    return adata.obsm["default"]


@cache
def path(inputs: Inputs, assay: str, n_samples: int, seed: int, k: int, start: str) -> pd.DataFrame:
    """The mean r and the RMSE at each iteration of the published loop."""
    adata = simulate(inputs, assay, n_samples, seed, k)
    classic(adata, k, init=STARTS[start], rng=seed)
    result = adata.uns["proportions"]
    return pd.DataFrame({"r": [mean_r(adata, each) for each in result["iterations"]], "rmse": result["rmse"]})


def before_and_after(steps: pd.DataFrame) -> tuple[float, float]:
    return steps["r"][0], steps["r"][steps["rmse"].idxmin()]


def iterations(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for assay, n_samples, seed in product(ASSAYS, SAMPLE_SIZES, inputs.seeds):
        r = path(inputs, assay, n_samples, seed, 4, USUAL_START)["r"]
        rows.append({"Data": assay, "Samples": n_samples} | {f"Iteration {i}": r[i] for i in (0, 1, 5, 10, 30)})
    return averaged(rows, "Data", "Samples")


def endpoint(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for assay, n_samples, seed in product(ASSAYS, SAMPLE_SIZES, inputs.seeds):
        steps = path(inputs, assay, n_samples, seed, 4, USUAL_START)
        r, (before, after) = steps["r"], before_and_after(steps)
        choices = {"Start": before, "Iteration 20": r[20], "Iteration 30": r[30], "Smallest RMSE": after}
        rows.append({"Data": assay, **choices, "Best possible": r.max(), "RMSE against r": r.corr(steps["rmse"])})
    return averaged(rows, "Data")


def other_metrics(inputs: Inputs) -> pd.DataFrame:
    runs = {"before": {"method": "classic", "n_iter": 0}, "after": {"method": "classic"}, "default": {}}
    rows = []
    for assay, seed in product(ASSAYS, inputs.seeds):
        adata = simulate(inputs, assay, 100, seed)
        for name, options in runs.items():
            toast.tl.refine(adata, 4, rng=seed, **options)
            estimate, selected = adata.obsm["proportions"], adata.var["proportions_selected"]
            scores = {
                "r": mean_r(adata, estimate),
                "RMSBias": metrics.rms_bias(estimate, adata.obsm["true_proportions"]),
                "True markers selected": metrics.marker_overlap(selected, adata.varm["true_profiles"]),
                "Goodness of fit": metrics.goodness_of_fit(adata, mask_var=selected),
                "RMSE": metrics.rmse(adata),
            }
            rows.append({"Data": assay, "Run": name} | scores)
    table = averaged(rows, "Data", "Run").round({"True markers selected": 0}).astype({"True markers selected": int})
    return table.assign(RMSE=table["RMSE"].map("{:.4g}".format))


def initial_features(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for assay, start, seed in product(ASSAYS, STARTS, inputs.seeds):
        before, after = before_and_after(path(inputs, assay, 100, seed, 4, start))
        rows.append({"Start": start, f"{assay.title()}, before": before, f"{assay.title()}, after": after})
    return averaged(rows, "Start")


def six_cell_types(inputs: Inputs) -> pd.DataFrame:
    rows = []
    for k, n_samples, seed in product(ALPHA, SAMPLE_SIZES, inputs.seeds):
        before, after = before_and_after(path(inputs, "methylation", n_samples, seed, k, USUAL_START))
        adata = simulate(inputs, "methylation", n_samples, seed, k)
        ours = mean_r(adata, default(adata, k))
        rows.append({"Cell types": k, "Samples": n_samples, "Before": before, "After": after, "Default": ours})
    return averaged(rows, "Cell types", "Samples")


def mouse_mix(inputs: Inputs) -> pd.DataFrame:
    adata = inputs.mixtures("mouse_mix")
    truth = adata.obsm["true_proportions"]
    published = [("published, before", [0.857, 0.756, 0.862]), ("published, after", [0.923, 0.942, 0.964])]
    rows = [{"Run": name} | dict(zip(["Liver", "Brain", "Lung"], r, strict=True)) for name, r in published]
    for seed in inputs.seeds:  # deconf starts at random
        estimates = (*classic(adata, 3, scale="log2", rng=seed), default(adata, 3, scale="log2", rng=seed))
        for name, estimate in zip(["before", "after", "default"], estimates, strict=True):
            rows.append({"Run": name} | metrics.correlation(estimate, truth).to_dict())
    table = averaged(rows, "Run")
    return table.assign(Mean=table.mean(axis=1))


def arthritis(inputs: Inputs) -> pd.DataFrame:
    cohort, variable_sites = inputs.study("blood_cohort"), inputs.study("blood_vignette")
    toast.tl.deconvolve(
        variable_sites,
        reference=inputs.table("blood_vignette", "reference.tsv.gz"),
        method="rpc",
        key_added="true_proportions",
    )
    columns = {}
    for adata in (cohort, variable_sites):
        n_features = min(1000, adata.n_vars // 2)
        covariates = list(adata.obs.columns.drop("disease"))
        bayescce = {"solver": "bayescce", "prior": "blood", "covariates": covariates, "n_iter": 10}
        estimates = {"reference-based": adata.obsm["true_proportions"]}
        estimates["RefFreeCellMix, before"], estimates["RefFreeCellMix, after"] = classic(
            adata, 6, n_features=n_features
        )
        estimates["BayesCCE, before"], estimates["BayesCCE, after"] = classic(
            adata, 6, n_features=n_features, **bayescce
        )
        estimates["default"] = default(adata, 6)
        scores = {name: precision(each, adata.obs["disease"], inputs.seeds) for name, each in estimates.items()}
        columns[f"{adata.n_obs} samples, {adata.n_vars:,} sites"] = scores | {"chance": adata.obs["disease"].mean()}
    return pd.DataFrame(columns).rename_axis("Proportions")


def precision(proportions: np.ndarray | pd.DataFrame, disease: pd.Series, seeds: range) -> float:
    """The area under the precision-recall curve of a logistic regression, in tenfold cross-validation."""
    model = make_pipeline(StandardScaler(), LogisticRegression())
    folds = (StratifiedKFold(10, shuffle=True, random_state=seed) for seed in seeds)
    risks = (cross_val_predict(model, proportions, disease, cv=each, method="decision_function") for each in folds)
    return float(np.mean([average_precision_score(disease, risk) for risk in risks]))


FINDINGS = [iterations, other_metrics, initial_features, endpoint, six_cell_types, mouse_mix, arthritis]
