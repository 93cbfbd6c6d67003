"""Draw the README's figure: python docs/overview.py"""

from pathlib import Path

import matplotlib.pyplot as plt

import toast

adata = toast.datasets.simulate_methylation(
    200, 20_000, alpha={"Neu": 4, "CD4T": 2, "Mono": 1.5, "B": 1.5}, effect_rate=0.01, effect_size=0.15
)
toast.tl.refine(adata)
toast.tl.label(adata, reference=adata.varm["true_profiles"])
toast.tl.csde(adata, "~ disease", ("disease", "case", "control"))
top = toast.get.csde_df(adata, "CD4T", n_top=1)["feature"].iloc[0]

plt.rcParams.update({"axes.spines.top": False, "axes.spines.right": False})
figure, (composition, tests, site) = plt.subplots(
    1, 3, figsize=(11.5, 3.1), layout="constrained", width_ratios=[4, 3, 3]
)
toast.pl.proportions(adata, ax=composition)
composition.set_title("Composition of a simulated study,\nestimated with no reference", fontsize="medium")
toast.pl.volcano(adata, "CD4T", ax=tests)
toast.pl.feature(adata, top, "CD4T", ax=site)
figure.savefig(Path(__file__).parent / "_static" / "overview.png", dpi=130)
