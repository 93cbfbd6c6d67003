"""What is timed. A call sees the study as `adata`; an R peer sees `Y`, `proportions`, `profiles` and `design`."""

from dataclasses import dataclass, replace


@dataclass(frozen=True)
class Study:
    n_features: int
    n_samples: int
    kind: str = "methylation"
    k: int = 4
    storage: str = "memory"  # or "h5ad", or "gaps": in memory, with gaps in a quarter of the features

    def __str__(self) -> str:
        notes = [self.kind] * (self.kind != "methylation") + [f"K = {self.k}"] * (self.k != 4)
        return ", ".join(
            [f"{self.n_features:,} x {self.n_samples:,}", *notes, *[self.storage] * (self.storage != "memory")]
        )

    def small(self) -> "Study":
        return replace(self, n_features=2000, n_samples=30 if self.k == 4 else 200, storage="memory")


@dataclass(frozen=True)
class Job:
    name: str
    study: Study
    call: str
    before: str = ""  # not timed
    peer: str = ""
    peer_name: str = ""
    peer_features: int | None = None  # for a peer too slow for all features; its time is scaled up in proportion


MICROARRAY, ARRAY, EPIC = Study(54_675, 100), Study(459_226, 100), Study(865_000, 100)
EXPRESSION, COUNTS = Study(54_675, 100, "expression"), Study(20_000, 100, "rna_seq")
SUBSET = Study(10_000, 100)  # for the slowest peers
PANEL, MARKER_PANEL = Study(500, 1000), Study(2000, 1000, "expression")

CLASSIC = "tl.refine(adata, k, method='classic')"
REFINE = "tl.refine(adata, k)"
FIND_K = "tl.estimate_n_cell_types(adata)"
MARKERS = "markers = pp.choose_markers(profiles)"


def csde(method: str, more: str = "", design: str = "~ disease") -> str:
    return f"tl.csde(adata, '{design}', 'disease', proportions='true_proportions', method='{method}'{more})"


def deconvolve(method: str) -> str:
    return f"tl.deconvolve(adata, reference=profiles, method='{method}')"


CSDECONV = {"peer": "csDeconv(Y, 4, TotalIter = 30)", "peer_name": "TOAST csDeconv"}
CSTEST = {
    "peer": "csTest(fitModel(makeDesign(design, proportions), Y), coef = 'disease', verbose = FALSE)",
    "peer_name": "TOAST csTest",
}
TCA = {
    "peer": "tca(Y, proportions, C1 = data.matrix(design), log_file = NULL, verbose = FALSE)",
    "peer_name": "TCA",
    "peer_features": 10_000,
}
CEDAR = {
    "peer": "cedar(Y, proportions, design.1 = design, factor.to.test = 'disease', tree.type = 'single')",
    "peer_name": "TOAST cedar",
    "peer_features": 5000,
}
RPC = {"peer": "epidish(Y, profiles, method = 'RPC')", "peer_name": "EpiDISH RPC"}
CP = {"peer": "epidish(Y, profiles, method = 'CP', constraint = 'equality')", "peer_name": "EpiDISH CP"}
CHOOSE = "ChooseMarker(as.data.frame(profiles), setNames(as.list(1:4), colnames(profiles)), 20, verbose = FALSE)"
MDECONV = {"peer": f"markers <- {CHOOSE}; timed(MDeconv(Y, markers, verbose = FALSE))", "peer_name": "TOAST MDeconv"}
TEN_COVARIATES = "~ disease + " + " + ".join(f"x{i}" for i in range(9))

MAIN = [
    Job("refine, classic", MICROARRAY, CLASSIC, **CSDECONV),
    Job("refine", MICROARRAY, REFINE, **CSDECONV),
    Job("refine, classic", ARRAY, CLASSIC, **CSDECONV),
    Job("refine", ARRAY, REFINE, **CSDECONV),
    Job("refine, choosing K", MICROARRAY, "tl.refine(adata)"),
    Job("refine, choosing K", ARRAY, "tl.refine(adata)"),
    Job("csde, classic", ARRAY, csde("classic"), **CSTEST),
    Job("csde", ARRAY, csde("robust"), **CSTEST),
    Job("csde", ARRAY, csde("robust"), **TCA),
    Job("csde, classic", replace(ARRAY, storage="gaps"), csde("classic")),
    Job("csde", replace(ARRAY, storage="gaps"), csde("robust")),
    Job("deconvolve, rpc", PANEL, deconvolve("rpc"), **RPC),
    Job("deconvolve, cp", PANEL, deconvolve("cp"), **CP),
    Job("deconvolve", PANEL, deconvolve("auto"), **RPC),
    Job("deconvolve, markers", MARKER_PANEL, "tl.deconvolve(adata, markers=markers)", MARKERS, **MDECONV),
    Job("read", ARRAY, "toast.read(text())", "text()"),
    Job("pandas.read_csv", ARRAY, "pd.read_csv(text(), sep='\\t', index_col=0)", "text()"),
]

