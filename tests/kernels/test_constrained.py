import numpy as np
import pytest
from scipy.optimize import lsq_linear, nnls

from toast._kernels.constrained import normal_equations, solve_box, solve_simplex, solve_subsimplex


def problem(k):
    rng = np.random.default_rng(k)
    design = rng.random((30, k))
    return design, rng.normal(0.7 / k, 0.6, (40, k)) @ design.T + rng.normal(0, 0.1, (40, 30))


@pytest.mark.parametrize("k", [2, 4, 12])
@pytest.mark.parametrize("upper", [0.5, np.inf])
def test_box_matches_scipy(k, upper):
    design, responses = problem(k)
    expected = [lsq_linear(design, y, (0, upper), method="bvls", tol=1e-14).x for y in responses]
    np.testing.assert_allclose(solve_box(*normal_equations(design, responses), upper), expected, atol=1e-8)


@pytest.mark.parametrize("k", [2, 4, 12])
@pytest.mark.parametrize(("solve", "slack"), [(solve_simplex, 0), (solve_subsimplex, 1)])
def test_simplex_matches_a_heavily_weighted_constraint(k, solve, slack):
    design, responses = problem(k)
    padded = np.vstack([np.pad(design, ((0, 0), (0, slack))), np.full(k + slack, 1e6)])
    expected = [nnls(padded, np.append(y, 1e6))[0][:k] for y in responses]
    np.testing.assert_allclose(solve(*normal_equations(design, responses)), expected, atol=1e-7)


def test_missing_values_are_skipped():
    design, responses = problem(4)
    responses[np.random.default_rng(0).random(responses.shape) < 0.2] = np.nan
    expected = [nnls(design[~np.isnan(y)], y[~np.isnan(y)])[0] for y in responses]
    np.testing.assert_allclose(solve_box(*normal_equations(design, responses)), expected, atol=1e-8)


def test_repeated_and_empty_columns_still_give_the_best_fit():
    design, responses = problem(3)
    singular = np.column_stack([design, design[:, 0], np.zeros(30)])
    expected = np.array([nnls(design, y)[0] for y in responses]) @ design.T
    np.testing.assert_allclose(solve_box(*normal_equations(singular, responses)) @ singular.T, expected, atol=1e-6)
