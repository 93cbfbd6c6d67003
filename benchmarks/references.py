"""The accuracy figures of docs/references.md.

python benchmarks/references.py bayescce
python benchmarks/references.py mixtures FOLDER   # holds mouse_mix/, immune_mix/ and rna_mix/

Each mixture's folder has matrix.tsv.gz (features x samples) and proportions.tsv (samples x cell types).
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd
from anndata import AnnData

import toast

SEEDS = range(8)


def mixtures(folder: str) -> pd.DataFrame:
    rows = {}
    for name, scale in {"mouse_mix": "log2", "immune_mix": "linear", "rna_mix": "counts"}.items():
        values = pd.read_csv(Path(folder, name, "matrix.tsv.gz"), sep="\t", index_col=0)
        truth = pd.read_csv(Path(folder, name, "proportions.tsv"), sep="\t", index_col=0)
        adata = AnnData(values.T, truth.idxmax(axis=1).to_frame("type"))
        is_pure = (truth.max(axis=1) == 1).to_numpy()
        pure, mixed, truth = adata[is_pure].copy(), adata[~is_pure].copy(), truth[~is_pure]
        linear = 2 ** pure.to_df() if scale == "log2" else pure.to_df()
        markers = toast.pp.choose_markers(pure, groupby="type", scale=scale)
        routes = {
            "pure samples": {"reference": pure, "groupby": "type"},
            "table of their means": {"reference": linear.groupby(pure.obs["type"]).mean().T},
            "markers": {"markers": markers},
            "markers and prior": {"markers": markers, "prior": pd.DataFrame({"mean": truth.mean(), "sd": truth.std()})},
        }
        for route, options in routes.items():
            toast.tl.deconvolve(mixed, scale=scale, **options)
            rows[route, name] = toast.metrics.rms_bias(mixed.obsm["proportions"], truth)
    return pd.Series(rows).unstack()


def blood(seed: int, nuisance: bool) -> AnnData:
    alpha = {"Gran": 15.0727, "Mono": 1.8439, "CD4T": 2.5392, "CD8T": 1.7934, "B": 0.7240, "NK": 0.7404}
    adata = toast.datasets.simulate_methylation(200, 10_000, alpha=alpha, effect_rate=0, rng=seed)
    if nuisance:  # 2% of the sites follow sex, and 0.5% a genotype
        rng = np.random.default_rng([seed, 1])
        sex = adata.obs["sex"].cat.codes.to_numpy()[:, None]
        adata.X[:, :200] += sex * (0.5 - adata.X[:, :200]) * rng.uniform(0.2, 0.9, 200)
        adata.X[:, 200:250] = 0.05 + 0.45 * rng.binomial(2, rng.uniform(0.1, 0.5, 50), (200, 50))
    return adata


def bayescce() -> pd.DataFrame:
    rows = []
    for study, nuisance in {"clean": False, "sex and genotype": True}.items():
        for seed in SEEDS:
            adata = blood(seed, nuisance)
            truth = adata.obsm["true_proportions"]
            variants = {
                "alone": {"method": "classic", "n_iter": 0},
                "published loop": {"method": "classic", "n_iter": 10},
                "default loop": {},
                "20 measured": {"known": truth.iloc[:20], "n_iter": 10},
            }
            for variant, options in variants.items():
                toast.tl.refine(adata, 6, solver="bayescce", prior="blood", **options)
                unmeasured = adata.obsm["proportions"].iloc[20:]
                r, bias = toast.metrics.correlation(unmeasured, truth).mean(), toast.metrics.rms_bias(unmeasured, truth)
                rows.append({"study": study, "variant": variant, "r": r, "RMSBias": bias})
    return pd.DataFrame(rows).groupby(["study", "variant"], sort=False).mean()


if __name__ == "__main__":
    toast.settings.verbosity = "error"
    print({"mixtures": mixtures, "bayescce": bayescce}[sys.argv[1]](*sys.argv[2:]).round(3))