GROWTH = [
    Job(name, study, call)
    for name, call in [
        ("refine, classic", CLASSIC),
        ("refine", REFINE),
        ("csde, classic", csde("classic")),
        ("csde", csde("robust")),
    ]
    for study in [
        Study(20_000, 1000),
        Study(20_000, 10_000),
        Study(200_000, 1000),
        Study(865_000, 2000, storage="h5ad"),
    ]
] + [
    Job("refine", Study(20_000, 1000, k=12), REFINE),
    Job("csde, classic, ten covariates", Study(20_000, 1000, k=12), csde("classic", design=TEN_COVARIATES)),
    Job("csde, ten covariates", Study(20_000, 1000, k=12), csde("robust", design=TEN_COVARIATES)),
]

TRUE = "proportions='true_proportions'"
PLOTS = {
    "proportions": ("", CLASSIC),
    "proportions_scatter": ("", CLASSIC),
    "convergence": ("", CLASSIC),
    "markers": ("", CLASSIC),
    "n_cell_types": ("", FIND_K),
    **{name: ("", csde("classic")) for name in ("volcano", "qq", "csde_correlation", "tdr")},
    "feature": (", adata.var_names[0]", csde("classic")),
}
SWEEP = [
    Job("tl.refine", EPIC, REFINE),
    Job("tl.refine, classic", EPIC, CLASSIC),
    Job("tl.refine, deconf", EXPRESSION, CLASSIC),
    Job(
        "tl.refine, BayesCCE",
        MICROARRAY,
        "tl.refine(adata, k, method='classic', solver='bayescce', prior=[0.97, 4.7, 0.5, 0.35])",
    ),
    Job(
        "tl.refine and tl.label",
        SUBSET,
        "tl.refine(adata); tl.label(adata, reference=profiles)",
        peer="Tsisal(Y, knowRef = profiles, possibleCellNumber = 3:8)",
        peer_name="TOAST Tsisal",
    ),
    Job("tl.estimate_n_cell_types", SUBSET, FIND_K, peer="getCellNumber(Y, 2:8)", peer_name="TOAST getCellNumber"),
    Job(
        "tl.rank_markers",
        MICROARRAY,
        f"tl.rank_markers(adata, {TRUE})",
        peer="DEVarSelect(Y, proportions)",
        peer_name="TOAST DEVarSelect",
    ),
    Job("tl.deconvolve", SUBSET, deconvolve("auto"), **RPC),
    Job("tl.label", EPIC, "tl.label(adata, reference=profiles)", CLASSIC),
    Job("tl.csde", EPIC, csde("robust")),
    Job("tl.csde, classic", EPIC, csde("classic")),
    Job("tl.csde", COUNTS, csde("robust"), **CSTEST),
    Job("tl.csde, paired", MICROARRAY, csde("robust", ", subject='donor'")),
    Job("tl.csde, negative binomial", COUNTS, csde("negative_binomial")),
    Job("tl.csde, permutation", MICROARRAY, csde("permutation")),
    Job("tl.csde, csSAM", MICROARRAY, csde("cssam")),
    Job("tl.csde and tl.csde_posterior", MICROARRAY, csde("robust") + "; tl.csde_posterior(adata)", **CEDAR),
    Job("pp.adjust", EPIC, f"pp.adjust(adata, {TRUE})"),
    Job("pp.choose_markers", EXPRESSION, MARKERS, peer=CHOOSE, peer_name="TOAST ChooseMarker"),
    Job("pp.merge_cell_types", EPIC, f"pp.merge_cell_types(adata, {{'rare': ['type3', 'type4']}}, {TRUE})"),
    Job("pp.pseudobulk", Study(2000, 100_000, "rna_seq"), "pp.pseudobulk(adata, 'site', 'disease')"),
    Job("get.csde_df", EPIC, "get.csde_df(adata)", csde("classic")),
    Job("get.profiles", EPIC, f"get.profiles(adata, 'disease', {TRUE})"),
    Job("metrics.rmse", EPIC, f"metrics.rmse(adata, {TRUE})"),
    Job("metrics.goodness_of_fit", EPIC, f"metrics.goodness_of_fit(adata, {TRUE})"),
    Job("metrics.tdr", EPIC, "metrics.tdr(adata.varm['csde_pvalue'], adata.varm['true_effect'])", csde("classic")),
    Job("metrics.marker_overlap", EPIC, "metrics.marker_overlap(adata.var_names[:1000], profiles)"),
    Job("datasets.simulate_methylation", EPIC, "datasets.simulate_methylation(*adata.shape)"),
    *(
        Job(f"pl.{name}", EPIC, f"pl.{name}(adata{more}, return_fig=True).savefig(folder / 'plot.png')", before)
        for name, (more, before) in PLOTS.items()
    ),
    Job("toast run", ARRAY, "command('run', stored(), '--design', '~ disease', '--out', folder / 'results')"),
]

SECTIONS = {"main": MAIN, "growth": GROWTH, "sweep": SWEEP}
