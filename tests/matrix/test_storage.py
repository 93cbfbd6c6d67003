"""Every tool gives the same answer, however the matrix is stored."""

import tracemalloc

import anndata as ad
import dask.array as da
import numpy as np
import pandas as pd
import pytest
from scipy import sparse

import toast
from toast._annotated import read_matrix
from toast._matrix import sources

pytestmark = pytest.mark.filterwarnings("ignore:.*zarr v(2|3)")  # anndata's notice of its own change of default


def read_only(values):
    values.flags.writeable = False
    return values


def in_memory(convert):
    def store(adata, folder):
        return ad.AnnData(convert(adata.X.copy()), adata.obs.copy(), adata.var.copy(), obsm=dict(adata.obsm))

    return store


def backed(convert, **options):
    def store(adata, folder):
        in_memory(convert)(adata, folder).write_h5ad(folder / "study.h5ad", **options)
        return ad.read_h5ad(folder / "study.h5ad", backed="r")

    return store


def lazy(convert):
    def store(adata, folder):
        in_memory(convert)(adata, folder).write_zarr(folder / "study.zarr")
        return ad.experimental.read_lazy(folder / "study.zarr")

    return store


STORES = {
    "float64 by column": in_memory(lambda x: np.asfortranarray(x, float)),
    "read-only integers": in_memory(lambda x: read_only(x.astype(np.uint32))),
    "csr": in_memory(sparse.csr_matrix),
    "csc": in_memory(sparse.csc_array),
    "dask": in_memory(lambda x: da.from_array(x, (25, 170))),
    "dask by sample": in_memory(lambda x: da.from_array(x, (25, -1))),
    "backed": backed(np.asarray),
    "backed gzip": backed(np.asarray, compression="gzip"),
    "backed csr": backed(sparse.csr_matrix),
    "backed csc": backed(sparse.csc_matrix),
    "lazy": lazy(np.asarray),
    "lazy csr": lazy(sparse.csr_matrix),
}


@pytest.fixture
def small_chunks(monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 2**15)
    monkeypatch.setattr(sources, "WIDEST_CHUNK_BYTES", 2**16)


@pytest.fixture(scope="module")
def study():
    return toast.datasets.simulate_rna_seq(40, 600, alpha=[2, 1, 1], depth=100)


def results(adata, reference):
    mask = np.arange(adata.n_vars) % 10 > 0
    toast.tl.refine(adata, 3, method="classic", n_features=100, n_iter=1, key_added="classic", mask_var=mask)
    toast.tl.estimate_n_cell_types(adata)
    toast.tl.refine(adata, 3)
    toast.tl.deconvolve(adata, reference=reference, key_added="by_reference")
    toast.tl.label(adata, reference=reference)
    toast.tl.rank_markers(adata)
    toast.tl.csde(adata, "~ disease", "disease", method="classic", key_added="published", mask_var=mask)
    toast.tl.csde(adata, "~ disease", "disease", proportions="true_proportions")
    toast.tl.csde_posterior(adata)
    toast.pp.adjust(adata)
    return [
        *(adata.obsm[key] for key in ("classic", "proportions", "by_reference")),
        *(adata.varm[key] for key in ("classic_profiles", "markers_score", "published_pvalue", "csde_posterior")),
        adata.uns["n_cell_types"]["scores"],
        toast.get.csde_df(adata),
        pd.DataFrame(np.asarray(adata.layers["adjusted"])),
    ]


@pytest.fixture(scope="module")
def expected(study):
    return results(study.copy(), study.varm["true_profiles"])


@pytest.mark.parametrize("store", STORES)
def test_same_answer(study, expected, store, tmp_path, small_chunks):
    adata = STORES[store](study, tmp_path)
    for found, wanted in zip(results(adata, study.varm["true_profiles"]), expected, strict=True):
        pd.testing.assert_frame_equal(
            found, wanted, check_dtype=False, check_index_type=False, check_names=False, rtol=1e-4, atol=1e-6
        )
    np.testing.assert_array_equal(read_matrix(adata, scale="linear").take(np.arange(600)).T, study.X)


@pytest.mark.parametrize("store", ["csr", "backed", "backed csr", "backed csc"])
def test_a_pass_holds_only_a_small_part_of_the_matrix(store, tmp_path, monkeypatch):
    monkeypatch.setattr(sources, "CHUNK_BYTES", 2**20)
    monkeypatch.setattr(sources, "WIDEST_CHUNK_BYTES", 2**21)
    monkeypatch.setattr(toast.settings, "_n_jobs", 1)
    rng = np.random.default_rng(0)
    study = ad.AnnData(rng.random((200, 50_000), np.float32) * (rng.random((200, 50_000), np.float32) < 0.1))
    adata = STORES[store](study, tmp_path)
    tracemalloc.start()
    (sums,) = read_matrix(adata, scale="beta").sum(lambda block: (block.sum(axis=0),))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    np.testing.assert_allclose(sums, study.X.sum(axis=1, dtype=float))
    assert peak < study.X.nbytes / 2


def test_selections_compose_in_any_order():
    values = np.random.default_rng(0).random((300, 5000))
    samples, features = np.arange(299, 0, -2), np.random.default_rng(1).permutation(5000)[:3000]
    matrix = read_matrix(ad.AnnData(values)).select(samples=samples, features=features)
    matrix = matrix.select(samples=np.arange(150) > 9)
    chosen = values[samples[10:]][:, features]
    (shifted,) = matrix.map(lambda block, shift: (block + shift[:, None],), np.arange(3000))
    np.testing.assert_array_equal(shifted.T, chosen + np.arange(3000))
    np.testing.assert_array_equal(matrix.take(np.array([7, 2, 7])).T, chosen[:, [7, 2, 7]])
