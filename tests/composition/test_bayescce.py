import numpy as np
import pytest
from scipy.optimize import minimize

from toast._composition import bayescce as module
from toast._composition.bayescce import Posterior, bayescce
from toast._composition.refactor import refactor
from toast._matrix import Matrix

ALPHA = np.array([6.0, 3.0, 1.5])


def mixture(n, n_sites, seed=0):
    rng = np.random.default_rng(seed)
    truth = rng.dirichlet(ALPHA, n)
    return truth @ rng.beta(0.4, 0.4, (3, n_sites)) + rng.normal(0, 0.02, (n, n_sites)), truth


def mean_r(estimate, truth):
    return np.corrcoef(estimate.T, truth.T)[:3, 3:].max(axis=0).mean()


@pytest.mark.parametrize("seed", range(2))
@pytest.mark.parametrize("with_covariate", [False, True])
def test_the_mode_is_that_of_a_general_solver(seed, with_covariate, monkeypatch):
    """SLSQP gets the model written out in full, and shares only the bases and the starting point."""
    monkeypatch.setattr(module, "N_COMPONENTS", 3)
    values, _ = mixture(15, 20, seed)
    covariates = np.arange(15.0)[:, None] % 2 if with_covariate else None
    posterior = Posterior.from_values(values, ALPHA, covariates, None)

    def unpack(x):
        return posterior.sample_basis @ x[:12].reshape(4, 3), posterior.site_basis @ x[12:].reshape(4, 3)

    def loss(x):
        proportions, profiles = unpack(x)
        residuals = values - proportions @ profiles.T
        if with_covariate:
            centred = covariates - covariates.mean()
            residuals -= centred @ np.linalg.lstsq(centred, residuals)[0]
        prior = np.sum((ALPHA - 1) * np.log(np.maximum(proportions, 1e-12)))
        return values.size / 2 * np.log(np.sum(residuals**2)) - prior

    def slack(x):
        proportions, profiles = unpack(x)
        sums = proportions.sum(axis=1)
        return np.concatenate(
            [proportions.ravel() - 1e-4, sums - 0.95, 1.05 - sums, profiles.ravel(), 1 - profiles.ravel()]
        )

    def general(start):
        constraints, options = {"type": "ineq", "fun": slack}, {"maxiter": 2000, "ftol": 1e-10}
        return minimize(lambda x: loss(x) / 100, start, method="SLSQP", constraints=constraints, options=options).x

    ours = posterior.mode()
    assert slack(ours).min() > 0
    assert loss(ours) < loss(general(posterior.start())) + 0.01
    polished = general(ours)
    assert loss(ours) == pytest.approx(loss(polished), abs=0.01)
    np.testing.assert_allclose(unpack(ours)[0], unpack(polished)[0], atol=2e-3)


def test_order_does_not_matter():
    values, truth = mixture(50, 100)
    estimate = bayescce(values.T, 3, alpha=ALPHA)
    assert mean_r(estimate, truth) > 0.98
    np.testing.assert_allclose(bayescce(values[::-1, ::-1].T, 3, alpha=ALPHA)[::-1], estimate, atol=1e-3)


def test_a_covariate_is_kept_out_of_the_proportions():
    values, truth = mixture(80, 100)
    rng = np.random.default_rng(1)
    batch = rng.integers(0, 2, (80, 1)).astype(float)
    values += batch * rng.normal(0, 0.15, 100)
    adjusted, plain = (mean_r(bayescce(values.T, 3, alpha=ALPHA, covariates=c), truth) for c in (batch, None))
    assert adjusted > 0.97 and plain < 0.9


def test_refactor_against_the_full_decomposition():
    rng = np.random.default_rng(0)
    values, _ = mixture(60, 700)
    values = values * rng.random(700) + rng.normal(0, 0.03, values.shape)
    sex = rng.integers(0, 2, (60, 1)).astype(float)
    values[:, :100] = 0.4 * sex + rng.normal(0, 0.03, (60, 100))
    standard = (values - values.mean(axis=0)) / values.std(axis=0)
    left, sizes, right = np.linalg.svd(standard, full_matrices=False)
    distance = np.linalg.norm(standard - left[:, :3] * sizes[:3] @ right[:3], axis=0)
    matrix = Matrix.from_array(values, "linear")
    assert len(np.intersect1d(refactor(matrix, 3, n_sites=150), distance.argsort()[:150])) >= 148
    assert refactor(matrix, 3, sex, n_sites=150).min() >= 100
