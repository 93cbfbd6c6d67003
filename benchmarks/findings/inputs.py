"""The public data sets."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import pandas as pd
from anndata import AnnData


@dataclass(frozen=True)
class Inputs:
    folder: Path
    seeds: range

    def table(self, study: str, name: str) -> pd.DataFrame:
        return pd.read_csv(self.folder / study / name, sep="\t", index_col=0)

    def study(self, name: str) -> AnnData:
        """With the sample table in `.obs` and the authors' proportions in `.obsm`, where the study has them."""
        adata = AnnData(self.table(name, "matrix.tsv.gz").T)
        if (self.folder / name / "samples.tsv").exists():
            adata.obs = self.table(name, "samples.tsv").loc[adata.obs_names]
        if (self.folder / name / "proportions.tsv").exists():
            adata.obsm["true_proportions"] = self.table(name, "proportions.tsv").loc[adata.obs_names]
        return adata

    def mixtures(self, name: str) -> AnnData:
        """A laboratory mixing study without its pure samples."""
        adata = self.study(name)
        return adata[adata.obsm["true_proportions"].max(axis=1) < 1].copy()

    @cached_property
    def immune_lines(self) -> pd.DataFrame:
        """Probes x twelve arrays, each named for its cell line. Both papers simulate expression from them."""
        lines = self.study("immune_pure")
        return lines.to_df().T.set_axis(lines.obs["cell_type"], axis=1)


def averaged(rows: list[dict], *labels: str) -> pd.DataFrame:
    """The mean over the repeats of each setting."""
    return pd.DataFrame(rows).groupby(list(labels), sort=False).mean()
