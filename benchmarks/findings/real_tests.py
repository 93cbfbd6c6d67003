"""Li et al. (2019): tests on mixtures of real cells, against what the purified cells show."""

from itertools import combinations, product

import numpy as np
import pandas as pd
from anndata import AnnData
from scipy import stats

import toast

from .inputs import Inputs, averaged
from .simulated_tests import METHODS, tdr


def immune_lines(inputs: Inputs) -> pd.DataFrame:
    adata, pure = inputs.mixtures("immune_mix"), inputs.immune_lines
    truth = adata.obsm["true_proportions"]
    toast.tl.deconvolve(adata, reference=pure.T.groupby(level=0).mean().T, method="lsfit", key_added="lsfit")
    toast.tl.refine(adata, 4, method="classic", init="variance", n_iter=0, key_added="deconf")
    estimates = {
        "True": truth,
        "Reference-based": adata.obsm["lsfit"],
        "Reference-free": toast.metrics.match_components(adata.obsm["deconf"], truth),
    }
    logged, rows = np.log2(pure.loc[adata.var_names]), {}
    for first, second in combinations(truth, 2):
        change = logged[first].mean(axis=1) - logged[second].mean(axis=1)
        differs = (stats.ttest_ind(logged[first], logged[second], axis=1).pvalue < 0.05) & (change.abs() >= 3)
        row = {"True differences": int(differs.sum()), "Chance": differs.mean()}
        for name, estimate in estimates.items():
            toast.tl.csde(adata, "~ 1", between=(first, second), proportions=estimate, method="classic")
            top = adata.varm["csde_pvalue"].iloc[:, 0].nsmallest(100).index
            same_direction = adata.varm["csde_effect"].iloc[:, 0] * change > 0
            row[name] = (differs & same_direction)[top].mean()
        rows[f"{first} vs {second}"] = row
    return pd.DataFrame.from_dict(rows, orient="index").rename_axis("Lines")


def brain_sex(inputs: Inputs) -> pd.DataFrame:
    cells = inputs.study("brain_sorted")
    values = cells.to_df().set_index([cells.obs["cell_type"], cells.obs["donor"].astype(str)])
    neurons = values.loc["NeuN_pos"]
    pure = {"Neurons": neurons, "Glia": values.loc["NeuN_neg"].loc[neurons.index]}
    sex = cells.obs.groupby(cells.obs["donor"].astype(str))["sex"].first()[neurons.index]
    truth = pd.DataFrame({name: sex_differences(each, sex) for name, each in pure.items()})
    reference = pd.DataFrame({name: each.mean() for name, each in pure.items()})
    rows = []
    # Small studies are cheap and differ widely, so there are more of them.
    for n_per_sex, seed in product((5, 14), range(4 * len(inputs.seeds))):
        rng = np.random.default_rng(seed)
        donors = sex.groupby(sex).sample(n_per_sex, random_state=rng).index
        share = rng.beta(6, 9, (len(donors), 1))
        mixed = share * pure["Neurons"].loc[donors] + (1 - share) * pure["Glia"].loc[donors]
        adata = AnnData((mixed + rng.normal(0, 0.01, mixed.shape)).clip(0, 1), obs=sex[donors].to_frame())
        adata.varm["true_effect"] = truth
        toast.tl.deconvolve(adata, reference=reference, method="lsfit", n_features=1000)
        rates = {name: tdr(adata, method, 100, variable="sex") for name, method in METHODS.items()}
        rates = pd.DataFrame({"Chance": truth.mean()} | rates)
        rows += [{"Donors": 2 * n_per_sex, "Cell type": name, **row} for name, row in rates.iterrows()]
    return averaged(rows, "Donors", "Cell type")


def sex_differences(betas: pd.DataFrame, sex: pd.Series) -> pd.Series:
    """The paper's gold standard: 1 below a false discovery rate of 0.05, 0 above 0.8, and undecided in between."""
    fdr = stats.false_discovery_control(stats.ttest_ind(betas[sex == "Male"], betas[sex == "Female"]).pvalue)
    return pd.Series(fdr < 0.05, betas.columns, float).where((fdr < 0.05) | (fdr > 0.8))


FINDINGS = [immune_lines, brain_sex]
