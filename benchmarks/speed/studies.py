"""The simulated studies, each made once and kept in a scratch folder."""

import os
from dataclasses import replace
from pathlib import Path

import anndata as ad
import numpy as np
import pandas as pd
from jobs import Study

import toast

SEED = 2027


def path(study: Study, folder: Path, suffix: str = ".h5ad") -> Path:
    name = "-".join(map(str, (study.kind, study.n_features, study.n_samples, study.k)))
    return folder / f"{name}{suffix}"


def prepare(study: Study, folder: Path) -> None:
    if path(study, folder).exists():
        return
    simulate = getattr(toast.datasets, f"simulate_{study.kind}")
    adata = simulate(study.n_samples, study.n_features, alpha=None if study.k == 4 else [1] * study.k, rng=SEED)
    rng, position = np.random.default_rng(SEED), np.arange(adata.n_obs)
    adata.obs[[f"x{i}" for i in range(9)]] = rng.normal(size=(adata.n_obs, 9))
    adata.obs["donor"], adata.obs["site"] = pd.Categorical(position // 2), pd.Categorical(position % 10)
    adata.write_h5ad(path(study, folder))
    os.sync()  # writing back must not run beside the timings


def load(study: Study, folder: Path) -> ad.AnnData:
    adata = ad.read_h5ad(path(study, folder), backed="r" if study.storage == "h5ad" else None)
    if study.storage == "gaps":
        features = np.repeat(np.arange(0, adata.n_vars, 4), 3)
        adata.X[np.random.default_rng(SEED).integers(adata.n_obs, size=len(features)), features] = np.nan
    return adata


def as_text(study: Study, folder: Path) -> Path:
    if not (file := path(study, folder, ".tsv")).exists():
        load(study, folder).to_df().T.round(6).to_csv(file, sep="\t")
    return file


def export_for_r(study: Study, folder: Path, n_features: int | None) -> None:
    adata = load(replace(study, storage="memory"), folder)[:, :n_features]
    np.asarray(adata.X, float).tofile(folder / "Y.bin")
    adata.obsm["true_proportions"].to_csv(folder / "proportions.csv")
    adata.varm["true_profiles"].to_csv(folder / "profiles.csv")
    adata.obs[["disease"]].to_csv(folder / "design.csv")
