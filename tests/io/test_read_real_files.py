import anndata
import numpy as np
import pandas as pd
import pytest

import toast


@pytest.fixture
def files(shared):
    return shared / "data" / "user_files"


def blank_matrix(folder, names):
    pd.DataFrame(0.5, ["g1", "g2"], names).to_csv(folder / "m.csv")
    return folder / "m.csv"


@pytest.mark.parametrize(
    ("name", "column"),
    [("GSE20986_series_matrix.txt.gz", "tissue"), ("GSE158089_truncated_series_matrix.txt", "developmental stage")],
)
def test_series_matrices(files, tmp_path, name, column):
    adata = toast.read(files / name)
    expected = pd.read_csv(files / name, sep="\t", comment="!", index_col=0)
    np.testing.assert_allclose(adata.X.T, expected, rtol=1e-14)
    assert adata.var_names.tolist() == expected.index.tolist()
    adata.write_h5ad(tmp_path / "a.h5ad")
    assert anndata.read_h5ad(tmp_path / "a.h5ad").obs[column].notna().all()


def test_feature_counts(files):
    adata = toast.read(files / "featureCounts_counts.txt")
    expected = pd.read_csv(files / "featureCounts_counts.txt", sep="\t", skiprows=1, index_col=0)
    np.testing.assert_array_equal(adata.X.T, expected.iloc[:, 5:])
    assert adata.var.columns.tolist() == expected.columns[:5].tolist()


@pytest.mark.parametrize(
    ("name", "sep"), [("CIBERSORTx_Job8_Results.csv", ","), ("CIBERSORTx_Job8_Adjusted.txt", "\t")]
)
def test_cibersortx(files, tmp_path, name, sep):
    expected = pd.read_csv(files / name, sep=sep, index_col=0).iloc[::-1, :22]
    adata = toast.read(blank_matrix(tmp_path, expected.index), proportions=files / name)
    np.testing.assert_allclose(adata.obsm["proportions"], expected)


def test_sample_sheet(files, tmp_path):
    expected = pd.read_csv(files / "SampleSheet.csv", skiprows=7, dtype={"Sentrix_ID": str}).iloc[::-1]
    for names in (expected["Sample_Name"], expected["Sentrix_ID"] + "_" + expected["Sentrix_Position"]):
        obs = toast.read(blank_matrix(tmp_path, names), obs=files / "SampleSheet.csv").obs
        assert obs[["age", "status"]].to_dict("list") == expected[["age", "status"]].to_dict("list")
