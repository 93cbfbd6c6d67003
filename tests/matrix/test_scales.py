import anndata as ad
import numpy as np
import pytest

from toast._annotated import read_matrix

RNG = np.random.default_rng(0)
BETA, INTENSITY = RNG.uniform(0.01, 0.99, (6, 50)), RNG.lognormal(6, 1, (6, 50))
COUNTS = RNG.poisson(INTENSITY)


def read(values, scale="auto", mask=None, **uns):
    matrix = read_matrix(ad.AnnData(values, uns=uns), None, mask, scale)
    return matrix.scale, matrix.take(np.arange(matrix.n_features)).T


@pytest.mark.parametrize(
    ("stored", "scale", "kind", "linear"),
    [
        (BETA, "auto", "beta", BETA),
        (INTENSITY, "auto", "linear", INTENSITY),
        (COUNTS, "auto", "counts", 1e6 * COUNTS / COUNTS.sum(axis=1, keepdims=True)),
        (COUNTS, "linear", "linear", COUNTS),
        (np.log2(INTENSITY), "log2", "linear", INTENSITY),
        (np.log2(INTENSITY), "linear", "linear", np.log2(INTENSITY)),
        (np.log1p(INTENSITY), "log1p", "linear", INTENSITY),
        (np.log2(BETA / (1 - BETA)), "mvalue", "beta", BETA),
    ],
)
def test_values_return_to_the_linear_scale(stored, scale, kind, linear):
    before = stored.copy()
    assert read(stored, scale)[0] == kind
    np.testing.assert_allclose(read(stored, scale)[1], linear)
    np.testing.assert_array_equal(stored, before)


def test_scanpys_note_of_a_logarithm_is_only_a_hint():
    np.testing.assert_allclose(read(np.log2(1 + INTENSITY), log1p={"base": 2})[1], INTENSITY)
    np.testing.assert_allclose(read(INTENSITY, log1p={"base": None})[1], INTENSITY)


def test_library_sizes_include_masked_features():
    mask = np.arange(50) < 5
    np.testing.assert_allclose(read(COUNTS, mask=mask)[1], read(COUNTS)[1][:, mask])


@pytest.mark.parametrize(
    ("values", "scale", "message"),
    [
        (np.log2(INTENSITY), "auto", "look logged"),
        (np.log2(BETA / (1 - BETA)), "auto", "mvalue"),
        (COUNTS + 0.5 * (BETA < 0.2), "auto", "scale='counts'"),
        (np.rint(100 * BETA / BETA.max()), "auto", "percentages"),
        (INTENSITY, "beta", "cannot give"),
        (INTENSITY, "log2", "cannot give"),
        (-COUNTS, "counts", "cannot give"),
        (np.where(BETA > 0.9, np.inf, BETA), "auto", "infinite"),
        (BETA * np.nan, "auto", "only missing"),
        (COUNTS * (np.arange(6) != 4)[:, None], "auto", "no counts at all: '4'"),
        (BETA, "log", "'log2'"),
    ],
)
def test_unclear_or_impossible_values_are_refused(values, scale, message):
    with pytest.raises(ValueError, match=message):
        read(values, scale)


@pytest.mark.parametrize("axis", ["obs_names", "var_names"])
def test_duplicate_names_are_refused(axis):
    adata = ad.AnnData(BETA[:3, :3])
    setattr(adata, axis, ["a", "b", "a"])
    with pytest.raises(ValueError, match="more than once: 'a'"):
        read_matrix(adata)


def test_depth_is_corrected_in_fractional_and_logged_counts():
    counts = RNG.poisson(RNG.lognormal(2, 2, 1000) * np.linspace(1, 4, 6)[:, None]) * RNG.uniform(0.9, 1.1, 1000)
    per_million = 1e6 * counts / counts.sum(axis=1, keepdims=True)
    for kind, values in (read(counts), read(np.log1p(counts), log1p={})):
        assert kind == "counts"
        np.testing.assert_allclose(values, per_million)
    assert read(per_million / 10)[0] == read(np.log1p(per_million), log1p={})[0] == "linear"


@pytest.mark.parametrize("code", [999, -999, -1, 9, 99.9])
def test_a_code_among_beta_values_does_not_change_their_scale(code):
    values = np.random.default_rng(0).random((20, 500))
    values[3, 7] = code
    with pytest.raises(ValueError, match="rest look like beta values"):
        read(values)
